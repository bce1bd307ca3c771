import pytest

from modelfleet.domain.errors import FleetError
from modelfleet.domain.evidence import Health
from tests.support.planning import cloud, codes, decide, local, models_of, offer, planner

IMAGE = [{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}]
CODER = {"roles": ["coding"]}

# A requirement, a model that meets it, and one that does not, with its code.
CASES = [
    ({"boundary": "fleet"}, local(), cloud(), "outside_boundary"),
    ({"training": False}, cloud(trains=False), cloud(trains=True), "trains_on_content"),
    ({"training": False}, local(), cloud(), "training_unknown"),
    ({"max_retention_days": 0}, local(), cloud(retention_days=30), "retention_too_long"),
    ({"max_retention_days": 30}, cloud(retention_days=30), cloud(), "retention_unknown"),
    ({"role": "coding"}, cloud(**CODER), cloud(roles=["voice"]), "role_not_activated"),
    (
        {"role": "coding"},
        local(**CODER, quality={"coding": 0.5}),
        local(**CODER, quality={"fast": 1}),
        "qualification_missing",
    ),
    (
        {"role": "coding", "min_quality": 0.8},
        cloud(**CODER, quality={"coding": 0.8}),
        cloud(**CODER),
        "quality_unknown",
    ),
    (
        {"role": "coding", "min_quality": 0.8},
        cloud(**CODER, quality={"coding": 0.9}),
        cloud(**CODER, quality={"coding": 0.7}),
        "quality_too_low",
    ),
    ({"modalities": ["image"]}, cloud(modalities=["text", "image"]), cloud(), "modality_unsupported"),
    ({"languages": ["pt-BR"]}, cloud(languages=["en", "PT"]), cloud(languages=["en"]), "language_unsupported"),
    ({"tools": True}, cloud(tools=True), cloud(), "tools_unsupported"),
    (
        {"output_format": "json_schema"},
        cloud(formats=["json_schema"]),
        cloud(formats=["json_object"]),
        "format_unsupported",
    ),
    ({"min_context": 9000}, cloud(context=9000), cloud(context=8000), "context_too_small"),
    ({"min_context": 9000}, cloud(context=9000), cloud(), "context_unknown"),
    ({"max_cost": "0.01"}, cloud("0.01"), cloud("0.02"), "over_max_cost"),
    ({"max_expected_cost": "0.015"}, cloud("0.01"), cloud("0.02"), "over_max_expected_cost"),
    ({"max_energy": 5}, cloud(), local(), "energy_unknown"),
    ({"max_pressure": 0.5}, cloud(), local(), "pressure_unknown"),
]


@pytest.mark.parametrize("source", ["route", "key", "fleet"])
@pytest.mark.parametrize(("required", "fit", "unfit", "code"), CASES)
def test_a_requirement_holds_from_any_source(source, required, fit, unfit, code):
    if source == "route" and "boundary" in required:
        with pytest.raises(FleetError, match="is a cloud model"):
            planner({"unfit": unfit}, {"primary": "unfit"} | required)
        return
    route = {"primary": "unfit", "fallbacks": ["fit"]} | (required if source == "route" else {})
    decision = decide(planner({"fit": fit, "unfit": unfit}, route), **({} if source == "route" else {source: required}))
    assert (set(models_of(decision)), codes(decision)) == ({"fit"}, {"unfit": code})


def test_a_job_cannot_loosen_its_route_or_its_key():
    fleet = planner({"m": cloud()}, {"primary": "m", "max_cost": "0.02", "training": False, "min_context": 9})
    loose = {"max_cost": "9", "training": True, "min_context": 1, "max_latency": 99, "boundary": "cloud"}
    decision = decide(fleet, fleet=loose, key={"max_latency": 2, "boundary": "fleet"})
    needs = decision.needs
    assert (needs.max_cost, needs.training, needs.min_context, needs.max_latency) == (2 * 10**10, False, 9, 2)
    assert decision.boundary == "fleet"


def test_the_default_policy_needs_no_measure():
    fleet = planner({"m": local(roles=["fast"], quality={"fast": 0.5})}, {"role": "fast"})
    assert decide(fleet).plan


def test_what_a_request_holds_excludes_only_a_model_known_to_lack_it():
    fleet = planner({"blind": cloud(modalities=["text"]), "m": cloud()}, {"primary": "blind", "fallbacks": ["m"]})
    decision = decide(fleet, IMAGE)
    assert (set(models_of(decision)), codes(decision)) == ({"m"}, {"blind": "modality_unsupported"})


def test_latency_counts_the_queue_and_every_try():
    def decided(health, limit):
        return decide(planner({"m": local()}, {"primary": "m"}, health={"m": health}), fleet={"max_latency": limit})

    timed = Health(seconds=1, queue_wait=2)
    assert models_of(decided(timed, 7)) == ["m", "m"]
    assert codes(decided(timed, 2)) == {"m": "over_max_latency"}
    assert codes(decided(Health(), 99)) == {"m": "latency_unknown"}


def test_a_deadline_passes_over_a_model_that_would_miss_it():
    health = {"slow": Health(seconds=9, queue_wait=0), "quick": Health(seconds=1, queue_wait=0)}
    fleet = planner({"slow": local(), "quick": local()}, {"primary": "slow", "fallbacks": ["quick"]}, health=health)
    assert codes(decide(fleet, fleet={"deadline": 5})) == {"slow": "misses_deadline"}
    assert decide(fleet, fleet={"deadline": 10}).rule == "primary"
    assert decide(fleet, fleet={"deadline": 0.5}).rule == "primary"


@pytest.mark.parametrize("limit", [{"max_energy": 9}, {"max_pressure": 0.5}])
def test_a_limit_names_the_hosts_that_keep_it(limit):
    hosts = [offer("cool", energy=1, pressure=0.1), offer("hot", energy=50, pressure=0.9), offer("unmeasured")]
    plan = decide(planner({"m": local()}, {"primary": "m"}, offers={"m": hosts}), fleet=limit).plan
    assert {node.hosts for node in plan.nodes.values()} == {("cool",)}


def test_a_device_job_needs_its_own_host_attested():
    fleet = planner({"m": local()}, {"primary": "m"}, offers={"m": [offer("a"), offer("b", attested=False)]})
    restricted = {"classification": "restricted"}
    assert decide(fleet, fleet=restricted, host="a").plan.nodes["try1"].hosts == ("a",)
    assert codes(decide(fleet, fleet=restricted, host="b")) == {"m": "attestation_missing"}
    assert codes(decide(fleet, fleet=restricted, host="c")) == {"m": "evidence_unknown"}


@pytest.mark.parametrize("offers", [[], [offer(attested=False)], [offer(exclusion="remotely_reachable")]])
def test_a_device_job_gets_no_fallback_that_is_unproven(offers):
    fleet = planner(
        {"m": local(), "spare": local()}, {"primary": "m", "fallbacks": ["spare"]}, offers={"spare": offers}
    )
    assert set(models_of(decide(fleet, fleet={"classification": "restricted"}, host="a"))) == {"m"}


def test_a_failed_qualification_overrides_the_record():
    offers = {"m": [offer(unqualified={"coding": "qualification_stale"})]}
    fleet = planner({"m": local(**CODER, quality={"coding": 1})}, {"role": "coding"}, offers=offers)
    assert codes(decide(fleet)) == {"m": "qualification_stale"}
