-- uses: files
-- Take or renew the lease on a batch, and store outputs together with the marks that say their lines are done.
-- ARGV: id, runner, lease in ms, the files' expiry; then for each of the two output files its id, a sealed chunk, the
-- chunk's plain size and its number of lines; then those lines' indexes.
-- Returns the batch's status, or nil if it has ended or another runner holds it.
local id, runner, expiry = ARGV[1], ARGV[2], ARGV[4]
local batch = 'mf:batch:' .. id
local lease, done = batch .. ':lease', batch .. ':done'

if redis.call('HEXISTS', 'mf:batches:open', id) == 0 or (redis.call('GET', lease) or runner) ~= runner then
  return nil
end
-- A runner whose lease ran out may hold lines that another has written since.
for index = 13, #ARGV do
  if redis.call('GETBIT', done, ARGV[index]) == 1 then
    return nil
  end
end

redis.call('SET', lease, runner, 'PX', ARGV[3])
for index = 13, #ARGV do
  redis.call('SETBIT', done, ARGV[index], 1)
end
redis.call('EXPIREAT', done, expiry)
for at, count in pairs({[5] = 'completed', [9] = 'failed'}) do
  if ARGV[at + 3] ~= '0' then
    append_chunk(ARGV[at], ARGV[at + 1], ARGV[at + 2], expiry)
    redis.call('HINCRBY', batch, count, ARGV[at + 3])
  end
end
return redis.call('HGET', batch, 'status')
