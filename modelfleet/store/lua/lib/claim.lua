-- uses: settle
-- Gives an attempt to one worker, once, which spends its permit. The same claimant may ask again.
-- Returns the sealed envelope of a local attempt, or 1 for a cloud attempt, whose gate has read it already.
local function claim(id, claimant, lease, permit, digest, size)
  local job, attempt = load_attempt(id)
  if not job or attempt.permit ~= permit or (attempt.worker or claimant) ~= claimant then return nil end
  if not attempt.worker then
    -- The provider asked for a pause after this was published.
    if (health_of(attempt.model).told_until or 0) > now then return withdraw(job, attempt) end
    attempt.worker, attempt.claimed = claimant, now
    set_state(job, 'running')
    save(job)
    call('ZREM', PUBLISHED, id)
    if permit then audit('dispatch', id, attempt.model, 'permit', permit, 'digest', digest, 'bytes', size) end
  end
  call('ZADD', LEASES, now + lease, id)
  return permit and 1 or call('HGET', JOB .. job.id, 'envelope:' .. id)
end
