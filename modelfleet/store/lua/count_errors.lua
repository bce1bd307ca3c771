-- Adds a model's answers and errors to a window. A full window is returned with the history, and then joins it.
-- KEYS: the model's hash. ARGV: scope, answers, errors, the size of a window.
local function add(count, amount)
  return redis.call('HINCRBY', KEYS[1], ARGV[1] .. ' ' .. count, amount)
end

local answers, errors = add('answers', ARGV[2]), add('errors', ARGV[3])
if answers < tonumber(ARGV[4]) then return {} end
redis.call('HDEL', KEYS[1], ARGV[1] .. ' answers', ARGV[1] .. ' errors')
return { add('past answers', answers) - answers, add('past errors', errors) - errors, answers, errors }
