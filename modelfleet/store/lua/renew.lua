-- uses: base
-- Renews leases. ARGV: lease, then attempts. Returns those that are no longer leased, and must stop.
local lease, lost = tonumber(ARGV[1]), {}
for index = 2, #ARGV do
  local expiry = call('ZSCORE', LEASES, ARGV[index])
  if not expiry then
    lost[#lost + 1] = ARGV[index]
  elseif expiry - now < lease * 0.8 then
    call('ZADD', LEASES, now + lease, ARGV[index])
  end
end
return lost
