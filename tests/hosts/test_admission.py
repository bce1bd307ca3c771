import asyncio
import os

import pytest
from msgspec import msgpack
from msgspec.structs import replace

from modelfleet.config.models import ModelSettings
from modelfleet.config.records import HostPolicy, ModelRecord, QualificationPolicy
from modelfleet.config.site import Site
from modelfleet.domain.evidence import Offer, RuntimeFacts
from modelfleet.probes.devices import Device
from modelfleet.probes.machine import Readings
from modelfleet.probes.runtime import Location
from modelfleet.registry import admission, catalogue, grading, placement, suites
from modelfleet.registry.evidence import HostEvidence, ModelEvidence, sign, verify
from modelfleet.registry.live import has_risen
from modelfleet.registry.qualification import Qualification, Score, verdict_on
from modelfleet.registry.turns import Turns
from modelfleet.store.registry import Marks
from modelfleet.store.secrets import Secrets

MODEL = {"adapter": "ollama", "runtime": "local", "url": "http://127.0.0.1:1", "model": "m"}
FACTS = RuntimeFacts(runtime="0.24", digest="a" * 64, template="t", quantisation="Q8_0", context=4096)
SYSTEM = Device("system", memory=100, memory_free=50, temperature=50, temperature_limit=100)


def binding(model=(), facts=(), **given):
    given = {"host": "a", "adapter": "1", "policy": QualificationPolicy()} | given
    return admission.binding_of(ModelSettings(**MODEL | dict(model)), replace(FACTS, **dict(facts)), **given)


def qualified(role):
    bound = suites.current_binding(role, "", binding())
    return Qualification("m", role, bound, "qualified", expires=50, score=Score(38, 40, 0, 0.8, 1))


def offer_with(qualification, current, now=0):
    return admission.with_roles(Offer("a", 1, 100), [qualification], current, now)


def test_a_qualification_speaks_for_its_own_role_until_it_expires():
    offer = offer_with(qualified("coding"), binding())
    assert (offer.quality, offer.unqualified, offer.expires) == ({"coding": 0.95}, {}, 50)
    assert offer_with(qualified("coding"), binding(), now=50).unqualified == {"coding": "qualification_stale"}


CHANGES = {
    "digest": {"facts": {"digest": "b" * 64}},
    "quantisation": {"facts": {"quantisation": "Q4_0"}},
    "template": {"facts": {"template": "u"}},
    "runtime": {"facts": {"runtime": "0.25"}},
    "context": {"model": {"context": 2048}},
    "concurrency": {"model": {"concurrency": 8}},
    "host": {"host": "b"},
    "adapter": {"adapter": "2"},
    "policy": {"policy": QualificationPolicy(pass_mark=0.7)},
    "suite": {},
    "validator": {},
}


@pytest.mark.parametrize("field", binding().__struct_fields__)
def test_each_bound_field_changed_alone_makes_a_qualification_stale(field, monkeypatch):
    qualification = qualified("fast")
    if field == "suite":
        monkeypatch.setattr(suites, "suite_name", lambda role: "edited")
    if field == "validator":
        monkeypatch.setattr(suites, "VALIDATOR", f"{grading.VALIDATOR}+")
    current = binding(**CHANGES[field])
    assert qualification.binding.changes(suites.current_binding("fast", "", current)) == [field]
    offer = offer_with(qualification, current)
    assert (offer.quality, offer.unqualified) == ({}, {"fast": "qualification_stale"})


@pytest.mark.parametrize(
    ("right", "graded", "failed", "verdict"),
    [(31, 40, 0, "qualified"), (30, 40, 0, "inconclusive"), (17, 40, 0, "rejected"), (20, 20, 20, "inconclusive")],
)
def test_a_verdict_needs_the_whole_interval(right, graded, failed, verdict):
    assert verdict_on(Score(right, graded, failed, 0, 1), QualificationPolicy()) == verdict


def test_records_that_the_runtime_does_not_bear_out_exclude():
    def held(facts=FACTS, **record):
        return admission.held_back("m", ModelSettings(**MODEL, **record), facts, Marks())

    assert held(digest="sha256:" + "A" * 12) is None
    assert held(digest="b" * 12) == "weights_changed"
    assert held(RuntimeFacts(), digest="a" * 12) == "evidence_unknown"
    model = ModelSettings(**MODEL, quantisation="q4_0")
    assert admission.unfit_runtime(model, FACTS, Location("loopback")) == "evidence_inconsistent"
    assert admission.unfit_runtime(model, FACTS, Location("public")) == "remotely_reachable"


