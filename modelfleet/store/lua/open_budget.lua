-- Starts a budget's period with what the ledger shows for it. ARGV: scope, spent, when it expires (0: never).
local key = BUDGET .. ARGV[1]
if redis.call('HSETNX', key, 'spent', ARGV[2]) == 1 then
  redis.call('HSET', key, 'held', '0')
  if ARGV[3] ~= '0' then redis.call('EXPIREAT', key, ARGV[3]) end
end
