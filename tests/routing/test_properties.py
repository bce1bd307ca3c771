"""Seeded random fleets, held against brute force."""

import random
from fractions import Fraction

import msgspec
import pytest

from modelfleet.domain.evidence import Health
from modelfleet.domain.money import DOLLAR
from modelfleet.domain.plans import Outcome, Way
from modelfleet.routing import Decision, expected_cost, explain, progress, render
from modelfleet.routing.selection import Shortlist
from tests.support.planning import NOW, cloud, decide, local, offer, planner

SEEDS = range(8)
FLEETS_PER_SEED = 25
CRITERIA = ["expected_cost", "dearest_cost", "latency", "usual_energy", "pressure", "failure", "runtime", "nodes"]
TRIGGERS = ["ok", "ok", "invalid", "uncertain", "transient", "timeout", "overflow", "rejected", "unknown"]


def random_fleet(rng, *, role=False):
    names = [f"m{number}" for number in range(rng.randint(5, 8))]
    models, offers, health = {}, {}, {}
    for name in names:
        price = {part: f"{rng.choice([0, 1, 2, 7.25])}" for part in ("input", "output", "cache_write")}
        record = {"roles": ["fast"], "quality": {"fast": 1}, "context": rng.choice([None, 500, 9000])}
        price["request"] = rng.choice(["0", "0.001"])
        models[name] = rng.choice([local(**record), cloud(price=price, **record)])
        offers[name] = [
            offer(host, energy=rng.choice([None, 1, 5]), pressure=rng.choice([0.1, 0.5]), attested=rng.random() < 0.8)
            if rng.random() < 0.9
            else offer(host, expires=NOW - 1)
            for host in "ab"
        ]
        counts = {trigger: rng.randint(0, 30) for trigger in rng.sample(TRIGGERS, rng.choice([0, 3]))}
        health[name] = Health(counts, rng.choice([None, 1, 2]), rng.choice([None, 50]), 0)
    a, b, c, d, e = rng.sample(names, 5)
    routes = [
        {"role": "fast", "policy": "own"},
        {"primary": a, "fallbacks": [b, c, d], "policy": "own"},
        {"primary": a, "fallbacks": [b], "secondaries": [c, d]},
        {"primary": a, "fallbacks": [b], "secondaries": [c, d], "validate": {"review": e}},
        {"consult": {"models": [a, b, c], "arbiter": d}},
    ]
    route = rng.choice(routes[:2] if role else routes)
    route |= {"retries": rng.randint(0, 2), "cloud_fallback": rng.choice(["ask", "allow"])}
    policy = f"[policies.own]\norder = {rng.sample(CRITERIA, 3)}\n{rng.choice(['', '', 'max_latency = 4'])}"
    way = rng.choice([None, Way((c,)), Way((c,), 0.9), Way((c, d))]) if "secondaries" in route else None
    return {"models": models, "route": route, "offers": offers, "health": health, "more": policy}, way


