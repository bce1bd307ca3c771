"""The Redis keys of jobs and their bookkeeping. Lua scripts get the same names as locals.

Names that end in a colon are prefixes. Scripts build such keys themselves: Celery has no transport for Redis
Cluster, so there is always one keyspace.
"""

FORMAT = "mf:format"  # the version of everything that is stored
SETTINGS = "mf:settings"  # hash: version, json
JOB = "mf:job:"  # hash: see `JobRecord`
FRAMES = "mf:frames:"  # list: a job's sealed stream
DEADLINES = "mf:deadlines"  # sorted set: every job that has not ended
ENDED = "mf:ended"  # sorted set: jobs that have, by when they expire
TIMERS = "mf:timers"  # sorted set: jobs that a router must look at again
PUBLISHED = "mf:published"  # sorted set: attempts that no worker has claimed
LEASES = "mf:leases"  # sorted set: claimed attempts, by expiry
DESKS = "mf:desks"  # set: the desks that have lanes
LANES = "mf:lanes:"  # set, by desk: its lanes that hold jobs
LANE = "mf:lane:"  # sorted set, by desk and lane: waiting jobs, in turn
TURNS = "mf:turns:"  # hash, by desk and lane: each flow's last turn
CREDITS = "mf:credits"  # hash: how many jobs a held-up lane may let through
PACE = "mf:pace:"  # by route, while vetting asks for one: how many paced jobs may be under way
PACED = "mf:paced:"  # set, by route: those that are
CAPACITY = "mf:capacity"  # hash: how many attempts each queue may have out
EPOCH = "mf:epoch"  # changes when a job that no model could serve deserves another look
LOAD = "mf:load"  # hash: how many attempts each queue has out
HEALTH = "mf:health"  # hash, by model
RATE = "mf:rate:"  # list, by model: the last minute's attempts
BUDGET = "mf:budget:"  # hash, by scope: spent, held
LEDGER = "mf:ledger:"  # hash, by day
LEDGER_DAYS = "mf:ledger-days"  # set
COUNTS = "mf:counts"  # hash: see `activity.counts`
FEED = "mf:feed:"  # sorted set, by name: ended jobs, by when they ended
PRESENCE = "mf:presence"  # hash, by worker
ARRIVALS = "mf:arrivals"  # counts the workers that have become ready
SWEEP = "mf:sweep"  # hash: last, grace, full
AUDIT = "mf:audit"  # stream
AUDIT_ENTRIES = 200_000  # the most that it keeps
