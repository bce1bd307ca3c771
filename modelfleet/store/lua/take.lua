-- uses: lanes
-- Hands a router the jobs that can move, under a lease. ARGV: desk, most jobs, lease.
-- Returns their records, the queues at which others still wait, every queue's load,
-- and what tells a router that its outlook is out of date.
local desk, left, bytes = ARGV[1], tonumber(ARGV[2]), 16 * 2 ^ 20
-- Every fifth of a model's starts is kept for one of these bands or a lower one, in turn, so that none starves.
local RESERVED = {[0] = 3, [5] = 1, [10] = 3, [15] = 2}
local taken, full = {}, {}

local function take(lane, id)
  local job = load(id)
  call('ZREM', lane_key(desk, lane), id)
  if not job then return end
  if string.find(lane, '^paced:') then call('SADD', PACED .. job.route, id) end
  job.lane, job.came_from, job.fence = nil, lane, job.fence + 1
  save(job)
  call('ZADD', TIMERS, now + ARGV[3], id)
  taken[#taken + 1] = call('HGETALL', JOB .. id)
  left, bytes = left - 1, bytes - job.size
end

local function take_from(lane, most)
  local key, is_queue, granted = lane_key(desk, lane), string.find(lane, '^%a+%.'), 0
  while granted < most and bytes > 0 do
    local id = call('ZRANGE', key, 0, 0)[1]
    if not id then break end
    local band = is_queue and RESERVED[call('HINCRBY', TURNS .. desk .. '|' .. lane, 'taken', 1) % 20]
    -- Intake only routes, so the fleet's own jobs get every other turn there, or a backlog would never be learnt from.
    if lane == 'intake' and granted % 2 == 0 then band = 3 end
    if band then id = call('ZRANGE', key, band * BAND, '+inf', 'BYSCORE', 'LIMIT', 0, 1)[1] or id end
    take(lane, id)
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
return {taken, full, call('HGETALL', LOAD), call('HGET', SETTINGS, 'version'), call('GET', ARRIVALS) or '0'}
