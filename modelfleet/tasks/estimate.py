"""Runs vetting over a log of past requests. Answers that the log lacks are asked of the fleet, up to a cost."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Annotated, TypeVar

from msgspec import DecodeError, Meta, Struct, json, to_builtins

from modelfleet import routing
from modelfleet.client import AsyncClient
from modelfleet.config.options import read_options
from modelfleet.config.settings import Settings
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Content, Json
from modelfleet.domain.money import Money, Usage, format_money
from modelfleet.routing.traits import BYTES_PER_TOKEN
from modelfleet.tasks.witness import Case, FleetWitness
from modelfleet.vetting.comparison import Answer
from modelfleet.vetting.prompts import Prompt
from modelfleet.vetting.samples import Spend

T = TypeVar("T")
# A log's lines hold other things beside a bare request.
_REQUEST_FIELDS = frozenset(
    {"messages", "tools", "tool_choice", "response_format", "max_tokens", "max_completion_tokens", "fleet"}
    | {"temperature", "top_p", "seed", "stop", "reasoning_effort"}
)


class _Recorded(Struct):
    text: str | None = None  # None: the model failed
    tokens: int | None = None
    seconds: float = 0.0


class _Call(Struct):
    function: Json


class _Message(Struct):
    content: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(Struct):
    message: _Message


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    usage: _Usage | None = None


class _Line(Struct):
    """A chat request, bare or under `body` as in a batch file, with what is known of its answers."""

    body: Json | None = None
    response: _Completion | None = None  # the primary's
    prompt_tokens: int | None = None
    answers: dict[str, _Recorded] = {}  # by a model's name in fleet.toml, or at its server


@dataclass
class Asking:
    """Calls to the fleet for a whole log, within one limit."""

    client: AsyncClient
    settings: Settings
    route: str
    limit: Money
    spent: Money = 0
    troubles: dict[str, str] = field(default_factory=dict)
    run: str = field(default_factory=lambda: os.urandom(12).hex())  # sets its jobs apart from another estimate's
    paying: asyncio.Lock = field(default_factory=asyncio.Lock)


class LoggedRequest:
    def __init__(self, number: int, line: bytes, fleet: Asking) -> None:
        """Raises FleetError for a line that is no chat request."""
        try:
            whole, self._line = json.decode(line, type=Json), json.decode(line, type=_Line)
        except (DecodeError, UnicodeError, RecursionError) as error:
            raise FleetError("invalid_request", str(error)) from None
        given = self._line.body or {name: value for name, value in whole.items() if name in _REQUEST_FIELDS}
        self.id = str(number)
        self.body = {name: value for name, value in given.items() if name != "fleet"}
        self._options = given.get("fleet") or {}
        self.label = read_options(self._options).label
        routing.measure("chat", Content(self.body, self._options))
        self.prompt = Prompt(self.body)
        self.judging = Spend()
        self._fleet = fleet
        self._answers: dict[str, Answer | None] = {}

    async def answer(self, model: str) -> Answer | None:
        if model not in self._answers:
            self._answers[model] = self._recorded(model) or await self._ask(model, lambda each: each.answer(model))
        return self._answers[model]

    async def judge(self, model: str, reference: Json, candidate: Json) -> bool | None:
        route = self._fleet.settings.routes[self._fleet.route]

        async def ask(witness: FleetWitness) -> bool | None:
            same = await witness.judge(model, reference, candidate)
            self.judging += witness.spent
            return same

        return await self._ask(route.judge or route.primary or model, ask)

    def _recorded(self, name: str) -> Answer | None:
        settings, line = self._fleet.settings, self._line
        model = settings.models[name]
        if known := line.answers.get(name) or line.answers.get(model.model):
            if known.text is None:
                return Answer(Spend(0, known.seconds))
            message, usage, seconds = _Message(known.text), _Usage(None, known.tokens), known.seconds
        elif line.response and name == settings.routes[self._fleet.route].primary:
            message, usage, seconds = line.response.choices[0].message, line.response.usage or _Usage(), 0.0
        else:
            return None
        logged = line.response.usage if line.response else None
        read = line.prompt_tokens or (logged and logged.prompt_tokens) or self.prompt.size // BYTES_PER_TOKEN
        written = usage.completion_tokens or len(message.content or str(message.tool_calls)) // BYTES_PER_TOKEN
        spend = Spend(model.price.cost(Usage(read, written)), seconds)
        return Answer(spend, {"choices": [{"message": to_builtins(message)}]})

    async def _ask(self, model: str, question: Callable[[FleetWitness], Awaitable[T]]) -> T:
        """Paid calls go one at a time, each held to what is left, so that the limit is never passed."""
        fleet = self._fleet
        await fleet.client.settings()  # so that a fleet which is not running is an error, and not a missing answer
        async with fleet.paying if fleet.settings.models[model].price.ceiling(1, 1) else nullcontext():
            own = read_options(self._options).max_cost
            left = fleet.limit - fleet.spent if own is None else min(own, fleet.limit - fleet.spent)
            content = Content(self.body, self._options | {"max_cost": format_money(max(left, 0))})
            witness = FleetWitness(fleet.client, fleet.settings, Case(f"{fleet.run} {self.id}", fleet.route, content))
            answer = await question(witness)
            fleet.spent += witness.spent.cost
            fleet.troubles |= witness.troubles
        return answer
