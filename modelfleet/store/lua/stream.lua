-- uses: job
-- Appends sealed frames to a job's stream. ARGV: attempt, claimant, their place in the stream, the frames.
local job, attempt = load_attempt(ARGV[1])
if not job or attempt.worker ~= ARGV[2] or call('LLEN', FRAMES .. job.id) ~= tonumber(ARGV[3]) then return end
if not job.streamed then
  job.streamed = attempt.node
  save(job)
end
call('RPUSH', FRAMES .. job.id, ARGV[4])
tell_watchers(job)
