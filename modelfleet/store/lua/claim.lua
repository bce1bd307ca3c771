-- uses: claim
-- ARGV: attempt, claimant, lease; for the cloud also the permit's id, and the digest and size of what is sent.
return claim(unpack(ARGV))
