-- Money is a string of picodollars. Lua's numbers are doubles, so sums are done in two exact halves.
local function halves(amount)
  return tonumber(string.sub(amount, 1, -13)) or 0, tonumber(string.sub(amount, -12))
end

local function whole(high, low)
  high, low = high + math.floor(low / 1e12), low % 1e12
  if high < 0 then return '0' end
  return high > 0 and string.format('%.0f%012.0f', high, low) or string.format('%.0f', low)
end

local function plus(a, b)
  local a_high, a_low = halves(a)
  local b_high, b_low = halves(b)
  return whole(a_high + b_high, a_low + b_low)
end

-- Stops at zero.
local function minus(a, b)
  local a_high, a_low = halves(a)
  local b_high, b_low = halves(b)
  return whole(a_high - b_high, a_low - b_low)
end

local function exceeds(a, b)
  if #a ~= #b then return #a > #b end
  return a > b
end
