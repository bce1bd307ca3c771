from fractions import Fraction

import pytest

from modelfleet.domain.evidence import Health
from modelfleet.domain.jobs import Content
from modelfleet.domain.money import parse_money
from modelfleet.domain.plans import Edge, Node, Outcome, Plan, Way
from modelfleet.routing import covers, expected_cost, measure, progress
from modelfleet.routing.costs import dearest_cost
from tests.support.checks import Case, answer, document
from tests.support.planning import NOW, cloud, codes, decide, local, models_of, offer, planner, run

MODELS = {"big": cloud(context=8000), "spare": cloud("0.02", context=4000), "roomy": cloud("0.04", context=99000)}
MODELS |= dict.fromkeys(["own", "a", "b"], local())
VETTED = {"primary": "big", "secondaries": ["a", "b"]}
RELEASE = {"part": "doc", "redact": {"words": "Acme"}, "question": "Sound?", "classification": "public"}
OUTSIDE = {
    "boundary": "fleet",
    "consult": {"models": ["a", "big"], "releases": {"big": "anonymous"}},
    "releases": {"anonymous": RELEASE},
}
ROUTE = {"primary": "big", "fallbacks": ["spare", "roomy"]}
METERED = {"big": cloud(price={"input": "1", "output": "4", "cache_write": "2"}, context=10_000, max_output=100)}
MICRO = 10**6
IMAGE = [{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}]


def test_the_worked_example_costs_14_6_and_at_most_35():
    def node(id, cost, *edges):
        return id, Node(id, "first_try", expected=cost, ceiling=cost, edges=edges)

    nodes = dict(
        [
            node("first", 10, Edge(("ok",), "check", 800_000), Edge(("transient",), "retry", 200_000)),
            node("check", 2),
            node("retry", 5, Edge(("transient",), "fallback", 500_000)),
            node("fallback", 20),
        ]
    )
    assert expected_cost(Plan("first", nodes, 0)) == Fraction("14.6")
    assert dearest_cost(nodes) == 35


@pytest.mark.parametrize(
    ("triggers", "ran"),
    [
        (["transient", "rate_limited", "unknown", "ok"], ["big", "big", "big", "spare"]),
        (["timeout", "ok"], ["big", "spare"]),
        (["unavailable", "transient", "ok"], ["big", "spare", "roomy"]),
        (["overflow", "ok"], ["big", "roomy"]),
    ],
)
def test_each_fault_takes_its_own_edge(triggers, ran):
    went, end = run(decide(planner(MODELS, ROUTE)).plan, *triggers)
    assert (went, end.due, end.fallback) == (ran, (), True)
    assert end.answer == end.last.id


@pytest.mark.parametrize(
    ("route", "trigger"),
    [(ROUTE, "rejected"), (ROUTE | {"on_unknown": "fail"}, "unknown"), (ROUTE | {"fallbacks": ["spare"]}, "overflow")],
)
def test_some_faults_end_the_job(route, trigger):
    _, end = run(decide(planner(MODELS, route)).plan, trigger)
    assert (end.due, end.answer) == ((), None)


def test_chances_are_learnt_from_recent_attempts():
    health = {"big": Health({"ok": 41, "transient": 19, "timeout": 20})}
    plan = decide(planner(MODELS, {"primary": "big", "fallbacks": ["spare"], "retries": 1}, health=health)).plan
    assert [edge.chance for edge in plan.nodes[plan.root].edges] == [200_000, 200_000]
    # The retry runs one time in five, and the fallback 0.2 + 0.2 * 0.4 of the time.
    assert expected_cost(plan) == parse_money("0.0176")


def test_the_ceiling_takes_bytes_at_the_dearest_rate_and_the_cap_times_n():
    fleet = planner(METERED, {"primary": "big", "retries": 0})
    size = measure("chat", Content({"messages": [{"role": "user", "content": "Hello"}]})).size
    assert decide(fleet).plan.dearest == (2 * size + 4 * 100) * MICRO
    plan = decide(fleet, body={"max_completion_tokens": 50, "n": 3}).plan
    assert (plan.dearest, plan.nodes[plan.root].max_output) == ((2 * size + 4 * 150) * MICRO, 50)
    assert decide(fleet, IMAGE).plan.dearest > 2 * 10_000 * MICRO


def test_the_bound_for_money_never_decides_an_overflow():
    fleet = planner(MODELS, ROUTE)
    assert models_of(decide(fleet, "extraordinary " * 3000))[0] == "big"
    surely = decide(fleet, "a " * 9000)
    assert set(models_of(surely)) == {"roomy"}
    assert codes(surely) == dict.fromkeys(["big", "spare"], "context_length_exceeded")
    assert decide(fleet, "a " * 100_000).refusal.code == "context_length_exceeded"