def test_only_an_enrolled_key_attests(tmp_path):
    ours, theirs = (Site(tmp_path / "fleet.toml", tmp_path / name, None) for name in ("ours", "theirs"))
    for site, host in ((ours, "a"), (ours, "b"), (theirs, "a")):
        Secrets.ensure(site, host)
    offer = Offer("a", 1, 10, attested=True)
    evidence = HostEvidence("a", "local", 10, {"m": ModelEvidence(offer, binding())})

    def judged(published, now=0):
        found = catalogue.checked(offer, *verify(published, Secrets.load(ours, "route")), now)
        return found.attested, found.exclusion

    signed = sign(evidence, Secrets.load(ours, "host", "a"))
    assert judged(signed) == (True, None)
    assert judged(signed, now=10) == (False, "evidence_stale")
    assert judged(sign(evidence, Secrets.load(theirs, "host", "a"))) == (False, None)  # a self-made key
    assert judged(sign(evidence, Secrets.load(ours, "host", "b"))) == (False, None)  # another host's
    body, enrolment, signature = msgpack.decode(signed)
    assert judged(msgpack.encode([body])) == (False, None)
    assert judged(msgpack.encode([body, enrolment, os.urandom(32)])) == (
        False,
        "evidence_inconsistent",
    )  # a fingerprint
    assert judged(msgpack.encode([body + b" ", enrolment, signature])) == (False, "evidence_inconsistent")


@pytest.mark.parametrize(
    ("code", "over", "near", "clear"),
    [
        ("memory_pressure", {"memory_free": 2}, {"memory_free": 6}, {"memory_free": 9}),
        ("thermal_pressure", {"temperature": 98}, {"temperature": 94}, {"temperature": 91}),
        ("battery_low", {"battery": 0.05}, {"battery": 0.12}, {"battery": 0.05, "unplugged": False}),
    ],
)
def test_a_host_pauses_and_resumes_without_flapping(code, over, near, clear):
    def strain(reading, before):
        return placement.strain(HostPolicy(), replace(SYSTEM, **{"unplugged": True} | reading), [], before)

    assert [strain(near, None), strain(over, None), strain(near, code), strain(clear, code)] == [None, code, code, None]


def test_each_runtime_answers_to_its_own_gpu():
    cool = Device("cuda:0", "cuda", memory=80, memory_free=1, temperature=45, temperature_limit=90)
    readings = Readings(1, (SYSTEM, cool, replace(cool, name="cuda:1", memory_free=70, throttled=True)))

    def seen(**record):
        record = ModelRecord(**record)
        gpus = placement.gpus_of(record, readings, "cuda")
        return placement.strain(HostPolicy(), SYSTEM, gpus, None), placement.room(record, RuntimeFacts(), SYSTEM, gpus)

    assert seen(gpus=[0], accelerator="cuda") == (None, 1)
    assert seen(gpus=[1], accelerator="cuda") == ("thermal_pressure", 70)
    assert seen(gpus=[0]) == (None, 51)  # it may spill into RAM
    assert placement.lacks_hardware(ModelRecord(gpus=[2]), readings, "cuda")
    assert placement.lacks_hardware(ModelRecord(accelerator="rocm"), readings, "cuda")
    assert placement.pressure(Device("system"), []) is None


async def order_of(turns, patience, rounds=8):
    """Two models with a backlog each, on two slots each."""
    order = []

    async def slot(model):
        for _ in range(rounds):
            await turns.enter(model, patience)
            order.append(model)
            await asyncio.sleep(0.01)
            turns.leave(model)

    await asyncio.gather(*map(slot, "aabb"))
    return "".join(order)


async def test_one_model_is_kept_busy_where_two_do_not_fit():
    turns = Turns()
    turns.room, turns.needs = 10, {"a": 6, "b": 6}
    assert await order_of(turns, 60) == "a" * 16 + "b" * 16
    turns.room = 12
    assert (await order_of(turns, 60)).startswith("aabb")


async def test_a_model_that_has_waited_long_enough_gets_its_turn():
    turns = Turns()
    turns.room, turns.needs = 10, {"a": 6, "b": 6}
    assert "ba" in await order_of(turns, 0.02)


def test_only_a_clear_rise_in_errors_counts():
    assert has_risen(500, 5, 50, 25)
    assert not has_risen(500, 5, 50, 8)
    assert not has_risen(500, 250, 50, 32)  # it was always poor
    assert not has_risen(0, 0, 50, 50)  # nothing to rise from
