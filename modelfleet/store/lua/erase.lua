-- uses: settle
-- Removes a job and all that came from it. What it cost stays in the ledger. ARGV: job. Returns how many went.
local function erase(id)
  local job, erased = load(id), 1
  if not job then return 0 end
  if not FINAL[job.state] then finish(job, 'cancelled', 'cancelled') end
  for _, field in ipairs(call('HKEYS', JOB .. id)) do
    local child = string.match(field, '^child:(.+)')
    if child then erased = erased + erase(child) end
  end
  call('DEL', JOB .. id, FRAMES .. id)
  call('ZREM', ENDED, id)
  return erased
end
return erase(ARGV[1])
