import asyncio
import contextlib
import json
from typing import get_args

import pytest

from modelfleet import FleetError
from modelfleet.client.batches.inputs import Input
from modelfleet.config.base import Role
from modelfleet.config.models import ModelSettings
from modelfleet.config.records import QualificationPolicy as Policy
from modelfleet.domain.evidence import RuntimeFacts
from modelfleet.domain.money import Usage
from modelfleet.domain.plans import AttemptError, Proposal
from modelfleet.registry import general
from modelfleet.registry.admission import binding_of
from modelfleet.registry.grading import chat, is_right
from modelfleet.registry.qualification import interval
from modelfleet.registry.qualifier import Qualifier
from modelfleet.registry.suites import suite
from modelfleet.tasks.examples import read_examples


def runtime(beyond, limit=2000, count=lambda words: words + 30):
    """`beyond` is what it does past its limit: truncate, or fail with that trigger."""

    async def call(kind, body):
        tokens = count(len(body["messages"][0]["content"].split()))
        if tokens > limit and beyond != "truncate":
            raise AttemptError(beyond, "provider_error", "", billable=False)
        return Proposal({}, Usage(min(tokens, limit)))

    return call


async def measure(call, size):
    kind, span = await general.first_answers(call, ["chat"], 4)
    return await general.extend(call, kind, span, size)


@pytest.mark.parametrize(("beyond", "refuses"), [("truncate", False), ("transient", False), ("overflow", True)])
async def test_the_stable_context_is_found_below_the_real_limit(beyond, refuses):
    span = await measure(runtime(beyond), 4000)
    assert 1700 < span.stable <= 2000
    assert span.refuses == refuses
    assert refuses or span.ceiling == span.stable


@pytest.mark.parametrize("count", [lambda words: 10, lambda words: int(words * 0.7)])
async def test_odd_token_counts_are_not_taken_for_truncation(count):
    span = await measure(runtime("truncate", 10**6, count), 4000)
    assert span.fails_at is None and span.stable > 2500


async def test_an_outage_is_not_taken_for_a_limit():
    kind, span = await general.first_answers(runtime("transient"), ["chat"], 1)
    with pytest.raises(AttemptError):
        await general.extend(runtime("transient", limit=0), kind, span, 1000)


async def test_an_attempt_does_not_outwait_its_timeout_for_a_silent_probe(store):
    class Silent:
        async def call(self, *_):
            await asyncio.Event().wait()

    model, policy = ModelSettings(adapter="openai", runtime="local", url="http://127.0.0.1:1", model="m"), Policy()
    qualifier = Qualifier(store, "a", "m", model, Silent)
    binding = binding_of(model, RuntimeFacts(), host="a", adapter="1", policy=policy)
    qualifier.start(binding, RuntimeFacts(), policy, contextlib.nullcontext)
    with pytest.raises(AttemptError) as raised:
        await qualifier.settled(0.01)
    assert (raised.value.trigger, qualifier.exclusion(binding, 0)) == ("timeout", "qualification_pending")
    qualifier.close()


def test_the_interval_is_wilsons():
    assert interval(81, 100, 0.95) == pytest.approx((0.7222, 0.8749), abs=1e-4)
    assert interval(0, 0, 0.95) == (0, 1)


def said(text):
    return {"choices": [{"message": {"content": text}}]}


def reply_with(example, expected):
    if example.kind == "rerank":
        return {"results": [{"index": n, "relevance_score": n == int(expected)} for n in range(4)]}
    if example.kind == "embedding":
        return {"data": [{"index": n, "embedding": [1, 5 * (n not in (0, int(expected) + 1))]} for n in range(5)]}
    if "tools" in example.body:
        call = json.loads(expected)
        function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
        return {"choices": [{"message": {"tool_calls": [{"function": function}]}}]}
    return said(f"I think it is **{expected.upper()}**.")


@pytest.mark.parametrize("role", get_args(Role))
def test_a_suite_passes_right_answers_and_no_constant_one(role):
    examples = suite(role)
    assert all(is_right(example, reply_with(example, example.expected)) for example in examples)
    for constant in {example.expected for example in examples}:
        assert sum(is_right(example, reply_with(example, constant)) for example in examples) < len(examples) / 2
    assert not any(is_right(example, said("positive or negative, red or blue")) for example in examples)


@pytest.mark.parametrize(
    ("expected", "reply", "right"),
    [
        ("Cat", " cat.", True),
        ("1000", "1,000", True),
        ('{"a": 1, "b": 2}', '{"b":2,"a":1}', True),
        ("cat", "not a cat", False),
    ],
)
def test_own_examples_are_graded_by_value(expected, reply, right):
    assert is_right(chat("?", expected), said(reply)) == right


def read(tmp_path, text, name="set.jsonl", role=None):
    (tmp_path / name).write_text(text)
    return read_examples(Input(tmp_path / name, route="-"), role, None)


def test_a_table_and_json_lines_give_the_same_examples(tmp_path):
    (tmp_path / "a.png").write_bytes(b"png")
    lines = read(tmp_path, '{"prompt": "How many?", "image": "a.png", "expected": 0}\n')
    assert lines == read(tmp_path, "Counts\n\nPrompt;Image;Label\nHow many?;a.png;0\n;;\n", "set.csv")
    assert lines[0].body["messages"][0]["content"][1]["image_url"]["url"] == "data:image/png;base64,cG5n"


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("", "holds no examples"),
        ('{"prompt": "a"}', "named `expected`"),
        ('{"prompt": "a", "expected": " "}', "Example 1: its `expected` is empty"),
        ('{"prompt": "a", "expected": "b"}\n{oops', "Line 2"),
        ('{"prompt": "a", "expected": "b", "image": "gone.png"}', "gone.png: No such file"),
    ],
)
def test_a_bad_set_is_refused_with_its_cause(tmp_path, text, fault):
    with pytest.raises(FleetError, match=fault):
        read(tmp_path, text)
