-- uses: lanes
-- Accepts a job. ARGV: its first standing, the settings' version, the backlog's limit, then the record's fields.
local LONGEST_HOLD = 3600000 -- for the sake of a route's pace
local job = cjson.decode(ARGV[1])
if call('HGET', SETTINGS, 'version') ~= ARGV[2] then return 'stale' end
if call('EXISTS', JOB .. job.id) == 1 then return 'exists' end
if job.parent and call('EXISTS', JOB .. job.parent) == 0 then return 'orphan' end
if (call('HGET', COUNTS, 'bytes') or 0) + job.size > tonumber(ARGV[3]) or call('HGET', SWEEP, 'full') == '1' then
  return 'full'
end

job.created, job.fence, job.cost, job.held, job.attempts, job.scopes, job.state = now, 0, '0', '0', {}, {}, nil
set_state(job, 'queued')
count('bytes', job.size)
if job.paced and call('EXISTS', PACE .. job.route) == 1 then
  park(job, 'paced:' .. job.route)
  call('ZADD', TIMERS, now + math.min(LONGEST_HOLD, math.floor((job.deadline - now) / 2)), job.id)
else
  park(job, 'intake')
end
save(job, unpack(ARGV, 4))
call('ZADD', DEADLINES, job.deadline, job.id)
if job.parent then call('HSET', JOB .. job.parent, 'child:' .. job.id, '') end
if allowance(job.lane) > 0 then wake(job.desk) end
return 'accepted'
