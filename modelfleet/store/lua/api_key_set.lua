-- Add an API key (name, digest, settings), or remove one (name alone). Returns 0 if the name is taken, or unknown.
local name, digest, settings = ARGV[1], ARGV[2], ARGV[3]
local present = redis.call('HGET', 'mf:api_key_names', name)

if digest and not present then
  redis.call('HSET', 'mf:api_key_names', name, digest)
  return redis.call('HSET', 'mf:api_keys', digest, settings)
elseif present and not digest then
  redis.call('HDEL', 'mf:api_key_names', name)
  return redis.call('HDEL', 'mf:api_keys', present)
end
return 0
