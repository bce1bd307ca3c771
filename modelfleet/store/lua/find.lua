-- One page of a sorted set of jobs, sifted here so that a long search sends little.
-- ARGV: the set, the page's first and last rank, REV or nothing, then the state and the route wanted (or empty).
-- Returns how many were looked at, and the standings that match.
local ids = ARGV[4] == '' and redis.call('ZRANGE', ARGV[1], ARGV[2], ARGV[3]) or redis.call('ZRANGE', ARGV[1], ARGV[2], ARGV[3], 'REV')
local state = ARGV[5] ~= '' and '"state":' .. cjson.encode(ARGV[5]) or ''
local route = ARGV[6] ~= '' and '"route":' .. cjson.encode(ARGV[6]) or ''
local found = {}
for _, id in ipairs(ids) do
  local standing = redis.call('HGET', JOB .. id, 'standing')
  if standing and string.find(standing, state, 1, true) and string.find(standing, route, 1, true) then
    found[#found + 1] = standing
  end
end
return {#ids, found}
