-- Replaces sealed bytes, unless they have changed or gone. KEYS: their key.
-- ARGV: the old bytes, the new, and their field in a hash or their index in a list.
local key, old, new, at = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local kind = redis.call('TYPE', key).ok
if kind == 'hash' and redis.call('HGET', key, at) == old then
  redis.call('HSET', key, at, new)
elseif kind == 'list' and redis.call('LINDEX', key, at) == old then
  redis.call('LSET', key, at, new)
elseif kind == 'string' and redis.call('GET', key) == old then
  redis.call('SET', key, new, 'KEEPTTL')
end
