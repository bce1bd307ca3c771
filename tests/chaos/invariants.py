"""The promises, checked against what the providers saw."""

import asyncio
from collections import Counter, defaultdict

from modelfleet.domain.money import parse_money
from modelfleet.store import keys, ledger
from modelfleet.store.connection import pairs
from tests.chaos.traffic import PRICE
from tests.support.waiting import eventually

# The only ways in which a job may fail. `once` has no retry, and `capped` cannot afford one near its limit.
_LOST = {"worker_lost", "provider_error"}
_EXCUSES = {"once": _LOST, "capped": {"budget_exceeded", *_LOST}}
_OWN = ("local", "cloud", "once", "capped")  # routes that hold no jobs but ours


async def check(client, sent, provider, budget):
    store = client.store
    await eventually(lambda: _idle(store))
    calls = defaultdict(list)
    for request in provider.requests:
        calls[request.prompt].append(request)
    await _each_job_ended_once(client, sent, calls)
    await _no_permit_was_used_twice(store, sent, calls)
    await _nothing_was_overspent(store, sent, calls, parse_money(budget))


async def _idle(store):
    return not await store.call("EXISTS", keys.DEADLINES, keys.LEASES, keys.PUBLISHED)


async def _each_job_ended_once(client, sent, calls):
    assert len({job.id for job in sent}) == len(sent)
    for start in range(0, len(sent), 500):
        part = sent[start : start + 500]
        for job, now in zip(part, await asyncio.gather(*(client.job(job.id).status() for job in part)), strict=True):
            assert now == job.result, f"{job} changed after it had ended, to {now}"
            if now.state == "succeeded":
                assert now.text.startswith(f"{job.prompt}/") and calls[job.prompt], job
            elif now.error.code == "provider_timeout":  # a silent model is not tried again, and none has a fallback
                assert job.during == "silence provider connections", job
            else:
                assert now.error.code in _EXCUSES.get(job.route, ()), job
    # The store counts every ending, so a second one, or a second job under one idempotency key, shows here.
    counts = dict(pairs(await client.store.call("HGETALL", keys.COUNTS)))
    ended = Counter(f"jobs|{job.route}|{job.result.state}" for job in sent if job.route != "vetted")
    counted = {name: int(n) for name, n in counts.items() if name.startswith("jobs|") and name.split("|")[1] in _OWN}
    assert counted == ended


async def _no_permit_was_used_twice(store, sent, calls):
    entries = [dict(pairs(fields)) for _, fields in await store.call("XRANGE", keys.AUDIT, "-", "+")]
    spent = [entry for entry in entries if entry["event"] == b"dispatch"]
    assert len({entry["permit"] for entry in spent}) == len(spent)
    permits = Counter(entry["attempt"].decode().partition(".")[0] for entry in spent)
    for job in sent:
        allowed = {"once": 1, "cloud": 3, "capped": 3}.get(job.route, 0)
        assert _paid(calls, job) <= permits[job.id] <= allowed, (job, _paid(calls, job), permits[job.id])


async def _nothing_was_overspent(store, sent, calls, budget):
    price = parse_money(PRICE)
    for job in sent:
        assert job.result.cost >= _paid(calls, job) * price, f"{job} cost more than it was charged"
    charged = sum(job.result.cost for job in sent if job.route == "capped")
    assert budget - 3 * price < charged <= budget, "the budget should be spent, and no more"
    assert sum(row.cost for row in await ledger.spending(store)) == sum(job.result.cost for job in sent)
    budgets = await store.call("KEYS", f"{keys.BUDGET}*")
    assert len(budgets) == 2
    assert [await store.call("HGET", key, "held") for key in budgets] == [b"0", b"0"]


def _paid(calls, job):
    return sum(request.model == "far" for request in calls[job.prompt])
