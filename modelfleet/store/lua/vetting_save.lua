-- Runs an analysis's writes as one step, unless its worker has lost the lease.
-- KEYS: leader. ARGV: its token, then each command after the number of its words.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
local index = 2
while index <= #ARGV do
  local last = index + ARGV[index]
  redis.call(unpack(ARGV, index + 1, last))
  index = last + 1
end
return 1
