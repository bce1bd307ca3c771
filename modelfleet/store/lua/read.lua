-- uses: job
-- What a waiting reader needs. ARGV: job, the channel to tell of changes (or empty), the first frames wanted (or -1).
local job = load(ARGV[1])
if not job then return nil end
if ARGV[2] ~= '' and not FINAL[job.state] and not job.watchers[ARGV[2]] then
  job.watchers[ARGV[2]] = true
  save(job)
end
local record = call('HMGET', JOB .. job.id, 'standing', 'secret', 'detail', 'artifact:' .. (job.answer or ''))
record[5] = ARGV[3] ~= '-1' and call('LRANGE', FRAMES .. job.id, ARGV[3], -1) or {}
return record
