-- uses: files
-- Add a chunk to an upload. ARGV: id, sealed chunk, its plain size, expiry, the most bytes of all files.
-- Returns 'storage_full', 'backlog_full' (Redis keeps its last memory for accepted jobs), or nil.
for _, expired in ipairs(redis.call('ZRANGEBYSCORE', 'mf:files:expiry', 0, redis.call('TIME')[1], 'LIMIT', 0, 1000)) do
  remove_file(expired)
end
if (redis.call('HGET', 'mf:files:bytes', 'total') or 0) + ARGV[3] > tonumber(ARGV[5]) then
  return 'storage_full'
end
if redis.call('HGET', SWEEP, 'full') == '1' then
  return 'backlog_full'
end
append_chunk(ARGV[1], ARGV[2], ARGV[3], ARGV[4])
