-- Takes or renews the lease of the one worker that analyses. KEYS: leader. ARGV: its token, milliseconds.
-- Returns 2 if it held the lease already, 1 if it does now, and 0 if another does.
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return holder and 2 or 1
