"""What a prompt is recognised by: its shape, its size and hashes of its wording."""

import re
from hashlib import blake2b
from zlib import crc32

import msgspec

from modelfleet.config.vetting import RouteVetting
from modelfleet.domain.jobs import Json

_WINDOW = 800  # characters at each end of a message, so that a long prompt takes no longer than a short one
_SHAPING = ("tools", "functions", "tool_choice", "response_format")
_NAME = re.compile(r"[A-Za-z0-9][\w./:-]{0,63}", re.ASCII)
# A few UTF-8 continuation bytes also split, which gives word-like pieces in scripts that have no spaces.
_SEPARATORS = b"!\"#$%&'()*+,-./;<=>@[\\]^_`{|}~\x80\x81\x82\x8c\x9a"
_WORDS = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS)).lower()
_START, _END = 1, 2


class Prompt:
    def __init__(self, body: Json) -> None:
        self.messages = [(str(message.get("role")), _text(message.get("content"))) for message in body["messages"]]
        self.size = sum(len(text) for _, text in self.messages)
        shaping = [body.get(field) for field in _SHAPING]
        self.shape = _digest(msgspec.json.encode(shaping, order="sorted")) if any(shaping) else ""

    def digest(self) -> int:
        """Enough to tell a few prompts apart, and too little to recognise one."""
        return crc32(msgspec.json.encode(self.messages)) >> 12

    def given_class(self, route: RouteVetting, label: str | None) -> str | None:
        """The class that the caller's label or one of the route's patterns names."""
        if label is None and route.classes:
            text = "\n".join(text for _, text in self.messages)
            label = next((name for name, pattern in route.classes.items() if re.search(pattern, text)), None)
        if not label:
            return None
        # A label that is more than an identifier might be content.
        name = label if _NAME.fullmatch(label) else f"label-{_digest(label.encode())}"
        return f"{name}+{self.shape}" if self.shape else name

    def features(self) -> set[int]:
        """Runs of three words, digits aside. Prompts of two shapes share none."""
        features: set[int] = set()
        chosen = self.messages if len(self.messages) <= 3 else [*self.messages[:2], self.messages[-1]]
        for role, text in chosen:
            seed = crc32(f"{self.shape}{role}".encode())
            if role != "user":
                # Long instructions may differ in their middle alone.
                whole = crc32(text[: 64 * _WINDOW].encode().translate(_WORDS, b"0123456789"))
                features.update(hash((seed, whole, copy)) for copy in range(3))
            if len(text) > 2 * _WINDOW:
                text = f"{text[:_WINDOW]} {text[-_WINDOW:]}"
            plain = text.strip().encode().translate(_WORDS, b"0123456789").replace(b"\n", b" | ")
            words = [_START, _START, *map(crc32, plain.split()), _END, _END]
            features.update(map(hash, zip([seed] * len(words), words, words[1:], words[2:], strict=False)))
        return features


def _text(content: object) -> str:
    if isinstance(content, list):
        # A picture or a sound stands as its type, so that prompts with one are a class of their own.
        return "\n".join(str(part.get("text") or f"\n{part.get('type')}\n" * 4) for part in content)
    return content if isinstance(content, str) else ""


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=4).hexdigest()
