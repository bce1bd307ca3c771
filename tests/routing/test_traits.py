import pytest

from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Content
from modelfleet.routing import measure

HELLO = [{"role": "user", "content": "Hello"}]


def chat(content="Hello", **fields):
    return measure("chat", Content({"messages": [{"role": "user", "content": content}]} | fields))


def test_text_counts_a_token_per_byte():
    assert chat('é"\n' * 1000).size - chat("").size == 4000


def test_tools_and_schemas_count_as_text():
    tools = [{"type": "function", "function": {"name": "f", "description": "x" * 5000}}]
    assert chat(tools=tools).size > chat().size + 5000
    assert chat(tools=tools).tools
    assert chat(response_format={"type": "json_schema"}).output_format == "json_schema"


def test_media_is_named_and_its_bytes_are_not_counted():
    traits = chat([{"type": "text", "text": "Hi"}, {"type": "image_url", "image_url": {"url": "x" * 10**6}}])
    assert traits.media == ("image",)
    assert traits.size < 1000


def test_a_part_of_an_unknown_type_is_media():
    assert chat([{"type": "video_url", "video_url": {}}]).media == ("file",)


@pytest.mark.parametrize("text", ["a b c d", "a" + " " * 1000 + "b", "a  b   c    d", " a ", "\n \n \n"])
def test_words_are_never_overcounted_by_much(text):
    assert chat(text).words <= len(text.split(" ")) - text.split(" ").count("") + 1


def test_a_rerank_pays_for_its_query_with_each_document():
    assert measure("rerank", Content({"query": "q" * 1000, "documents": ["d"] * 10})).size > 10_000


@pytest.mark.parametrize("given", ["text", ["a", "b"], [1, 2, 3], [[1, 2], [3]]])
def test_every_form_of_embedding_input_is_measured(given):
    assert measure("embedding", Content({"input": given})).size > 3


@pytest.mark.parametrize(
    ("kind", "body", "place"),
    [
        ("chat", {}, "messages"),
        ("chat", {"messages": []}, "messages"),
        ("chat", {"messages": ["Hello"]}, "messages.0"),
        ("chat", {"messages": [{"role": "user", "content": 3}]}, "messages.0.content"),
        ("chat", {"messages": [{"role": "user", "content": ["x"]}]}, "messages.0.content.0"),
        (
            "chat",
            {"messages": [{"role": "user", "content": [{"type": "text", "text": 3}]}]},
            "messages.0.content.0.text",
        ),
        *(("chat", {"messages": HELLO, "max_tokens": cap}, "max_tokens") for cap in (0, -1, 1.5, "9", True, 10**30)),
        ("chat", {"messages": HELLO, "n": 0}, "n"),
        ("chat", {"messages": HELLO, "tools": "f"}, "tools"),
        ("chat", {"messages": HELLO, "response_format": "json"}, "response_format"),
        ("embedding", {"input": []}, "input"),
        ("embedding", {"input": [None]}, "input"),
        ("rerank", {"documents": ["d"]}, "query"),
        ("rerank", {"query": "q"}, "documents"),
    ],
)
def test_a_malformed_body_is_refused_at_its_place(kind, body, place):
    with pytest.raises(FleetError, match=f"^{place}: ") as refused:
        measure(kind, Content(body))
    assert refused.value.code == "invalid_request"
