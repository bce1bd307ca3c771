-- uses: base
-- Hands a router the notices that are due, and hides them from the others for a while. ARGV: most, lease.
local feed = FEED .. 'notify'
local due = call('ZRANGE', feed, '-inf', now, 'BYSCORE', 'LIMIT', 0, ARGV[1])
for _, job in ipairs(due) do call('ZADD', feed, now + ARGV[2], job) end
return due
