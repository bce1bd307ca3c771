-- uses: settle
-- Gives an attempt to one worker, once, which spends its permit. The same claimant may ask again.
-- ARGV: attempt, claimant, lease; for the cloud also the permit's id, and the digest and size of what is sent.
-- Returns the sealed envelope of a local attempt, or 1 for a cloud attempt, whose gate has read it already.
local job, attempt = load_attempt(ARGV[1])
if not job or attempt.permit ~= ARGV[4] or (attempt.worker or ARGV[2]) ~= ARGV[2] then return nil end

if not attempt.worker then
  -- The provider asked for a pause after this was published.
  if (health_of(attempt.model).told_until or 0) > now then return withdraw(job, attempt) end
  attempt.worker, attempt.claimed = ARGV[2], now
  set_state(job, 'running')
  save(job)
  call('ZREM', PUBLISHED, attempt.id)
  if attempt.permit then
    audit('dispatch', attempt.id, attempt.model, 'permit', attempt.permit, 'digest', ARGV[5], 'bytes', ARGV[6])
  end
end
call('ZADD', LEASES, now + ARGV[3], attempt.id)
return attempt.permit and 1 or call('HGET', JOB .. job.id, 'envelope:' .. attempt.id)
