-- uses: base
-- Moves one batch from the feed to its route's samples, and leaves one trigger for `analyse` in place of any other.
-- KEYS: feed, samples, triggers. ARGV: route, the batch's time, its span, most samples, then each job and its sample.
for index = 5, #ARGV, 2 do
  -- Only the worker that takes a job off the feed counts it.
  if call('ZREM', KEYS[1], ARGV[index]) == 1 and call('LLEN', KEYS[2]) < tonumber(ARGV[4]) then
    call('RPUSH', KEYS[2], ARGV[index + 1])
  end
end
local earlier = call('HGET', KEYS[3], ARGV[1])
local at = tonumber(ARGV[2])
earlier = earlier and cjson.decode(earlier) or {first = at, last = at, batches = 0}
call('HSET', KEYS[3], ARGV[1], cjson.encode({
  first = math.min(earlier.first, at), last = math.max(earlier.last, at),
  batches = earlier.batches + (#ARGV > 4 and 1 or 0), span = ARGV[3],
}))
wake('analyse')
