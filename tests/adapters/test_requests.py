"""What each adapter sends, forwards, reports and refuses."""

import copy
import json

import pytest

from modelfleet.adapters import adapter_for, check_adapters
from modelfleet.adapters import anthropic_format as anthropic
from modelfleet.config.settings import Settings
from modelfleet.domain.errors import FleetError
from tests.support.adapters import PRICE, QUESTION, settings

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}
AUDIO = {"type": "input_audio", "input_audio": {"data": "QUJD", "format": "wav"}}
CACHED = {"type": "text", "text": "Long.", "cache_control": {"type": "ephemeral"}}
CALLS = [
    {"id": name, "type": "function", "function": {"name": "weather", "arguments": f'{{"city":"{name}"}}'}}
    for name in ("a", "b")
]
CONVERSATION = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Where?"}, IMAGE]},
    {"role": "assistant", "content": None, "tool_calls": CALLS},
    {"role": "tool", "tool_call_id": "a", "content": "rain"},
    {"role": "tool", "tool_call_id": "b", "content": "sun"},
]
SCHEMA = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"type": "object"}}}


def encode(model, kind="chat", **fields):
    body = {"model": "route", "messages": QUESTION} | fields
    before = copy.deepcopy(body)
    encoded = adapter_for(model.adapter).encode(model, kind, body, max_output=7, stream=False)
    assert body == before
    return json.loads(encoded.body), encoded


def says(*parts):
    return [{"role": "user", "content": list(parts)}]


@pytest.mark.parametrize("adapter", ["openai", "anthropic", "ollama", "python"])
def test_a_local_model_gets_every_field_but_the_fleets(adapter):
    sent, _ = encode(settings(adapter), grammar="root", fleet={"class": "x"}, max_completion_tokens=99)
    assert (sent["model"], sent["grammar"]) == ("m", "root")
    assert not sent.keys() & {"fleet", "max_completion_tokens"}
    assert (sent.get("max_tokens") or sent["options"]["num_predict"]) == 7


@pytest.mark.parametrize("adapter", ["openai", "anthropic", "ollama"])
@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"store": True}, "store"),
        ({"service_tier": "priority"}, "service_tier"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"prediction": {"content": "x"}}, "prediction"),
        ({"tools": [WEATHER, {"type": "web_search"}]}, "tools.web_search"),
    ],
)
def test_a_cloud_model_gets_an_uncovered_field_only_if_it_is_listed(adapter, fields, name):
    with pytest.raises(FleetError, match=f"`{name}`.*forward_fields"):
        encode(settings(adapter, runtime="cloud"), **fields)
    sent, _ = encode(settings(adapter, runtime="cloud", forward_fields=[name]), **fields)
    assert sent[name.partition(".")[0]] == fields[name] if "." not in name else fields["tools"][1] in sent["tools"]


