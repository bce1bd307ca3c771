"""Each role's built-in suite: short tasks made from a fixed seed, whose answers are known by construction."""

import base64
import functools
import random
import struct
import zlib
from collections.abc import Callable

from msgspec.structs import replace

from modelfleet.registry import general
from modelfleet.registry.grading import VALIDATOR, Example, chat
from modelfleet.registry.qualification import GENERAL, Binding, fingerprint

OWN = "own:"  # starts the name of a user's labelled set
_SIZE = 40
_NUMBER = r"(-?\d+)"
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_GOODS = ("kettle", "lamp", "backpack", "keyboard", "tent", "bicycle", "printer", "mattress")
_CITIES = ("Lisbon", "Oslo", "Nairobi", "Lima", "Hanoi", "Denver", "Perth", "Riga")
_COLOURS = {"red": b"\xe0\0\0", "green": b"\0\xa0\0", "blue": b"\0\0\xe0", "yellow": b"\xff\xe8\0", "black": b"\0\0\0"}
_OPINIONS = {
    "positive": ("works perfectly", "is the best I have owned", "was worth every cent", "is not bad at all, I love it"),
    "negative": ("broke on the first day", "was a waste of money", "is not what I hoped for", "went back for a refund"),
}
# Questions and their passages share a meaning and few words.
_PASSAGES = {
    "How do I get my money back?": "Refunds are paid to the original card within five days.",
    "I cannot sign in": "Reset a forgotten password from the login page.",
    "When will my parcel arrive?": "Standard delivery takes three working days.",
    "Is it going to rain?": "The forecast shows heavy showers this afternoon.",
    "My head hurts": "Painkillers and rest relieve most migraines.",
    "What should I cook tonight?": "This pasta recipe makes a quick dinner.",
    "The car will not start": "A flat battery is the usual cause of a dead engine.",
    "Who won the match?": "The home team scored twice in the final.",
    "Where can we sleep in town?": "The hotel by the station has free rooms.",
    "My dog keeps scratching": "Fleas make pets itch.",
}


@functools.cache
def suite(role: str) -> tuple[Example, ...]:
    chance = random.Random(role)
    return tuple(_MAKERS[role](chance, index) for index in range(_SIZE))


@functools.cache
def suite_name(role: str) -> str:
    return f"{role}:{fingerprint(suite(role))}"


def current_binding(category: str, used: str, host: Binding) -> Binding:
    """What a qualification that `used` a suite would be bound to now. A user's set changes by being run again."""
    if category == GENERAL:
        return replace(host, suite=general.SUITE, validator=general.SUITE)
    return replace(host, suite=used if used.startswith(OWN) else suite_name(category), validator=VALIDATOR)


def _fast(chance: random.Random, index: int) -> Example:
    item = chance.choice(_GOODS)
    if index % 2:
        order = chance.randrange(10000, 99999)
        text = f"I paid {chance.randrange(10, 99)} dollars for the {item} in order {order}, and it has not come."
        return chat(f"{text}\nWhat is the order number? Reply with the number only.", str(order), _NUMBER)
    label = chance.choice(list(_OPINIONS))
    text = f"Review: The {item} {chance.choice(_OPINIONS[label])}."
    return chat(f"{text}\nIs this review positive or negative? Reply with one word.", label, _one_of(*_OPINIONS))


def _reasoning(chance: random.Random, index: int) -> Example:
    boxes, each, sold = chance.randrange(3, 20), chance.randrange(6, 30), chance.randrange(2, 17)
    if index % 2:
        text = f"A shop has {boxes} boxes of {each} pens and sells {sold} pens. How many pens are left?"
        result = boxes * each - sold
    else:
        text = f"I multiply a number by {sold} and add {each}, which gives {boxes * sold + each}. What is the number?"
        result = boxes
    return chat(f"{text} End your reply with the number.", str(result), _NUMBER)


