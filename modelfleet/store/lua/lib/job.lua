-- uses: base
-- A job's standing is the JSON in its `standing` field: see `Standing` in record.py.
local FINAL = {succeeded = true, failed = true, cancelled = true}

local function load(id)
  local standing = call('HGET', JOB .. id, 'standing')
  return standing and cjson.decode(standing)
end

local function save(job, ...)
  call('HSET', JOB .. job.id, 'standing', cjson.encode(job), ...)
end

local function set_state(job, state)
  if job.state == state then return end
  if job.state then count('state|' .. job.state, -1) end
  if not FINAL[state] then
    count('state|' .. state)
  elseif job.purpose == 'live' then
    count('jobs|' .. job.route .. '|' .. state)
  end
  job.state = state
end

local function tell_watchers(job)
  for channel in pairs(job.watchers) do call('PUBLISH', channel, job.id) end
end

-- An attempt's id is JOB.FENCE.NODE. Any other than the one on record is stale, and finds nothing.
local function load_attempt(id)
  local job_id, node = string.match(id, '^([^.]+)%.%d+%.(.+)$')
  local job = job_id and load(job_id)
  local attempt = job and job.attempts[node]
  if attempt and attempt.id == id then return job, attempt end
end