def random_job(rng):
    label = rng.choice(["public", "internal", "internal", "confidential", "restricted"])
    return {
        "text": "some words " * rng.choice([1, 30, 400, 3000]),
        "body": rng.choice([{}, {"max_tokens": 20, "n": 2}]),
        "fleet": {"classification": label},
        "key": rng.choice([None, None, {"boundary": "fleet"}]),
        "host": "a" if label == "restricted" else None,
        "headroom": rng.choice([None, None, DOLLAR // 20]),
    }


def cases(seed, **shape):
    rng = random.Random(seed)
    for _ in range(FLEETS_PER_SEED):
        given, way = random_fleet(rng, **shape)
        yield rng, given, [random_job(rng) | {"way": way} for _ in range(4)]


def planned(seed):
    for rng, given, jobs in cases(seed):
        fleet = planner(**given)
        yield from ((rng, fleet, job, decision) for job in jobs if (decision := decide(fleet, **job)).plan)


def paths(plan, id):
    """Every way through the tree from a node: its chance, its expected cost and its ceiling."""
    node = plan.nodes[id]
    here = [(Fraction(1), node.expected, node.ceiling)]
    onward = [(1 - Fraction(sum(edge.chance for edge in node.edges), 10**6), 0, 0)]
    for edge in node.edges:
        onward += [(Fraction(edge.chance, 10**6) * p, e, c) for p, e, c in paths(plan, edge.target)]
    for part in (*(paths(plan, branch) for branch in node.branches), onward):
        here = [(p * q, e + f, c + d) for p, e, c in here for q, f, d in part]
    return here


@pytest.mark.parametrize("seed", SEEDS)
def test_costs_equal_a_walk_of_every_path(seed):
    for _, _, job, decision in planned(seed):
        walked = paths(decision.plan, decision.plan.root)
        assert min(chance for chance, _, _ in walked) >= 0
        assert expected_cost(decision.plan) == sum(chance * cost for chance, cost, _ in walked)
        assert decision.plan.dearest == max(ceiling for _, _, ceiling in walked)
        assert expected_cost(decision.plan) <= decision.plan.dearest <= (job["headroom"] or decision.plan.dearest)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_run_of_a_plan_passes_its_dearest_path(seed):
    for rng, _, _, decision in planned(seed):
        outcomes = {}
        while due := progress(decision.plan, outcomes).due:
            outcomes[rng.choice(due).node.id] = Outcome(rng.choice(TRIGGERS))
        assert sum(decision.plan.nodes[id].ceiling for id in outcomes) <= decision.plan.dearest


@pytest.mark.parametrize("seed", SEEDS)
def test_no_node_is_outside_its_boundary(seed):
    for _, fleet, job, decision in planned(seed):
        for node in decision.plan.nodes.values():
            if node.model and (job["key"] or job["fleet"]["classification"] in ("confidential", "restricted")):
                assert not node.cloud
                assert not fleet.settings.models[node.model].cloud
            if node.model and job["host"]:
                assert node.hosts == ("a",)
                assert fleet.catalogue.candidates[node.model].offers[0].attested


@pytest.mark.parametrize("seed", SEEDS)
def test_a_decision_depends_on_no_order_and_no_earlier_job(seed):
    for rng, given, jobs in cases(seed):
        fleet = planner(**given)
        shuffled = given | {
            "models": dict(rng.sample(list(given["models"].items()), len(given["models"]))),
            "offers": {name: offers[::-1] for name, offers in given["offers"].items()},
        }
        for job in jobs:
            other = planner(**shuffled)
            assert decide(fleet, **job) == decide(other, **job)
        assert fleet.fingerprints(decide(fleet, **job)) == other.fingerprints(decide(other, **job))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_shortlist_finds_what_pricing_every_plan_finds(seed, monkeypatch):
    def outcomes():
        for rng, given, jobs in cases(seed, role=True):
            fleet = planner(**given)
            jobs += [jobs[0] | {"body": {"max_tokens": rng.randint(1, 4**power)}} for power in (6, 5, 4, 4, 3, 3, 1)]
            yield from ((made.plan, made.rule, made.rival) for made in (decide(fleet, **job) for job in jobs))

    shortlisted = list(outcomes())
    monkeypatch.setattr(Shortlist, "at", lambda self, size: [])
    assert shortlisted == list(outcomes())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_stored_decision_is_explained_whole(seed):
    for _, fleet, _, decision in planned(seed):
        stored = msgspec.json.decode(msgspec.json.encode(decision), type=Decision)
        told = explain(stored, {}, fleet.settings.routes["r"])
        assert Fraction(told["plan"]["expected_cost"]) * DOLLAR == expected_cost(decision.plan)
        text = render(told | {"job": None, "route": "r", "classification": "internal", "approvals": []})
        assert all(text.count(f"{id}: ") == 1 for id in decision.plan.nodes)