def test_a_body_that_outgrew_its_ceiling_is_not_covered():
    fleet = planner(METERED, {"primary": "big"})
    node, model = decide(fleet).plan.nodes["try1"], fleet.settings.models["big"]
    for text, covered in (("Hello", True), ("Hello, and more", False)):
        body = {"messages": [{"role": "user", "content": text}], "logprobs": True}
        assert covers(node, model, measure("chat", Content(body))) == covered


@pytest.mark.parametrize("text", ['"\\' * 20_000, "1.\n" * 5000, "条款。" * 5000, "Acme " * 5000], ids=len)
@pytest.mark.parametrize(
    "route",
    [{"primary": "a", "validate": {"review": "big"}}, OUTSIDE, {"consult": {"models": ["a", "b"], "arbiter": "big"}}],
)
def test_ceilings_cover_the_prompts_that_the_fleet_writes(route, text):
    fleet = planner(dict.fromkeys(["a", "b", "big"], METERED["big"]), route | {"boundary": "cloud"})
    options = {"documents": [document(text, "doc", "internal")]}
    case = Case(route, options, messages=[{"role": "user", "content": text}])
    opinions = [answer(f"{name} [doc §1] " + '"x" ' * 97, name) for name in "ab"]
    for node in decide(fleet, text, fleet=options).plan.nodes.values():
        if node.model:
            inputs = [case.conclude("aggregate", *opinions)[1]] if node.step == "arbitrate" else opinions
            body = case.request(node.step, node.model, inputs, release=node.release)
            assert covers(node, fleet.settings.models[node.model], measure("chat", Content(body)))


def test_a_small_budget_drops_nodes_last_first():
    fleet = planner(MODELS, ROUTE)
    decision = decide(fleet, headroom=parse_money("0.025"))
    assert models_of(decision) == ["big", "big"]
    assert decision.dropped == ("fallback to roomy", "fallback to spare", "retry of big")
    assert decision.dropped_for == "over_budget"
    refused = decide(fleet, headroom=parse_money("0.009"))
    assert (refused.refusal.code, refused.may_wait) == ("budget_exceeded", False)


def test_a_spent_budget_leaves_a_free_fallback():
    decision = decide(planner(MODELS, {"primary": "big", "fallbacks": ["own"]}), headroom=0)
    assert (set(models_of(decision)), codes(decision)) == ({"own"}, {"big": "over_budget"})


def test_an_overdrawn_budget_still_admits_a_free_plan():
    assert decide(planner({"own": local()}, {"primary": "own"}), headroom=-5).plan


def test_checks_are_never_dropped():
    fleet = planner(MODELS, {"primary": "big", "validate": {"review": "spare"}})
    assert models_of(decide(fleet, fleet={"max_cost": "0.03"})) == ["big", "spare"]
    assert decide(fleet, fleet={"max_cost": "0.029"}).refusal.code == "budget_exceeded"


def test_an_invalid_answer_is_retried_and_never_streamed():
    plan = decide(planner(MODELS, {"primary": "big", "retries": 1, "validate": {"review": "spare"}})).plan
    assert not progress(plan, {}).due[0].live
    assert run(plan, "ok", "ok")[1].due[0].inputs == ("try1.validate",)
    ran, end = run(plan, "ok", "invalid", "ok", "ok", "transient", "ok")
    assert ran == ["big", "validate", "big", "validate", "spare", "spare"]
    assert (end.answer, end.fallback) == ("try2.review1.retry", False)
    assert run(plan, "ok", "ok", "timeout")[1].answer is None


def test_no_answer_is_served_without_its_reviewer():
    fleet = planner(MODELS, {"primary": "own", "validate": {"review": "big"}})
    assert decide(fleet, fleet={"classification": "confidential"}).refusal.code == "no_eligible_provider"


def test_a_jobs_reviewer_does_not_also_answer():
    fleet = planner(MODELS, {"primary": "big", "fallbacks": ["spare"]})
    assert codes(decide(fleet, fleet={"validate": {"review": "spare"}})) == {"spare": "reviews_itself"}


class TestWays:
    @pytest.mark.parametrize("fault", ["transient", "timeout", "rejected", "overflow"])
    def test_any_fault_of_a_secondary_goes_to_the_primary(self, fault):
        plan = decide(planner(MODELS, VETTED), way=Way(("a",))).plan
        assert progress(plan, {}).due[0].live
        ran, end = run(plan, fault, "ok")
        assert (ran, end.fallback) == (["a", "big"], False)

    def test_an_unsure_secondary_hands_over(self):
        plan = decide(planner(MODELS, VETTED), way=Way(("a",), 0.9)).plan
        assert run(plan, "ok", "uncertain", "ok")[0] == ["a", "confidence", "big"]

    def test_two_run_side_by_side_and_must_agree(self):
        plan = decide(planner(MODELS, VETTED), way=Way(("a", "b"))).plan
        assert [(due.node.model, due.live) for due in progress(plan, {}).due] == [("a", False), ("b", False)]
        both = {"secondary1": Outcome("ok"), "secondary2": Outcome("timeout")}
        assert progress(plan, both).due[0].inputs == ("secondary1", "secondary2")
        assert run(plan, "ok", "ok", "ok")[1].answer == "agree"
        assert run(plan, "ok", "ok", "uncertain", "ok")[0][-1] == "big"

    def test_a_way_is_void_without_its_secondary_or_its_primary(self):
        down = planner(MODELS, VETTED, offers={"a": []})
        assert decide(down, way=Way(("a",))).rule == "primary"
        confidential = decide(planner(MODELS, VETTED), way=Way(("a",)), fleet={"classification": "confidential"})
        assert confidential.plan is None


