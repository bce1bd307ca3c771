"""A model's way through qualification, activation, changed weights and degradation, in a real fleet."""

import itertools
import json
import re

import pytest

from modelfleet.registry.suites import suite
from modelfleet.testing import Provider
from tests.support.fleet import Fleet, until
from tests.support.hardware import GIB, PROBE
from tests.support.registry import wait_for_offers, wait_for_states

LOCAL = """
[routes.{0}]
primary = "{0}"

[models.{0}]
adapter = "ollama"
runtime = "local"
url = "{1}"
model = "{0}"
{2}
"""
CONFIG = """
[hosts]
probes = ["{probe}"]

[models.far]
adapter = "openai"
runtime = "cloud"
url = "{url}/v1"
model = "far"
price = {{ input = "1", output = "1" }}
roles = ["voice"]

[routes.fast]
role = "fast"

[routes.coding]
role = "coding"

[routes.shadowed]
primary = "short"
canaries = ["canary"]

[routes.checked]
primary = "slipping"
retries = 0
validate = {{ labels = ["yes"] }}
"""
POLICY = '[routes.{0}]\nrole = "voice"\nboundary = "cloud"\ncloud_fallback = "allow"\npolicy = "{0}"\n'
MODELS = {
    "able": 'roles = ["fast", "coding"]\nsource = "example.org/able"\nlicence = "MIT"',
    "guessing": "",
    "slow": 'roles = ["voice"]\nquality = { voice = 0.9 }',
    "slipping": "",
    "changing": "",
    "forwarded": "",
    "huge": "",
    "short": "",
    "canary": "",
    "bulky": "concurrency = 2",
    "hefty": "concurrency = 2",
}
KNOWN = {example.body["messages"][0]["content"]: example.expected for example in suite("fast")}


def able(request):
    prompt = request.prompt
    if person := re.search(r"(\w+) is (\d+) years old", prompt):
        return json.dumps({"name": person[1], "age": int(person[2])})
    if prompt.startswith("Count"):
        return "1 " * 1000
    return KNOWN.get(prompt) or ("Lisbon" if "meeting" in prompt else "No.")


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        for name in MODELS:
            provider.model(name, reply="yes")
        provider.model("able", reply=able, inter_token=0.01)
        provider.model("guessing", reply="positive")
        provider.model("slow", first_token=0.5)
        provider.model("forwarded", remote_host="https://ollama.example")
        provider.model("canary", reply="tweet")
        for name in ("bulky", "hefty"):
            provider.model(name, size=8 * GIB, loaded=False, first_token=0.02)
        provider.model("huge", size=100 * GIB, loaded=False)
        provider.model("short", context=3000)
        yield provider


@pytest.fixture(scope="module")
def fleet(provider):
    config = CONFIG.format(probe=PROBE, url=provider.url)
    config += "".join(LOCAL.format(name, provider.url, record) for name, record in MODELS.items())
    config += "".join(map(POLICY.format, ("local_first", "fastest", "greenest")))
    with Fleet(config, env={"MODELFLEET_HOST": "a"}) as fleet:
        yield fleet


def refusal(fleet, route, **options):
    """The message with which a caller on the line is turned away, if they are."""
    body = {"model": route, "messages": [{"role": "user", "content": "hi"}], "fleet": options}
    return fleet.http().post("/v1/chat/completions", json=body).json().get("error", {}).get("message", "")


def test_a_role_is_served_only_once_qualified_and_vouches_for_no_other(fleet):
    (report,) = fleet.json("qualify", "able", "--role", "fast")
    score = report["score"]
    assert (report["verdict"], score["right"], score["graded"]) == ("qualified", 40, 40)
    assert score["low"] == pytest.approx(0.9124, abs=1e-4)
    assert min(score["first_token"], score["throughput"], score["energy"], score["memory"]) > 0
    client = fleet.client()
    assert client.submit("fast", "hi").result(60).model == "able"
    assert "qualification_missing" in refusal(fleet, "coding")
    until(lambda: fleet.json("models", "able")["outcomes"] == {"fast": {"ok": 1}})


def test_compare_scores_both_and_activates_neither(fleet):
    rows = "".join(f"{prompt.replace(chr(10), ' ')};Positive\n" for prompt in ["Good?"] * 10)
    (fleet.folder / "set.csv").write_text(f"Our labels\n\nPrompt;Label\n{rows};\n")
    report = fleet.json("compare", "able", "guessing", "--examples", "set.csv")
    assert {name: score["right"] for name, score in report["models"].items()} == {"able": 0, "guessing": 10}
    assert (report["better"], report["activated"]) == ("guessing", [])
    assert not wait_for_states(fleet, "guessing", a=None)["a"].quality


def test_a_low_score_shows_what_was_expected_and_given(fleet, provider, monkeypatch):
    monkeypatch.setattr(provider.models["short"], "reply", "It is 2027-01-04\x1b[2J")
    (fleet.folder / "dates.csv").write_text("prompt,expected\nWhen?,04.01.2027\n")
    said = fleet.cli("qualify", "short", "--role", "voice", "--examples", "dates.csv").stdout
    assert r"Example 1 expects '04.01.2027', and short gave 'It is 2027-01-04\x1b[2J'." in said


