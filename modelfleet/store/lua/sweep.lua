-- uses: settle
-- Recovers what a failure left behind, and releases what is due. Safe to run from several processes.
-- ARGV: lease, whether memory is short, then the feeds.
local lease, MOST = tonumber(ARGV[1]), 500
local UNCLAIMED = 3000 -- after this long, an attempt's message must still be in its queue
local PERMIT_AGE = 15000 -- after this long, a cloud attempt gets a fresh permit
local MOST_LOSSES = 4 -- workers that one job may take down with it

local function due(set, by)
  return call('ZRANGE', set, '-inf', by, 'BYSCORE', 'LIMIT', 0, MOST)
end

-- No worker could renew a lease while the store was away, so none expires for one period after a gap.
local state = call('HMGET', SWEEP, 'last', 'grace', 'full')
local since, grace = now - (state[1] or 0), tonumber(state[2] or 0)
if since > 1000 + lease / 4 then grace = now + lease end
if since >= 1000 or state[3] ~= ARGV[2] then call('HSET', SWEEP, 'last', now, 'grace', grace, 'full', ARGV[2]) end

local function lose(job, attempt)
  close_attempt(job, attempt)
  count('attempts|' .. attempt.model .. '|unknown')
  job.losses = (job.losses or 0) + 1
  if attempt.permit or job.streamed then
    local cost = attempt.permit and attempt.ceiling or '0'
    charge(job, attempt, cost, cost ~= '0')
    recall(job)
    local outcome = '{"trigger":"unknown","code":"worker_lost","cost":' .. cost .. ',"ended":' .. now / 1000 .. '}'
    save(job, 'outcome:' .. attempt.node, outcome)
  elseif job.losses >= MOST_LOSSES then
    finish(job, 'failed', 'worker_lost')
  else
    -- Jobs that died together come back apart, so that one that kills its worker stops taking the others along.
    job.fence = job.fence + 1
    call('ZADD', TIMERS, now + (job.losses - 1) * math.random(4000), job.id)
    save(job)
  end
end

for _, id in ipairs(now >= grace and due(LEASES, now) or {}) do
  local job, attempt = load_attempt(id)
  if job then lose(job, attempt) else call('ZREM', LEASES, id) end
end

for _, id in ipairs(due(PUBLISHED, now - UNCLAIMED)) do
  local job, attempt = load_attempt(id)
  if not job then
    call('ZREM', PUBLISHED, id)
  elseif room(attempt.queue) and not (attempt.permit and now - attempt.published > PERMIT_AGE)
    and call('LPOS', attempt.queue, attempt_message(job, attempt)) then
    call('ZADD', PUBLISHED, now, id)
  else
    withdraw(job, attempt)
  end
end

for _, id in ipairs(due(DEADLINES, now)) do
  local job = load(id)
  if job then finish(job, 'failed', 'deadline_exceeded') else call('ZREM', DEADLINES, id) end
end

for _, id in ipairs(due(TIMERS, now)) do
  local job = load(id)
  call('ZREM', TIMERS, id)
  if job then
    recall(job)
    save(job)
  end
end

call('ZREMRANGEBYSCORE', ENDED, '-inf', now)
for _, desk in ipairs({'route', unpack(call('SMEMBERS', DESKS))}) do
  local lanes = call('SMEMBERS', LANES .. desk)
  if #lanes == 0 then call('SREM', DESKS, desk) end
  -- A few held-up jobs get another look each second, for changes that nothing announces.
  for _, lane in ipairs(since >= 1000 and lanes or {}) do
    if string.find(lane, '^%a+:') then call('HSET', CREDITS, lane, 20) end
  end
  wake_if_due(desk)
end
for index = 3, since >= 1000 and #ARGV or 0 do
  if call('EXISTS', FEED .. ARGV[index]) == 1 then wake(ARGV[index]) end
end
