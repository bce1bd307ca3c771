-- uses: settle
-- Carries out a router's move, if the job has not changed since it was taken.
-- ARGV: the move (see moves.py), then fields to store. Returns what happened and, for some results, a detail.
local move = cjson.decode(ARGV[1])
local job = load(move.job)
if not job or job.fence ~= move.fence then return {'stale'} end
local fields = {unpack(ARGV, 2)}
job.fence = job.fence + 1

local function done(result, ...)
  if move.timer then call('ZADD', TIMERS, move.timer, job.id) else call('ZREM', TIMERS, job.id) end
  save(job, ...)
  wake_if_due(job.desk)
  return {result}
end

-- Nil if every budget has room; else the scope to wait for; else the most that could ever fit.
local function shortfall(amount, budgets)
  local busy, headroom
  for _, budget in ipairs(budgets) do
    local state = call('HMGET', BUDGET .. budget.scope, 'spent', 'held')
    if not state[1] then return 'unopened', budget.scope end
    local unspent = minus(budget.limit, state[1])
    if exceeds(amount, unspent) then
      if not headroom or exceeds(headroom, unspent) then headroom = unspent end
    elseif exceeds(amount, minus(unspent, state[2])) then
      busy = budget.scope
    end
  end
  if headroom then return 'headroom', headroom end
  if busy then return 'busy', busy end
end

local function admitted(attempt)
  local health = health_of(attempt.model)
  if (room(attempt.queue, health) or 0) == 0 then return false end
  if (attempt.rpm or attempt.tpm) and not within_rate(attempt, health) then return false end
  if health.reason then
    attempt.probe, health.closed_until = true, now + PROBE
    save_health(attempt.model, health)
  end
  return true
end

local function publish(attempt)
  attempt.published, attempt.rpm, attempt.tpm, attempt.tokens = now, nil, nil, nil
  job.attempts[attempt.node] = attempt
  call('HINCRBY', LOAD, attempt.queue, 1)
  call('ZADD', PUBLISHED, now, attempt.id)
  call('LPUSH', attempt.queue, attempt_message(job, attempt))
end

for _, verdict in ipairs(move.verdicts or {}) do
  local health = health_of(verdict[1])
  tally(health, verdict[2])
  save_health(verdict[1], health)
end

for _, refusal in ipairs(move.refusals or {}) do
  audit('refusal', refusal[1], refusal[2], 'reason', refusal[3])
end

if move.ending then
  carry_out(job, move.ending, unpack(fields))
  return {'moved'}
end

if move.unbind then
  move_money(job, '0', job.held)
  job.bound, job.scopes = nil, {}
  for _, node in ipairs(move.unbind) do call('HDEL', JOB .. job.id, 'outcome:' .. node, 'artifact:' .. node) end
end

local attempts, binding = move.attempts or {}, move.binding
if binding then
  -- A job is bound to its plan only together with its first attempt, so a backlog holds no budget.
  -- Binding also consumes its approvals: any verdict since the router read them has moved the fence.
  local lack, detail = shortfall(binding.amount, binding.budgets)
  if lack == 'busy' then
    park(job, 'budget:' .. detail)
    return done('parked')
  elseif lack then
    return {lack, detail}
  end
  if attempts[1] and not admitted(attempts[1]) then
    park(job, attempts[1].queue)
    return done('parked')
  end
  for _, budget in ipairs(binding.budgets) do
    job.scopes[budget.scope] = true
    call('HSET', BUDGET .. budget.scope, 'held', plus(call('HGET', BUDGET .. budget.scope, 'held'), binding.amount))
  end
  job.held, job.bound = binding.amount, true
  set_state(job, 'queued')
end

local lane = move.lane
for index, attempt in ipairs(attempts) do
  if (binding and index == 1) or admitted(attempt) then
    publish(attempt)
  else
    lane = attempt.queue
    for place = #fields - 1, 1, -2 do
      if fields[place] == 'envelope:' .. attempt.id then table.remove(fields, place) table.remove(fields, place) end
    end
  end
end
if move.approval then
  set_state(job, 'awaiting_approval')
  yield_pace(job)
  tell_watchers(job)
elseif lane then
  if not job.bound then set_state(job, 'queued') end
  park(job, lane)
end
return done('moved', unpack(fields))
