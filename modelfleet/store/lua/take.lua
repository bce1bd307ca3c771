-- uses: lanes
-- Hands a router the jobs that can move, under a lease. ARGV: desk, most jobs, lease.
-- Returns their records, the queues at which others still wait, every queue's load and the settings' version.
local desk, left, bytes = ARGV[1], tonumber(ARGV[2]), 16 * 2 ^ 20
local SHARE = 10 -- one in this many of a model's slots goes to background work, if any waits
local taken, full = {}, {}

local function take(lane, id)
  local job = load(id)
  call('ZREM', lane_key(desk, lane), id)
  if not job then return end
  job.lane, job.came_from, job.fence = nil, lane, job.fence + 1
  save(job)
  call('ZADD', TIMERS, now + ARGV[3], id)
  taken[#taken + 1] = call('HGETALL', JOB .. id)
  left, bytes = left - 1, bytes - job.size
end

local function take_from(lane, most)
  local key, is_queue, granted = lane_key(desk, lane), string.find(lane, '^%a+%.'), 0
  for _, id in ipairs(most > 0 and call('ZRANGE', key, 0, most - 1) or {}) do
    if bytes <= 0 then break end
    if is_queue and call('HINCRBY', TURNS .. desk .. '|' .. lane, 'taken', 1) % SHARE == 0 then
      id = call('ZRANGE', key, BACKGROUND, '+inf', 'BYSCORE', 'LIMIT', 0, 1)[1] or id
    end
    if call('ZSCORE', key, id) then take(lane, id) end
    granted = granted + 1
  end
  if granted > 0 and call('HEXISTS', CREDITS, lane) == 1 then call('HINCRBY', CREDITS, lane, -granted) end
  if is_queue and call('EXISTS', key) == 1 then full[#full + 1] = lane end
  tidy(desk, lane)
end

-- What has been under way longest goes first, but no lane takes the whole pass from those behind it.
local lanes = call('SMEMBERS', LANES .. desk)
local RANK = {ready = 1, intake = 3}
table.sort(lanes, function(a, b) return (RANK[a] or 2) < (RANK[b] or 2) end)
for index, lane in ipairs(lanes) do
  take_from(lane, math.min(allowance(lane), index == #lanes and left or math.ceil(left / 2)))
end
return {taken, full, call('HGETALL', LOAD), call('HGET', SETTINGS, 'version')}
