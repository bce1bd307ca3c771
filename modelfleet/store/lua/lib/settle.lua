-- uses: money lanes
-- Closing attempts and jobs, with their money.
local FEED_LIMIT = {collect = 100000} -- past this, samples are dropped; other feeds lose nothing

local function attempt_message(job, attempt)
  return message(attempt.queue, 'attempt', attempt.id, attempt.id, job.trace)
end

local function audit(event, attempt, model, ...)
  call('XADD', AUDIT, 'MAXLEN', '~', AUDIT_ENTRIES, '*', 'event', event, 'attempt', attempt, 'model', model, ...)
end

local function move_money(job, spent, released)
  job.held = minus(job.held, released)
  for scope in pairs(job.scopes) do
    local budget = call('HMGET', BUDGET .. scope, 'spent', 'held')
    if budget[1] then call('HSET', BUDGET .. scope, 'spent', plus(budget[1], spent), 'held', minus(budget[2], released)) end
  end
end

local function charge(job, attempt, cost, estimated, usage)
  if cost ~= '0' then
    move_money(job, cost, exceeds(cost, job.held) and job.held or cost)
    job.cost, job.estimated = plus(job.cost, cost), job.estimated or estimated
  end
  local day = math.floor(now / 86400000)
  local name = table.concat({job.route, attempt.model, job.key, job.purpose}, '|')
  local stored = call('HGET', LEDGER .. day, name)
  if not stored then call('SADD', LEDGER_DAYS, day) end
  local row = stored and cjson.decode(stored) or {calls = 0, cost = '0', estimated = '0', usage = {0, 0, 0, 0}}
  local hour = math.floor(now / 3600000)
  if row.hour ~= hour then row.hour, row.before = hour, row.cost end -- for an hourly budget that is set later
  row.calls, row.cost = row.calls + 1, plus(row.cost, cost)
  if estimated then row.estimated = plus(row.estimated, cost) end
  for index, tokens in ipairs(usage or {}) do row.usage[index] = row.usage[index] + tokens end
  call('HSET', LEDGER .. day, name, cjson.encode(row))
end

-- Frees the attempt's slot. Its worker, if it has one, finds the lease gone and stops the call.
local function close_attempt(job, attempt)
  job.attempts[attempt.node] = nil
  if call('HINCRBY', LOAD, attempt.queue, -1) <= 0 then call('HDEL', LOAD, attempt.queue) end
  call('HDEL', JOB .. job.id, 'envelope:' .. attempt.id)
  if attempt.worker then
    call('ZREM', LEASES, attempt.id)
  else
    call('ZREM', PUBLISHED, attempt.id)
    call('LREM', attempt.queue, 1, attempt_message(job, attempt))
  end
end

-- Takes back an attempt that never ran, for the router to publish anew.
local function withdraw(job, attempt)
  close_attempt(job, attempt)
  recall(job)
  save(job)
end

local function finish(job, state, code, ...)
  for _, attempt in pairs(job.attempts) do
    close_attempt(job, attempt)
    if attempt.worker then charge(job, attempt, attempt.ceiling, attempt.ceiling ~= '0') end
  end
  if job.held ~= '0' then move_money(job, '0', job.held) end
  for scope in pairs(job.scopes) do
    if call('SISMEMBER', LANES .. job.desk, 'budget:' .. scope) == 1 then call('HINCRBY', CREDITS, 'budget:' .. scope, 2) end
  end
  leave_lane(job)
  yield_pace(job)
  set_state(job, state)
  if code and job.purpose == 'live' then count('errors|' .. job.route .. '|' .. code) end
  count('bytes', -job.size)
  job.code, job.ended, job.fence = code, now, job.fence + 1
  tell_watchers(job)
  job.watchers = {}
  save(job, ...)
  call('ZREM', DEADLINES, job.id)
  call('ZREM', TIMERS, job.id)
  call('ZADD', ENDED, now + job.retention, job.id)
  call('PEXPIRE', JOB .. job.id, job.retention)
  if job.streamed then call('PEXPIRE', FRAMES .. job.id, job.retention) end
  for feed in pairs(job.feeds) do
    if call('ZCARD', FEED .. feed) < (FEED_LIMIT[feed] or math.huge) then call('ZADD', FEED .. feed, now, job.id) end
    wake(feed)
  end
  wake_if_due(job.desk)
end

-- Ends a job as a router has decided: see `Ending` in moves.py.
local function carry_out(job, ending, ...)
  job.model, job.answer, job.fallback, job.retry_after = ending.model, ending.answer, ending.fallback, ending.retry_after
  finish(job, ending.code and 'failed' or 'succeeded', ending.code, ...)
end