def test_openai_itself_is_told_the_tier_and_to_keep_nothing():
    model = settings("openai", "https://api.openai.com/v1", runtime="cloud")
    assert encode(model, store=False, n=None, max_tokens=99)[0] == {
        "model": "m",
        "messages": QUESTION,
        "max_completion_tokens": 7,
        "service_tier": "default",
        "store": False,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def test_options_fit_a_stricter_server():
    options = {"omit": ["store"], "stream": False, "cap": "max_completion_tokens", "fields": {"top_k": 3}}
    sent, encoded = encode(settings("openai", runtime="cloud", options=options))
    assert sent == {"model": "m", "messages": QUESTION, "top_k": 3, "max_completion_tokens": 7}
    assert not encoded.stream


def test_no_field_lifts_the_cap_or_allows_truncation():
    assert encode(settings("openai"), n_predict=-1)[0]["n_predict"] == 7
    sent, encoded = encode(settings("ollama"), options={"num_predict": -1}, truncate=True, shift=True)
    assert (sent["options"], sent["truncate"], sent["shift"]) == ({"num_predict": 7}, False, False)
    assert encoded.degraded == ("shift", "truncate")


@pytest.mark.parametrize(
    ("adapter", "url", "path"),
    [
        ("openai", "http://h", "/v1/chat/completions"),
        ("openai", "http://h/v1/", "/v1/chat/completions"),
        ("openai", "http://h/v1/chat/completions", "/v1/chat/completions"),
        (
            "openai",
            "http://h/openai/deployments/d?api-version=1",
            "/openai/deployments/d/chat/completions?api-version=1",
        ),
        ("anthropic", "http://h", "/v1/messages"),
        ("anthropic", "http://h/proxy/v1", "/proxy/v1/messages"),
        ("anthropic", "http://h/v1/messages", "/v1/messages"),
        ("ollama", "http://h/v1", "/api/chat"),
        ("ollama", "http://h/api", "/api/chat"),
    ],
)
def test_an_address_as_people_write_it(adapter, url, path):
    assert encode(settings(adapter, url))[1].path == path


def test_a_conversation_for_anthropic():
    fields = {"tools": [WEATHER], "tool_choice": "required", "parallel_tool_calls": False, "stop": "x", "user": "u"}
    sent, encoded = encode(
        settings("anthropic", runtime="cloud"), messages=CONVERSATION, response_format=SCHEMA, **fields
    )
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD"}}
    uses = [{"type": "tool_use", "id": name, "name": "weather", "input": {"city": name}} for name in "ab"]
    results = [
        {"type": "tool_result", "tool_use_id": name, "content": [{"type": "text", "text": text}]}
        for name, text in (("a", "rain"), ("b", "sun"))
    ]
    assert sent == {
        "model": "m",
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Where?"}, image]},
            {"role": "assistant", "content": uses},
            {"role": "user", "content": results},
        ],
        "tools": [{"name": "weather", "input_schema": {"type": "object"}}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
        "output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}},
        "stop_sequences": ["x"],
        "metadata": {"user_id": "u"},
        "max_tokens": 7,
        "stream": True,
    }
    assert encoded.degraded == ()
    back = [message for turn in sent["messages"] for message in anthropic.from_blocks(turn["role"], turn["content"])]
    assert back == CONVERSATION[1:]
    assert anthropic.from_tool(sent["tools"][0]) == WEATHER
    assert anthropic.from_tool_choice(sent["tool_choice"]) == {"tool_choice": "required", "parallel_tool_calls": False}


@pytest.mark.parametrize(
    ("options", "degraded"), [({}, ("seed", "temperature")), ({"version": "2023-06-01"}, ("seed",))]
)
def test_anthropic_reports_what_its_version_cannot_take(options, degraded):
    sent, encoded = encode(settings("anthropic", runtime="cloud", options=options), temperature=0, seed=0)
    assert encoded.degraded == degraded
    assert {"seed", "temperature"} - sent.keys() == set(degraded)


def test_values_that_change_nothing_are_not_degraded():
    neutral = {"temperature": 1, "top_p": 1.0, "presence_penalty": 0, "logit_bias": {}, "logprobs": False}
    sent, encoded = encode(settings("anthropic", runtime="cloud"), **neutral)
    assert not encoded.degraded and not sent.keys() & neutral.keys()


def test_an_unknown_role_does_not_become_the_users():
    with pytest.raises(FleetError, match="the role 'System'"):
        encode(settings("anthropic"), messages=[{"role": "System", "content": "Be brief."}, *QUESTION])


def test_a_cache_write_needs_its_price():
    with pytest.raises(FleetError, match="cache_write"):
        encode(settings("anthropic", runtime="cloud"), messages=says(CACHED))
    priced = settings("anthropic", runtime="cloud", price=PRICE | {"cache_write": "1.25"})
    assert encode(priced, messages=says(CACHED))[0]["messages"] == says(CACHED)
    with pytest.raises(FleetError, match=r"cache_control\.ttl"):
        encode(priced, messages=says(CACHED | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}))
    sent, encoded = encode(settings("openai", runtime="cloud"), messages=says(CACHED))
    assert (sent["messages"], encoded.degraded) == (says({"type": "text", "text": "Long."}), ("cache_control",))


def test_a_conversation_for_ollama():
    fields = {"tools": [WEATHER], "tool_choice": "required", "stop": "x", "top_k": 3, "response_format": SCHEMA}
    sent, encoded = encode(settings("ollama", context=512), messages=CONVERSATION, **fields)
    calls = [{"id": name, "function": {"name": "weather", "arguments": {"city": name}}} for name in "ab"]
    assert sent["messages"][:4] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Where?", "images": ["QUJD"]},
        {"role": "assistant", "content": "", "tool_calls": calls},
        {"role": "tool", "content": "rain", "tool_call_id": "a", "tool_name": "weather"},
    ]
    assert sent["options"] == {"num_ctx": 512, "num_predict": 7, "stop": ["x"], "top_k": 3}
    assert (sent["format"], sent["tools"], encoded.degraded) == ({"type": "object"}, [WEATHER], ("tool_choice",))


@pytest.mark.parametrize("adapter", ["anthropic", "ollama"])
@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"n": 2}, "`n`"),
        ({"messages": says(AUDIO)}, "input_audio"),
        ({"kind": "rerank"}, "rerank"),
        ({"messages": says({"type": "image_url"})}, "image_url"),
        ({"messages": says(7)}, "wrong shape"),
        ({"messages": says(IMAGE | {"image_url": "data:"})}, r"got `str` - at `messages\[0\].content\[0\].image_url`"),
        (
            {
                "messages": [
                    {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f", "arguments": "{"}}]}
                ]
            },
            "arguments",
        ),
    ],
)
def test_what_a_format_cannot_carry_is_refused_by_name(adapter, fields, named):
    with pytest.raises(FleetError, match=named) as raised:
        encode(settings(adapter), **fields)
    assert raised.value.status == 400


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (settings("opnai"), "'opnai'.*openai"),
        (settings("openai", options={"strem": False}), "options.strem.*stream"),
        (settings("openai", options={"fields": {"n": 4}}), "`n`"),
        (settings("anthropic", options={"version": "new"}), "options.version"),
        (settings("ollama", model="gpt-oss:120b-cloud"), "cloud"),
        (settings("openai", model="kimi:cloud"), "cloud"),
        (settings("python", model="answer"), "must name a function"),
    ],
)
def test_bad_settings_are_named(model, message):
    with pytest.raises(FleetError, match=f"models.small: .*{message}"):
        check_adapters(Settings(models={"small": model}))


def test_a_third_partys_adapter_is_found_by_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "acme_adapter.py").write_text("class adapter:\n    version = '7'\n")
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text("[modelfleet.adapters]\nacme = acme_adapter:adapter\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert adapter_for("acme").version == "7"