def _coding(chance: random.Random, index: int) -> Example:
    items, step = chance.sample(range(1, 30), 6), chance.randrange(2, 5)
    code, result = (
        (f"print(sum(x for x in {items} if x % {step}))", sum(x for x in items if x % step)),
        (f"print(sorted({items})[-{step}])", sorted(items)[-step]),
        (f"a = {items}\nb = a\nb.pop()\nprint(a[-1] * {step})", items[-2] * step),
        (f"print(len({{x // {step + 4} for x in {items}}}))", len({x // (step + 4) for x in items})),
    )[index % 4]
    return chat(f"What does this Python print?\n\n{code}\n\nEnd your reply with the number.", str(result), _NUMBER)


def _orchestrator(chance: random.Random, index: int) -> Example:
    tasks = {
        "get_weather": ("city", "Do I need a coat in {} today?", chance.choice(_CITIES)),
        "track_order": ("order", "Where is my order {}?", f"A{chance.randrange(1000, 9999)}"),
        "check_stock": ("item", "Do you have a {} left in the warehouse?", chance.choice(_GOODS)),
    }
    tools = [
        {
            "type": "function",
            "function": {
                "name": name,
                "parameters": {"type": "object", "properties": {field: {"type": "string"}}, "required": [field]},
            },
        }
        for name, (field, _, _) in tasks.items()
    ]
    name = list(tasks)[index % len(tasks)]
    field, question, value = tasks[name]
    return chat(question.format(value), f'{{"name": "{name}", "arguments": {{"{field}": "{value}"}}}}', tools=tools)


def _vision(chance: random.Random, index: int) -> Example:
    colours = chance.sample(list(_COLOURS), 2)
    side = index % 2
    question = f"What colour is the {('left', 'right')[side]} half of this image? Reply with one word."
    image = {"type": "image_url", "image_url": {"url": _png(b"".join(_COLOURS[name] * 32 for name in colours))}}
    return chat([{"type": "text", "text": question}, image], colours[side], _one_of(*_COLOURS))


def _voice(chance: random.Random, index: int) -> Example:
    first, *digits = (chance.randrange(1, 10) for _ in range(5))
    said = " ".join(_DIGITS[digit] for digit in digits)
    slip = f"{_DIGITS[first]}, no sorry, let me start again, " if index % 2 else ""
    text = f'A caller says: "um, my code is {slip}{said}, I think."'
    return chat(f"{text}\nReply with the four digits only, without spaces.", "".join(map(str, digits)), _NUMBER)


def _retrieval(kind: str, chance: random.Random, index: int) -> Example:
    question = list(_PASSAGES)[index % len(_PASSAGES)]
    passages = chance.sample([passage for other, passage in _PASSAGES.items() if other != question], 3)
    passages.insert(place := chance.randrange(4), _PASSAGES[question])
    return retrieval(kind, question, passages, place)


def retrieval(kind: str, query: str, documents: list[str], expected: int) -> Example:
    if kind == "embedding":
        return Example("embedding", {"input": [query, *documents]}, str(expected))
    return Example("rerank", {"query": query, "documents": documents}, str(expected))


def _one_of(*labels: str) -> str:
    """Matches only a reply that names one label and no other."""
    any_label = "|".join(labels)
    return rf"(?is)^(?:(?!{any_label}).)*\b({any_label})\b(?:\1|(?!{any_label}).)*$"


def _png(row: bytes) -> str:
    """A square whose rows are all this one."""

    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    side = len(row) // 3
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    # Uncompressed, so that the bytes, and with them the suite's name, are the same under every zlib.
    image = (
        b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress((b"\0" + row) * side, 0)) + chunk(b"IEND")
    )
    return f"data:image/png;base64,{base64.b64encode(image).decode()}"


_MAKERS: dict[str, Callable[[random.Random, int], Example]] = {
    "fast": _fast,
    "reasoning": _reasoning,
    "coding": _coding,
    "orchestrator": _orchestrator,
    "vision": _vision,
    "voice": _voice,
    "embedding": functools.partial(_retrieval, "embedding"),
    "reranker": functools.partial(_retrieval, "rerank"),
}
