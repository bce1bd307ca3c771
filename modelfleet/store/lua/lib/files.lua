-- Changes to a file that keep the count of all files' bytes right. See files.py for the keys.

local function expire_file(id, expiry)
  redis.call('EXPIREAT', 'mf:file:' .. id .. ':chunks', expiry)
  redis.call('ZADD', 'mf:files:expiry', expiry, id)
end

local function append_chunk(id, sealed, size, expiry)
  redis.call('RPUSH', 'mf:file:' .. id .. ':chunks', sealed)
  redis.call('HINCRBY', 'mf:files:bytes', id, size)
  redis.call('HINCRBY', 'mf:files:bytes', 'total', size)
  expire_file(id, expiry)
end

local function remove_file(id)
  redis.call('UNLINK', 'mf:file:' .. id, 'mf:file:' .. id .. ':chunks')
  redis.call('HINCRBY', 'mf:files:bytes', 'total', 0 - (redis.call('HGET', 'mf:files:bytes', id) or 0))
  redis.call('HDEL', 'mf:files:bytes', id)
  redis.call('ZREM', 'mf:files:expiry', id)
end
