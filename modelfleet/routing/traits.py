"""What planning needs to know about a request, measured once and free of content."""

from typing import NoReturn

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Content, Json, Kind

BYTES_PER_TOKEN = 4  # on average: for expected costs, never for a ceiling

# Tokens that a server adds: its default system prompt, the marks round a message, and its lesson on calling tools.
_REQUEST_FRAMING = 128
_ITEM_FRAMING = 8
_TOOL_FRAMING = 1024
_MOST_OUTPUT = 10**9
_MOST_CHOICES = 128
_TEXT_PARTS = frozenset({"text", "refusal"})
_MODALITY_OF = {"image_url": "image", "input_audio": "audio"}
_FORMATS = ("json_object", "json_schema")
_CAPS = ("max_tokens", "max_completion_tokens")
_encode = msgspec.json.Encoder().encode


class Traits(Struct, frozen=True, omit_defaults=True):
    size: int  # the most tokens that the text can be: one per byte, plus framing. For money only
    words: int = 0  # in the longest text that must fit a context, which takes at least as many tokens
    media: tuple[str, ...] = ()  # the modalities of parts that cannot be measured
    tools: bool = False
    output_format: str | None = None
    cap: int | None = None  # on the tokens of each choice
    choices: int = 1


def measure(kind: Kind, content: Content) -> Traits:
    """Raises FleetError for a body that is no request of this kind."""
    body = content.body
    if kind == "embedding":
        return _of_embedding(body)
    if kind == "rerank":
        return _of_rerank(body)
    return _of_chat(body)


def with_documents(traits: Traits, size: int) -> Traits:
    return replace(traits, size=_whole(traits.size + size))


def _of_chat(body: Json) -> Traits:
    messages = body.get("messages")
    if not isinstance(messages, list) or not messages:
        _refuse("messages", "expected a list of at least one message")
    media: set[str] = set()
    size, words = _REQUEST_FRAMING, 0
    for index, message in enumerate(messages):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            _refuse(f"messages.{index}", "expected an object with a `role`")
        for text in _texts(message.get("content"), media, index):
            size += _ITEM_FRAMING + len(text.encode())
            words += _count_words(text)
        if message.get("audio"):
            media.add("audio")
        size += _bytes_of(message | {"content": None})
    for name, value in body.items():
        if isinstance(value, str | list | dict) and name not in ("messages", "model"):
            size += _bytes_of(value)
    tools, output_format = _has_tools(body), _format_of(body)
    if tools or output_format:
        size += _TOOL_FRAMING
    caps = [cap for name in _CAPS if (cap := _count(body, name, _MOST_OUTPUT))]
    choices = _count(body, "n", _MOST_CHOICES) or 1
    return Traits(_whole(size), words, tuple(sorted(media)), tools, output_format, min(caps, default=None), choices)


def _texts(content: object, media: set[str], message: int) -> list[str]:
    """Adds the modality of every part that is no text to `media`."""
    if content is None or isinstance(content, str):
        return [content or ""]
    if not isinstance(content, list):
        _refuse(f"messages.{message}.content", "expected text, or a list of parts")
    texts = []
    for index, part in enumerate(content):
        if not isinstance(part, dict) or not isinstance(kind := part.get("type"), str):
            _refuse(f"messages.{message}.content.{index}", "expected an object with a `type`")
        if kind not in _TEXT_PARTS:
            media.add(_MODALITY_OF.get(kind, "file"))
        elif isinstance(part.get(kind), str):
            # Whatever else a part holds is forwarded too.
            texts += [part[kind], *((_encode(part | {kind: ""}).decode(),) if len(part) > 2 else ())]
        else:
            _refuse(f"messages.{message}.content.{index}.{kind}", "expected text")
    return texts


def _has_tools(body: Json) -> bool:
    tools = body.get("tools")
    if tools is not None and not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        _refuse("tools", "expected a list of objects")
    return bool(tools or body.get("functions"))


def _format_of(body: Json) -> str | None:
    asked = body.get("response_format")
    if asked is None:
        return None
    if not isinstance(asked, dict):
        _refuse("response_format", "expected an object with a `type`")
    return asked["type"] if asked.get("type") in _FORMATS else None


def _of_embedding(body: Json) -> Traits:
    given = body.get("input")
    items = [given] if isinstance(given, str) or _are_tokens(given) else given
    if not isinstance(items, list) or not items or not all(isinstance(i, str) or _are_tokens(i) for i in items):
        _refuse("input", "expected text, or a list of texts or of tokens")
    words = max(_count_words(item) if isinstance(item, str) else len(item) for item in items)
    return Traits(_whole(_bytes_of(items) + _ITEM_FRAMING * len(items)), words)


def _of_rerank(body: Json) -> Traits:
    query, documents = body.get("query"), body.get("documents")
    if not isinstance(query, str):
        _refuse("query", "expected text")
    if not isinstance(documents, list) or not documents or not all(isinstance(d, str | dict) for d in documents):
        _refuse("documents", "expected a list of at least one text")
    # The model reads the query again with each document.
    return Traits(_whole(_bytes_of(documents) + (_bytes_of(query) + _REQUEST_FRAMING) * len(documents)))


def _are_tokens(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(token) is int for token in value)


def _count(body: Json, name: str, most: int) -> int | None:
    value = body.get(name)
    if value is not None and (type(value) is not int or not 1 <= value <= most):
        _refuse(name, f"expected a whole number from 1 to {most:,}")
    return value


def _count_words(text: str) -> int:
    """Never more than there are: a run of spaces counts for nothing, or less."""
    return max(0, text.count(" ") - 3 * text.count("  "))


def _bytes_of(value: object) -> int:
    return len(_encode(value))


def _whole(size: int) -> int:
    """Rounded up to whole average tokens, so that an expected cost is exactly linear in the size."""
    return size + -size % BYTES_PER_TOKEN


def _refuse(place: str, reason: str) -> NoReturn:
    raise FleetError("invalid_request", f"{place}: {reason}")
