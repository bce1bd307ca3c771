-- uses: job
-- Stores the challenges of a job's latest plan, and returns 1 if all are granted.
-- ARGV: job, its entry in the index, the challenges, the prefix of grants.
local GRANT_LIFE = 60000
local job = load(ARGV[1])
if not job or job.bound or FINAL[job.state] then return 0 end
call('HSET', JOB .. job.id, 'challenges', ARGV[3])

local verdicts, challenges = cjson.decode(call('HGET', JOB .. job.id, 'verdicts') or '{}'), cjson.decode(ARGV[3])
for _, challenge in ipairs(challenges) do
  if verdicts[challenge.id] ~= 'granted' then
    call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
    call('ZADD', KEYS[1], job.deadline, ARGV[2])
    return 0
  end
end
-- A job that an outage sent back to wait, at no cost, gets its grants back for the very same plan.
for _, challenge in ipairs(challenges) do call('SET', ARGV[4] .. challenge.id, 1, 'PX', GRANT_LIFE) end
return 1
