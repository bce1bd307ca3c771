-- Sets what each queue may have out. ARGV: the epoch, which changes whenever they do, then queues and capacities.
if redis.call('GET', EPOCH) == ARGV[1] then return end
redis.call('SET', EPOCH, ARGV[1])
redis.call('DEL', CAPACITY)
for index = 2, #ARGV, 2 do redis.call('HSET', CAPACITY, ARGV[index], ARGV[index + 1]) end
