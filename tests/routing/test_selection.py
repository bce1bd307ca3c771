import json

import pytest

from modelfleet.domain.errors import FleetError
from modelfleet.domain.evidence import Health
from modelfleet.routing import explain, render
from tests.support.planning import NOW, cloud, codes, decide, local, models_of, offer, planner

FAST = {"roles": ["fast"], "quality": {"fast": 0.9}}
MODELS = {"own": local(**FAST), "rented": cloud(**FAST), "idle": cloud("0")}
HEALTH = {"own": Health(seconds=2, queue_wait=1), "rented": Health(seconds=0.5, queue_wait=0)}
OFFERS = {"own": [offer(energy=40, pressure=0.5)]}


def explained(fleet, *args, **terms):
    return explain(decide(fleet, *args, **terms), {}, fleet.settings.routes["r"])


@pytest.mark.parametrize("retries", [0, 2])
@pytest.mark.parametrize("route", [{"role": "fast"}, {"primary": "own", "fallbacks": ["rented"]}])
@pytest.mark.parametrize(
    ("policy", "winner", "reason"),
    [
        ("local_first", "own", "prefers where the plan of own runs"),
        ("cheapest", "own", "prefers own to rented on expected cost"),
        ("fastest", "rented", "prefers rented to own on usual latency: 0.5 s against 3 s"),
        ("greenest", "rented", "prefers rented to own on usual energy: not applicable against 40 mWh"),
    ],
)
def test_a_free_local_model_wins_or_loses_by_the_policy(retries, route, policy, winner, reason):
    told = explained(planner(MODELS, route | {"policy": policy, "retries": retries}, health=HEALTH, offers=OFFERS))
    assert told["plan"]["models"][0] == winner
    assert reason in told["reason"]
    assert "idle" not in json.dumps(told)


def test_the_fastest_spills_over_from_a_backlog_unless_the_job_has_waited_its_turn():
    models = {"near": local(roles=["fast"], quality={"fast": 1}), "far": cloud(roles=["fast"])}
    health = {"near": Health({}, 1, None, 0, ahead={"normal|admin|r": 40}), "far": Health({}, 3, None, 0)}
    fleet = planner(models, {"role": "fast", "policy": "fastest"}, health=health)
    spilt = decide(fleet)
    assert (models_of(spilt)[0], spilt.rival.measures.usual_latency, spilt.rival.measures.latency) == ("far", 11, 13)
    assert models_of(decide(fleet, in_turn="near"))[0] == models_of(decide(fleet, priority="high"))[0] == "near"
    assert decide(fleet, fleet={"max_latency": 2}).may_wait


def test_an_unknown_measure_ranks_last():
    told = explained(planner(MODELS, {"role": "fast", "policy": "fastest"}, health={"own": HEALTH["own"]}))
    assert "3 s against unknown" in told["reason"]


def test_the_winner_follows_the_size_of_the_job():
    models = {"flat": cloud("0.01", **FAST), "metered": cloud(price={"input": "1", "output": "1"}, **FAST)}
    fleet = planner(models | {"dear": cloud("9", **FAST)}, {"role": "fast", "policy": "cheapest"})
    assert [models_of(decide(fleet, "x" * size))[0] for size in (10, 10**5, 10)] == ["metered", "flat", "metered"]


def test_a_policy_of_ones_own_applies_thresholds_before_its_order():
    own = '[policies.sure]\norder = ["expected_cost"]\nmax_failure = 0.01'
    health = {"own": Health({"transient": 80})}
    decision = decide(planner(MODELS, {"role": "fast", "policy": "sure"}, health=health, more=own))
    assert (models_of(decision)[0], codes(decision)) == ("rented", {"own": "over_max_failure"})


def test_names_break_the_last_tie():
    decision = decide(planner(dict.fromkeys("cab", cloud(**FAST)), {"role": "fast"}))
    assert (decision.primary, decision.rule) == ("a", "canonical_id")


def test_a_misspelt_policy_is_refused():
    with pytest.raises(FleetError, match=r"routes.r.policy: .* Did you mean 'fastest'"):
        planner(MODELS, {"role": "fast", "policy": "fastets"})


def test_a_role_brings_in_the_cloud_as_a_fallback_only_with_a_standing_approval():
    assert "rented" not in models_of(decide(planner(MODELS, {"role": "fast"})))
    assert "rented" in models_of(decide(planner(MODELS, {"role": "fast", "cloud_fallback": "allow"})))


@pytest.mark.parametrize("own", [local(**FAST), local(roles=["fast"])])
def test_an_outage_does_not_make_the_cloud_a_roles_primary(own):
    decision = decide(planner(MODELS | {"own": own}, {"role": "fast"}, offers={"own": []}))
    assert (models_of(decision)[0], decision.primary) == ("rented", "own")


def test_no_other_model_stands_in_for_an_embedding():
    fleet = planner(dict.fromkeys("ab", cloud(roles=["embedding"])), {"role": "embedding"})
    assert set(models_of(decide(fleet, body={"input": "Hello"}, kind="embedding"))) == {"a"}


class TestFingerprints:
    def prints(self, models=MODELS, route=None, fleet=None, **evidence):
        route = {"primary": "own", "fallbacks": ["rented"]} | (route or {})
        made = planner(models, route, **{"offers": {"own": [offer(revision="1")]}} | evidence)
        return made.fingerprints(decide(made, fleet=fleet))

    def test_routine_renewal_changes_none(self):
        renewed = {"own": [offer(expires=NOW + 9, revision="1", pressure=0.2), offer("b", revision="1")], "rented": []}
        health = {"own": Health({"ok": 9, "timeout": 3}, 2, 77, 1)}
        assert self.prints(MODELS | {"other": local()}, offers=renewed, health=health) == self.prints()

    @pytest.mark.parametrize(
        ("change", "moved"),
        [
            ({"route": {"retries": 1}}, {"plan", "decision", "policies"}),
            ({"fleet": {"max_cost": "5"}}, {"requirements", "decision"}),
            ({"models": MODELS | {"rented": cloud(**FAST, url="http://127.0.0.1:2")}}, {"catalogue"}),
            ({"offers": {"own": [offer(revision="2")]}}, {"evidence"}),
        ],
    )
    def test_a_real_change_moves_its_own(self, change, moved):
        before, after = self.prints(), self.prints(**change)
        assert {name for name in before if before[name] != after[name]} == moved


def test_an_explanation_draws_the_tree_with_exact_costs():
    models = {"big": cloud(), "own": local(), "leaky": cloud(trains=True)}
    models["big"]["trains"] = False
    fleet = planner(models, {"primary": "big", "retries": 1, "fallbacks": ["own", "leaky"], "training": False})
    head = {"job": None, "route": "r", "classification": "internal", "approvals": []}
    text = render(explained(fleet, "A secret") | head)
    assert (
        "try1: first try, big (cloud), at most 0.01 USD\n"
        "├─ unavailable, timeout, overflow (0%) → try3\n"
        "└─ transient, rate_limited, unknown (5%) → try2: retry, big (cloud), at most 0.01 USD\n"
        "   └─ transient, rate_limited, unknown, unavailable, timeout, overflow (5%) → try3: fallback, own (local)"
    ) in text
    assert "Expected cost      0.0105 USD\nDearest cost       0.02 USD" in text
    assert "leaky: its provider trains on content (trains_on_content)" in text
    assert "secret" not in text
    assert "127.0.0.1" not in text
