-- Times in Lua are milliseconds by the store's clock.
local call = redis.call
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function count(name, by)
  call('HINCRBY', COUNTS, name, by or 1)
end

-- The one place that builds a Celery message (protocol 2). It holds an id and never content.
local function message(queue, task, id, argument, trace)
  local args = argument and '["' .. argument .. '"]' or '[]'
  return '{"body":' .. cjson.encode('[' .. args .. ',{},{}]')
    .. ',"content-encoding":"utf-8","content-type":"application/json","headers":{"lang":"py","task":"modelfleet.'
    .. task .. '","id":"' .. id .. '","kwargsrepr":"{}","argsrepr":' .. cjson.encode(args)
    .. (trace and ',"traceparent":' .. cjson.encode(trace) or '')
    .. '},"properties":{"delivery_tag":"' .. id .. '","delivery_info":{"exchange":"","routing_key":"' .. queue .. '"}}}'
end

-- One waiting message is enough: whoever it wakes deals with all that has gathered.
local function wake(queue)
  if call('LLEN', queue) == 0 then
    local id = queue .. '-' .. clock[1] .. string.format('%06d', clock[2])
    call('LPUSH', queue, message(queue, string.match(queue, '^[^@]+'), id))
  end
end
