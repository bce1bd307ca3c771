-- uses: settle
-- Grants or denies what a job is waiting for, and moves the job on in the same step.
-- ARGV: job, its entry in the index, verdict, the prefix of grants, one challenge or '' for all, audit entries kept.
-- Returns the challenges that it decided.
local job, verdict = load(ARGV[1]), ARGV[3]
if not job or job.state ~= 'awaiting_approval' or job.deadline <= now then return {} end
local stored = call('HMGET', JOB .. job.id, 'challenges', 'verdicts')
local verdicts, decided, left = cjson.decode(stored[2] or '{}'), {}, false

for _, challenge in ipairs(cjson.decode(stored[1])) do
  local id = challenge.id
  if call('EXISTS', ARGV[4] .. id) == 0 then
    if ARGV[5] == '' or ARGV[5] == id then
      verdicts[id], decided[#decided + 1] = verdict, id
      if verdict == 'granted' then call('SET', ARGV[4] .. id, 1, 'PXAT', job.deadline) end
      call('XADD', AUDIT, 'MAXLEN', '~', ARGV[6], '*', 'event', verdict, 'approval', id)
    else
      left = true
    end
  end
end
if #decided == 0 then return decided end

call('HSET', JOB .. job.id, 'verdicts', cjson.encode(verdicts))
if verdict == 'denied' then
  call('ZREM', KEYS[1], ARGV[2])
  finish(job, 'failed', 'approval_denied')
elseif not left then
  call('ZREM', KEYS[1], ARGV[2])
  job.fence = job.fence + 1
  set_state(job, 'queued')
  park(job, 'intake')
  save(job)
  wake(job.desk)
end
return decided
