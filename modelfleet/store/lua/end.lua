-- uses: settle
-- Ends a job from outside, unless it has ended. ARGV: job, error code. Returns 1 if it did.
local job = load(ARGV[1])
if not job or FINAL[job.state] then return 0 end
finish(job, ARGV[2] == 'cancelled' and 'cancelled' or 'failed', ARGV[2])
return 1