class TestConsultation:
    def test_branches_add_up_and_a_failed_arbiter_leaves_the_alternatives(self):
        route = {"retries": 0, "consult": {"models": ["big", "spare"], "arbiter": "roomy"}}
        plan = decide(planner(MODELS, route)).plan
        assert plan.dearest == parse_money("0.07")
        _, end = run(plan, "timeout", "ok", "uncertain", "timeout")
        assert (end.due[0].node.id, end.due[0].inputs) == ("unresolved", ("consult",))

    def test_only_a_released_part_passes_the_boundary(self):
        plan = decide(planner(MODELS, OUTSIDE), fleet={"classification": "confidential"}).plan
        assert {node.release for node in plan.nodes.values() if node.cloud} == {"anonymous"}

    @pytest.mark.parametrize(
        "terms",
        [
            {"fleet": {"classification": "restricted"}, "host": "a"},
            {"fleet": {"boundary": "fleet"}},
            {"key": {"boundary": "fleet"}},
        ],
    )
    def test_no_release_overrides_a_caller_or_its_key(self, terms):
        assert codes(decide(planner(MODELS, OUTSIDE), **terms)) == {"big": "outside_boundary"}


class TestOutages:
    def test_a_fallback_leads_while_the_primary_is_down(self):
        decision = decide(planner(MODELS, ROUTE, health={"big": Health(exclusion="breaker_open")}))
        assert (models_of(decision)[0], decision.primary, codes(decision)) == ("spare", "big", {"big": "breaker_open"})
        assert run(decision.plan, "ok")[1].fallback

    def test_a_fallback_that_is_down_stays_in_the_plan(self):
        fleet = planner(MODELS, ROUTE, offers={"spare": []})
        (spare,) = (node for node in decide(fleet).plan.nodes.values() if node.model == "spare")
        assert not fleet.available(spare, NOW)

    def test_evidence_expires_under_a_planner_that_is_kept(self):
        fleet = planner(MODELS, {"primary": "big"})
        assert decide(fleet).plan
        later = decide(fleet, now=NOW + 5)
        assert (later.may_wait, codes(later)) == (True, {"big": "evidence_stale"})

    def test_a_model_that_is_qualifying_is_waited_for(self):
        offers = {"big": [offer(slots=0, exclusion="qualification_pending")]}
        assert decide(planner(MODELS, ROUTE, offers=offers)).rule == "primary"

    @pytest.mark.parametrize("route", [{"primary": "a", "fallbacks": ["b"]}, {"consult": {"models": ["a", "b"]}}])
    def test_so_is_one_whose_host_has_yet_to_say_what_it_can_do(self, route):
        offers = {"a": [offer(exclusion="qualification_pending")], "b": [offer(tools=True)]}
        decision = decide(planner(MODELS, route, offers=offers), fleet={"tools": True})
        assert (decision.plan, decision.may_wait) == (None, True)


class TestPinnedJobs:
    def test_vetting_stays_off_the_cloud_until_it_is_allowed(self):
        route = {"primary": "own", "secondaries": ["big"]}
        assert codes(decide(planner(MODELS, route), pin="big", purpose="replay")) == {"big": "cloud_not_approved"}
        allowed = planner(MODELS, route | {"cloud_fallback": "allow"})
        assert models_of(decide(allowed, pin="big", purpose="replay")) == ["big"]

    def test_a_replay_is_validated_and_a_judge_is_not(self):
        fleet = planner(MODELS, {"primary": "big", "secondaries": ["own"], "validate": {"pattern": "x"}})
        assert "try1.validate" in decide(fleet, pin="own", purpose="replay").plan.nodes
        assert "try1.validate" not in decide(fleet, pin="big", purpose="judge").plan.nodes

    def test_a_degraded_model_runs_only_its_qualification(self):
        fleet = planner(MODELS, {"primary": "own"}, offers={"own": [offer(exclusion="degraded")]})
        assert codes(decide(fleet)) == {"own": "degraded"}
        assert decide(fleet, route="", pin="own", purpose="qualification", host="a").plan.nodes["try1"].hosts == ("a",)
