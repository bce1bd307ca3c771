-- uses: job
-- Stores the challenges of a job's latest plan. ARGV: job, its entry in the index, the challenges, their grants' keys.
-- Returns 1 if all are granted.
local job = load(ARGV[1])
if not job or job.bound or FINAL[job.state] then return 0 end
call('HSET', JOB .. job.id, 'challenges', ARGV[3])
if call('EXISTS', unpack(ARGV, 4)) == #ARGV - 3 then return 1 end
call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
call('ZADD', KEYS[1], job.deadline, ARGV[2])
return 0
