-- uses: settle
-- Grants or denies what a job is waiting for, and moves the job on in the same step.
-- ARGV: job, its entry in the index, verdict, one challenge or '' for all.
-- Returns the challenges that it decided.
local job, verdict = load(ARGV[1]), ARGV[3]
if not job or job.bound or FINAL[job.state] or job.deadline <= now then return {} end
local stored = call('HMGET', JOB .. job.id, 'challenges', 'verdicts')
local verdicts, decided, left = cjson.decode(stored[2] or '{}'), {}, false

for _, challenge in ipairs(cjson.decode(stored[1] ~= '' and stored[1] or '[]')) do
  local id = challenge.id
  if not verdicts[id] then
    if ARGV[4] == '' or ARGV[4] == id then
      verdicts[id], decided[#decided + 1] = verdict, id
      call('XADD', AUDIT, 'MAXLEN', '~', AUDIT_ENTRIES, '*', 'event', verdict, 'approval', id)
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
