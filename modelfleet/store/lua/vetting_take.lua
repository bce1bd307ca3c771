-- Takes a route's trigger and reads its oldest samples, which stay until an analysis is saved.
-- KEYS: samples, triggers. ARGV: route, most samples.
local trigger = redis.call('HGET', KEYS[2], ARGV[1])
redis.call('HDEL', KEYS[2], ARGV[1])
return {trigger or '{}', redis.call('LRANGE', KEYS[1], 0, ARGV[2] - 1)}
