-- Replaces a route's controls, unless someone else just has. KEYS: controls. ARGV: the serial read, the new ones.
local stored = redis.call('GET', KEYS[1])
if (stored and cjson.decode(stored).serial or 0) ~= tonumber(ARGV[1]) then return 0 end
redis.call('SET', KEYS[1], ARGV[2])
return 1
