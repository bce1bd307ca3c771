-- uses: job
-- The sealed envelope of an attempt that no worker has claimed. ARGV: attempt.
local job, attempt = load_attempt(ARGV[1])
return job and not attempt.worker and call('HGET', JOB .. job.id, 'envelope:' .. attempt.node) or nil
