-- uses: base
-- How each model has been doing, its breaker and its rate ceilings.
local TRIP = 5 -- failures in a row that open the breaker
local PROBE = 10000 -- how long one probe has the model to itself
local MINUTE = 60000

local function health_of(model)
  local stored = call('HGET', HEALTH, model)
  return stored and cjson.decode(stored) or {triggers = {}, failures = 0, closed_until = 0, paused_until = 0}
end

local function save_health(model, health)
  call('HSET', HEALTH, model, cjson.encode(health))
end

local function held_back(health)
  return math.max(health.closed_until, health.paused_until) > now
end

-- A plain mean at first, and a moving one from twenty values on.
local function blend(health, name, value)
  health[name] = health[name] and health[name] + (value - health[name]) / math.min(health.successes, 20) or value
end

-- Books an attempt against a sliding minute, or pauses the model until its oldest entry leaves that minute.
local function within_rate(attempt, health)
  local window, used = RATE .. attempt.model, health.tokens or 0
  if call('EXISTS', window) == 0 then used = 0 end
  local oldest
  while true do
    local at, tokens = string.match(call('LINDEX', window, 0) or '', '(%d+) (%d+)')
    oldest = tonumber(at)
    if not oldest or oldest + MINUTE > now then break end
    call('LPOP', window)
    used = used - tokens
  end
  local full = oldest
    and (call('LLEN', window) >= (attempt.rpm or math.huge) or used + attempt.tokens > (attempt.tpm or math.huge))
  if full then
    health.paused_until = oldest + MINUTE
  else
    used = used + attempt.tokens
    call('RPUSH', window, string.format('%.0f %d', now, attempt.tokens))
    call('PEXPIRE', window, MINUTE)
  end
  health.tokens = used
  save_health(attempt.model, health)
  return not full
end

local function open_breaker(health, reason, wait)
  health.opened = (health.opened or 0) + 1
  health.reason = reason
  health.closed_until = now + (wait or math.min(2000 * 2 ^ (health.opened - 1), 30000))
end

local function tally(health, trigger)
  health.triggers[trigger] = (health.triggers[trigger] or 0) + 1
  if health.triggers[trigger] >= 512 then -- older outcomes fade
    for name, seen in pairs(health.triggers) do health.triggers[name] = math.floor(seen / 2) end
  end
end

-- Only live jobs count against a model: vetting gives it work that it may be unfit for.
local function observe(job, attempt, outcome)
  local health, trigger = health_of(attempt.model), outcome.trigger
  local wait = outcome.retry_after and math.ceil(outcome.retry_after * 1000)
  health.at = now
  -- What was already under way when the breaker opened says nothing new.
  local telling = attempt.probe or not health.reason
  if trigger == 'ok' then
    health.successes = (health.successes or 0) + 1
    blend(health, 'seconds', outcome.seconds or 0)
    blend(health, 'queue_wait', (attempt.claimed - attempt.published) / 1000)
    if outcome.usage then blend(health, 'output_tokens', outcome.usage[2]) end
  end
  if trigger == 'rate_limited' then
    health.told_until = math.max(health.told_until or 0, now + (wait or 1000))
    health.paused_until = math.max(health.paused_until, health.told_until)
  end
  if trigger == 'unavailable' and outcome.code == 'rate_limit_exceeded' and wait then
    health.told_until = now + wait
    open_breaker(health, 'rate_limited', wait)
  elseif outcome.code == 'provider_quota_spent' or outcome.code == 'provider_key_refused' then
    if telling then open_breaker(health, 'provider_refused') end
  elseif trigger == 'transient' or trigger == 'timeout' then
    if job.purpose == 'live' then health.failures = health.failures + 1 end
    if telling and (attempt.probe or health.failures >= TRIP) then open_breaker(health, 'breaker_open') end
  elseif telling then
    health.failures, health.closed_until, health.opened, health.reason = 0, 0, nil, nil
  end
  if job.purpose == 'live' then tally(health, trigger) end
  save_health(attempt.model, health)
end
