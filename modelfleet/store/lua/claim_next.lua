-- uses: claim
-- Pops messages off the queues in KEYS, earlier ones first, and claims their local attempts.
-- ARGV: lease, then a claimant for each. Returns each message with its claimant and, if it was claimed, its envelope.
local deliveries = {}
for _, queue in ipairs(KEYS) do
  for _, popped in ipairs(call('RPOP', queue, #ARGV - 1 - #deliveries) or {}) do
    local id, claimant = string.match(popped, '"delivery_tag":"([^"]+)"'), ARGV[#deliveries + 2]
    deliveries[#deliveries + 1] = {popped, claimant, claim(id or '', claimant, ARGV[1]) or false}
  end
end
return deliveries
