"""What a prompt is recognised by: its shape, its size and hashes of its wording."""

import re
from collections.abc import Iterable
from hashlib import blake2b
from itertools import chain, repeat
from zlib import crc32

import msgspec

from modelfleet.config.vetting import RouteVetting
from modelfleet.domain.jobs import Json

# In characters. Only the ends of a long message are read, so that it takes no longer than a short one.
_SHORT, _EDGE, _READ = 2000, 240, 12_000
_SHAPING = ("tools", "functions", "tool_choice", "response_format")
_NAME = re.compile(r"[A-Za-z0-9][\w./:-]{0,63}", re.ASCII)
# A few UTF-8 continuation bytes also split, which gives word-like pieces in scripts that have no spaces.
_SEPARATORS = b"!\"#$%&'()*+,-./;<=>@[\\]^_`{|}~\x80\x81\x82\x8c\x9a"
_WORDS = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS)).lower()
_CUE = re.compile(r"^[^\d\n:]{2,40}:", re.MULTILINE)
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
        """Its cues and runs of three words, digits aside. Prompts of two shapes share none."""
        features = set(self.cues())
        for role, text in self._telling():
            features.update(self._wording(role, text))
        return features

    def opening(self) -> set[int]:
        """The features of the places where instructions usually stand, and one word may change the task."""
        features: set[int] = set()
        for role, text in self._telling():
            features.update(self._wording(role, text[:_EDGE] if role == "user" else text))
        return features

    def cues(self) -> frozenset[int]:
        """Headings such as `Summarize:`, which make a template however short they are."""
        found = _CUE.findall(_ends(self.messages[-1][1], _EDGE).lstrip()) if self.messages else ()
        return frozenset(crc32(f"{self.shape}{cue}".encode()) for cue in found)

    def _telling(self) -> list[tuple[str, str]]:
        return self.messages if len(self.messages) <= 3 else [*self.messages[:2], self.messages[-1]]

    def _wording(self, role: str, text: str) -> Iterable[int]:
        seed, marks = crc32(f"{self.shape}{role}".encode()), []
        if len(text) > _SHORT:
            # Whole sentences are much quicker. Each counts thrice, as a word does in runs of three.
            sentences = _plain(_ends(text, _READ)).split(b"\n")
            marks = [crc32(sentence, seed) for sentence in sentences if len(sentence) > 20]
            marks += [mark + copy for mark in marks for copy in (1, 2)]
            text = _ends(text, _EDGE)
        words = [_START, _START, *map(crc32, _plain(text).replace(b"\n", b" | ").split()), _END, _END]
        return chain(marks, map(hash, zip(repeat(seed), words, words[1:], words[2:])))


def _ends(text: str, length: int) -> str:
    return f"{text[:length]} {text[-length:]}" if len(text) > 2 * length else text


def _plain(text: str) -> bytes:
    return text.strip().encode().replace(b". ", b"\n").translate(_WORDS, b"0123456789")


def _text(content: object) -> str:
    if isinstance(content, list):
        # A picture or a sound stands as its type, so that prompts with one are a class of their own.
        return "\n".join(str(part.get("text") or f"\n{part.get('type')}\n" * 4) for part in content)
    return content if isinstance(content, str) else ""


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=4).hexdigest()
