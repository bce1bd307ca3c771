-- uses: job
-- Stores the challenges of a job's latest plan, and returns 1 if all are granted.
-- ARGV: job, its entry in the index, the challenges.
local job = load(ARGV[1])
if not job or job.bound or FINAL[job.state] then return 0 end
call('HSET', JOB .. job.id, 'challenges', ARGV[3])

local verdicts = cjson.decode(call('HGET', JOB .. job.id, 'verdicts') or '{}')
for _, challenge in ipairs(cjson.decode(ARGV[3])) do
  if verdicts[challenge.id] ~= 'granted' then
    call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
    call('ZADD', KEYS[1], job.deadline, ARGV[2])
    return 0
  end
end
return 1
