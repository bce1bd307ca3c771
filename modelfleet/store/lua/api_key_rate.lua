-- Draw on a key's two allowances, each of which refills evenly over a minute: both, or neither.
-- ARGV: name, the share that may be used, then limit (0 for none) and amount, for requests and for tokens.
-- Returns 0, or the milliseconds until the draw would fit.
local bucket, share = 'mf:api_key_rate:' .. ARGV[1], tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000
local full_at = redis.call('HMGET', bucket, 'requests', 'tokens')
local wait = 0

for index = 1, 2 do
  local limit, amount = tonumber(ARGV[1 + 2 * index]), tonumber(ARGV[2 + 2 * index])
  local used = math.max((tonumber(full_at[index]) or 0) - now, 0)
  local needed = limit > 0 and amount * 60000 / limit or 0
  -- A draw larger than the share waits for an untouched allowance.
  wait = math.max(wait, used + needed - math.max(60000 * share, needed))
  full_at[index] = string.format('%.3f', now + used + needed)
end
if wait >= 1 then
  return math.ceil(wait)
end
redis.call('HSET', bucket, 'requests', full_at[1], 'tokens', full_at[2])
redis.call('PEXPIRE', bucket, 61000)
return 0
