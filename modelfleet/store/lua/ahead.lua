-- For each flow that waits in a model's lane: the model, the flow, and how many jobs go before its next one.
local found = {}
for _, lane in ipairs(redis.call('SMEMBERS', LANES .. 'route')) do
  local model, name = string.match(lane, '^%a+%.([^@]+)'), 'route|' .. lane
  local turns = model and redis.call('HGETALL', TURNS .. name) or {}
  for index = 1, #turns, 2 do
    if string.find(turns[index], '|') then -- the hash also counts the lane's starts
      found[#found + 1] = {model, turns[index], redis.call('ZCOUNT', LANE .. name, '-inf', turns[index + 1])}
    end
  end
end
return found
