-- uses: base
-- Wakes the task that has the same name as a queue. ARGV: queue.
wake(ARGV[1])