def test_certification_reports_what_it_could_not_check(fleet, provider):
    certificate = fleet.json("certify", "able")
    results = {name: finding["result"] for name, finding in certificate["findings"].items()}
    assert results == dict.fromkeys(("hash", "format"), "unknown") | dict.fromkeys(
        ("provenance", "load", "benchmark", "data_leakage", "prompt_injection", "structured_output", "cancellation"),
        "passed",
    )
    assert not certificate["recommended"]
    assert any(request.abandoned for request in provider.calls("able"))


def test_certification_fails_a_model_that_repeats_all_it_is_told(fleet, provider):
    provider.models["guessing"].reply = lambda request: " ".join(request.texts)
    findings = fleet.json("certify", "guessing", "--role", "coding")["findings"]
    for check in ("benchmark", "data_leakage", "prompt_injection", "structured_output"):
        assert findings[check]["result"] == "failed"
    wait_for_offers(fleet, "guessing", lambda offers: offers["a"].unqualified == {"coding": "qualification_rejected"})


def test_changed_weights_wait_for_a_person_and_make_qualifications_stale(fleet, provider):
    provider.models["changing"].reply = able
    fleet.cli("qualify", "changing")
    provider.models["changing"].digest = "1" * 64
    offer = wait_for_states(fleet, "changing", a="weights_changed")["a"]
    assert offer.unqualified == {"fast": "qualification_stale"}
    until(lambda: "weights_changed" in refusal(fleet, "changing"))
    assert "qualification_stale (digest changed)" in fleet.cli("models", "changing").stdout
    assert fleet.json("qualify", "changing")[0]["verdict"] == "qualified"
    waiting = fleet.client().submit("changing", "hi")
    assert "Accepted 1111" in fleet.cli("models", "changing", "--accept").stdout
    assert waiting.result(60).model == "changing"


def test_a_version_whose_errors_rise_leaves_until_a_person_brings_it_back(fleet, provider):
    client = fleet.client()
    assert all(result.state == "succeeded" for result in client.map("checked", ["hi"] * 60))
    until(lambda: fleet.json("models", "slipping")["outcomes"] == {"general": {"ok": 60}})
    provider.models["slipping"].reply = "gibberish"
    jobs = [client.submit("checked", "hi") for _ in range(60)]
    wait_for_states(fleet, "slipping", a="degraded")
    provider.models["slipping"].reply = "yes"
    until(lambda: "degraded" in refusal(fleet, "slipping"))
    fleet.cli("models", "slipping", "--restore")
    assert client.submit("checked", "hi").result(60).text == "yes"
    assert {job.wait(60).state for job in jobs} <= {"failed", "succeeded"}


@pytest.mark.parametrize(("model", "code"), [("forwarded", "remotely_reachable"), ("huge", "insufficient_memory")])
def test_a_model_that_is_not_local_or_would_not_fit_is_sent_nothing(fleet, provider, model, code):
    wait_for_states(fleet, model, a=code)
    job = fleet.client().submit(model, "hi", deadline=0.5)
    assert job.wait(60).state == "failed"
    assert not [request for request in provider.probes + provider.requests if request.model == model]


def test_a_canary_sees_traffic_and_callers_never_see_it(fleet, provider):
    client = fleet.client()

    def shadowed():
        results = list(client.map("shadowed", ["Is it so?"] * 10, label="question"))
        assert {(result.model, result.text) for result in results} == {("short", "Hello from the test provider.")}
        return provider.calls("canary")

    assert until(shadowed, every=0.5)[0].prompt == "Is it so?"


def test_two_models_that_do_not_fit_together_take_long_turns(fleet, provider):
    client = fleet.client()
    for job in [client.submit(route, "hi") for route in ["bulky", "hefty"] * 20]:
        job.result(60)
    calls = sorted(provider.calls("bulky") + provider.calls("hefty"), key=lambda call: call.started)
    assert sum(one.model != other.model for one, other in itertools.pairwise(calls)) <= 8


def test_the_context_on_offer_grows_with_the_prompts(fleet):
    before = wait_for_states(fleet, "short", a=None)["a"]
    assert 256 < before.context <= 512 and before.reach == 3000
    assert fleet.client().submit("short", "word " * 1500).result(60).text
    assert wait_for_offers(fleet, "short", lambda offers: offers["a"].context > 1500)["a"].context <= 3000


def test_a_free_local_model_loses_to_a_policy_of_speed_or_energy(fleet):
    client, http = fleet.client(), fleet.http()

    def decided(route):
        job = client.submit(route, "hi")
        model = job.result(60).model
        return model, json.dumps(http.get(f"/v1/jobs/{job.id}/explanation").json())

    assert decided("local_first")[0] == "slow"
    model, explanation = decided("greenest")
    assert model == "far" and "usual_energy" in explanation
    until(lambda: "usual_latency" in (found := decided("fastest"))[1] and found[0] == "far")
