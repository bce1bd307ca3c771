-- uses: settle
-- Records how an attempt ended, and settles its cost.
-- ARGV: attempt, claimant, outcome, cost, whether that is estimated, the sealed artifact.
local BUCKETS = {0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300} -- seconds
local job, attempt = load_attempt(ARGV[1])
if not job or (attempt.worker or ARGV[2]) ~= ARGV[2] then return end
local outcome = cjson.decode(ARGV[3])

close_attempt(job, attempt)
count('attempts|' .. attempt.model .. '|' .. outcome.trigger)
if attempt.worker then -- else the gate refused it
  charge(job, attempt, ARGV[4], ARGV[5] == '1', outcome.usage)
  observe(job, attempt, outcome)
  local seconds, bucket = outcome.seconds or 0, 1
  while BUCKETS[bucket] and seconds > BUCKETS[bucket] do bucket = bucket + 1 end
  count('latency|' .. attempt.model .. '|' .. (BUCKETS[bucket] or 'inf'))
  count('milliseconds|' .. attempt.model, math.floor(seconds * 1000 + 0.5))
end
local fields = {'outcome:' .. attempt.node, ARGV[3], 'artifact:' .. attempt.node, ARGV[6]}
if attempt.ending and outcome.trigger == 'ok' then return carry_out(job, attempt.ending, unpack(fields)) end
recall(job)
save(job, unpack(fields))
