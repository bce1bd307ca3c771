-- uses: claim
-- Pops messages off the queues in KEYS, earlier ones first, and claims their local attempts.
-- ARGV: lease, then a claimant for each. Returns each message with its attempt, its claimant and its envelope.
local deliveries = {}
for _, queue in ipairs(KEYS) do
  for _, popped in ipairs(call('RPOP', queue, #ARGV - 1 - #deliveries) or {}) do
    local id, claimant = string.match(popped, '"delivery_tag":"([^"]+)"') or '', ARGV[#deliveries + 2]
    local envelope = claim(id, claimant, ARGV[1])
    if envelope then deliveries[#deliveries + 1] = {popped, id, claimant, envelope} end
  end
end
return deliveries
