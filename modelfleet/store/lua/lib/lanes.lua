-- uses: job health
-- A job that waits does so in one lane of its desk: `ready`, `intake`, a model's queue, `stalled:EPOCH`, `budget:SCOPE`
-- or `paced:ROUTE`. A desk is the queue that wakes its router: `route`, or `route@HOST` for device jobs.
local BAND = 1e12 -- turns per priority

local function lane_key(desk, lane)
  return LANE .. desk .. '|' .. lane
end

local function tidy(desk, lane)
  if call('EXISTS', lane_key(desk, lane)) == 0 then
    call('SREM', LANES .. desk, lane)
    if lane ~= 'ready' then
      call('DEL', TURNS .. desk .. '|' .. lane)
      call('HDEL', CREDITS, lane)
    end
  end
end

-- Fair queuing: a flow's next turn follows its own last one, and a new flow starts at the front.
local function next_turn(job, lane)
  local floor, turns = job.band * BAND, TURNS .. job.desk .. '|' .. lane
  local front = call('ZRANGE', lane_key(job.desk, lane), floor, floor + BAND - 1, 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
  local flow = job.band .. '|' .. job.key .. '|' .. job.route
  local turn = front and math.max(front, call('HGET', turns, flow) or 0) + 1 or floor
  call('HSET', turns, flow, turn)
  return turn
end

local function leave_lane(job)
  if job.lane then
    call('ZREM', lane_key(job.desk, job.lane), job.id)
    tidy(job.desk, job.lane)
    job.lane = nil
  end
end

-- A job that has ended, or is held up for some other reason, makes way for the next of its route.
local function yield_pace(job)
  if job.paced then call('SREM', PACED .. job.route, job.id) end
end

local function park(job, lane)
  leave_lane(job)
  if string.find(lane, '^%a+:') then yield_pace(job) end
  local turn
  if lane == 'ready' or job.bound then
    turn = job.created - 1e14 -- a job that holds a reservation goes before all that do not
  elseif lane == job.came_from and not string.find(lane, '^stalled:') then
    turn = job.turn
  else
    turn = next_turn(job, lane)
  end
  call('ZADD', lane_key(job.desk, lane), turn, job.id)
  call('SADD', LANES .. job.desk, lane)
  if job.desk ~= 'route' then call('SADD', DESKS, job.desk) end
  job.lane, job.turn, job.came_from = lane, turn, nil
end

-- Something changed: whatever a router has worked out for this job is stale.
local function recall(job)
  job.fence = job.fence + 1
  park(job, 'ready')
  wake(job.desk)
end

-- How many more attempts a model's queue may have out, or nil where no worker serves it.
local function room(queue, health)
  local capacity = call('HGET', CAPACITY, queue)
  if not capacity then return nil end
  health = health or health_of(string.match(queue, '^%a+%.([^@]+)'))
  if held_back(health) then return 0 end
  return math.max(0, math.min(health.reason and 1 or math.huge, capacity - (call('HGET', LOAD, queue) or 0)))
end

-- How many of a lane's jobs are worth a router's look now.
local function allowance(lane)
  if lane == 'ready' or lane == 'intake' then return math.huge end
  local kind, name = string.match(lane, '^(%a+):(.*)')
  if not kind then return room(lane) or math.huge end
  if kind == 'paced' then return (tonumber(call('GET', PACE .. name)) or math.huge) - call('SCARD', PACED .. name) end
  if kind == 'stalled' and name ~= call('GET', EPOCH) then return math.huge end
  if kind == 'budget' and (call('HGET', BUDGET .. name, 'held') or '0') == '0' then return math.huge end
  return tonumber(call('HGET', CREDITS, lane) or 0)
end

local function wake_if_due(desk)
  if call('LLEN', desk) > 0 then return end
  for _, lane in ipairs(call('SMEMBERS', LANES .. desk)) do
    if allowance(lane) > 0 then return wake(desk) end
  end
end
