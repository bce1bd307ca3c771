-- uses: files
-- Make a file readable (id, sealed description, size, expiry), or remove it (id alone).
-- Returns 0 if some of its chunks have gone.
local id, description, size, expiry = ARGV[1], ARGV[2], ARGV[3], ARGV[4]

if not description then
  remove_file(id)
elseif redis.call('HGET', 'mf:files:bytes', id) ~= size then
  return 0
else
  redis.call('SET', 'mf:file:' .. id, description, 'EXAT', expiry)
  expire_file(id, expiry)
end
return 1
