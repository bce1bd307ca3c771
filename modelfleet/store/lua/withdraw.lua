-- uses: settle
-- A worker hands back an attempt that it has not sent. ARGV: attempt, claimant.
local job, attempt = load_attempt(ARGV[1])
if job and (attempt.worker or ARGV[2]) == ARGV[2] then withdraw(job, attempt) end
