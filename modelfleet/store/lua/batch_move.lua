-- Move a batch on. ARGV: id, the statuses that it may be in ('new' for none), the new status, then fields and values.
-- Returns 0 if it was in none of them.
local id, status = ARGV[1], ARGV[3]
local batch = 'mf:batch:' .. id

if not string.find(ARGV[2], redis.call('HGET', batch, 'status') or 'new', 1, true) then
  return 0
end
redis.call('HSET', batch, 'status', status, status .. '_at', redis.call('TIME')[1], unpack(ARGV, 4))

if status == 'validating' then
  redis.call('HSET', 'mf:batches:open', id, redis.call('HGET', batch, 'owner'))
  redis.call('EXPIREAT', batch, redis.call('HGET', batch, 'kept_until'))
elseif status == 'cancelling' then
  redis.call('HSET', 'mf:batches:open', id, '')
elseif status ~= 'in_progress' then
  redis.call('HDEL', 'mf:batches:open', id)
  redis.call('DEL', batch .. ':lease', batch .. ':done')
end
return 1
