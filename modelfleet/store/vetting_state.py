"""What vetting has learnt of each route, and what operators have told it. One worker at a time writes it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import Struct, json
from msgspec.structs import replace

from modelfleet.domain.routing_plan import Controls, RoutingPlan
from modelfleet.store import keys
from modelfleet.store.connection import Argument, Script, Store, pairs
from modelfleet.store.vetting_plans import STAMPS, key
from modelfleet.vetting.evidence import Evidence
from modelfleet.vetting.state import RouteState

_LEADER = "mf:vet:leader"
_VERSIONS_KEPT = 200
_PAGE = 500
_PACE_LASTS = 5  # seconds
_LEAD, _SAVE, _CONTROL = Script("vetting_lead"), Script("vetting_save"), Script("vetting_control")
_EVIDENCE = json.Decoder(Evidence)


class Version(Struct, frozen=True):
    version: int
    at: float
    ways: dict[str, str]


class Changes:
    """The writes of one analysis."""

    def __init__(self, route: str) -> None:
        self._route = route
        self.words: list[Argument] = []

    def state(self, state: RouteState, classes: Mapping[str, Evidence | None], *, taken: int) -> None:
        """None removes a class. `taken` is the number of samples that the state now includes."""
        self._add("SET", key(self._route, "state"), json.encode(state))
        self._add("LTRIM", key(self._route, "samples"), taken, -1)
        for name, evidence in classes.items():
            if evidence:
                self._add("HSET", key(self._route, "classes"), name, json.encode(evidence))
            else:
                self._add("HDEL", key(self._route, "classes"), name)

    def templates(self, sealed: Iterable[bytes], *, afresh: bool) -> None:
        if afresh:
            self._add("DEL", key(self._route, "templates"))
        for template in sealed:
            self._add("RPUSH", key(self._route, "templates"), template)

    def plan(self, plan: RoutingPlan, edition: str) -> None:
        self._add("SET", key(self._route, "plan"), json.encode(plan))
        self._add("HSET", STAMPS, self._route, json.encode((os.urandom(6).hex(), edition)))

    def pace(self, jobs: int | None) -> None:
        """It lapses unless renewed, so that no job waits for a vet worker that has died."""
        if jobs:
            self._add("SET", keys.PACE + self._route, jobs, "EX", _PACE_LASTS)

    def version(self, version: Version) -> None:
        self._add("LPUSH", key(self._route, "versions"), json.encode(version))
        self._add("LTRIM", key(self._route, "versions"), 0, _VERSIONS_KEPT - 1)

    def _add(self, *command: Argument) -> None:
        self.words += (len(command), *command)


class Lease:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._token = os.urandom(12).hex()

    async def renew(self, seconds: float) -> tuple[bool, bool]:
        """Whether it is held, and whether it has been without a break."""
        held = await self._store.run(_LEAD, self._token, int(seconds * 1000), keys=(_LEADER,))
        return held > 0, held > 1

    async def save(self, changes: Changes) -> bool:
        return bool(await self._store.run(_SAVE, self._token, *changes.words, keys=(_LEADER,)))

    async def release(self) -> None:
        await self._store.run(_SAVE, self._token, 2, "DEL", _LEADER, keys=(_LEADER,))


async def read_state(store: Store, route: str) -> RouteState:
    stored = await store.call("GET", key(route, "state"))
    return json.decode(stored, type=RouteState) if stored else RouteState()


async def read_classes(store: Store, route: str, names: Sequence[str] | None = None) -> dict[str, Evidence]:
    place = key(route, "classes")
    if names is not None:
        found = await store.call("HMGET", place, *names) if names else []
        return {name: _EVIDENCE.decode(stored) for name, stored in zip(names, found, strict=True) if stored}
    classes: dict[str, Evidence] = {}
    cursor = None
    while cursor != b"0":
        cursor, flat = await store.call("HSCAN", place, cursor or 0, "COUNT", _PAGE)
        classes |= {name: _EVIDENCE.decode(stored) for name, stored in pairs(flat)}
    return classes


async def read_versions(store: Store, route: str) -> list[Version]:
    """The newest first."""
    return [json.decode(stored, type=Version) for stored in await store.call("LRANGE", key(route, "versions"), 0, -1)]


async def read_controls(store: Store, route: str) -> Controls:
    stored = await store.call("GET", key(route, "controls"))
    return json.decode(stored, type=Controls) if stored else Controls()


async def change_controls(store: Store, route: str, change: Callable[[Controls], Controls]) -> Controls:
    while True:
        before = await read_controls(store, route)
        after = replace(change(before), serial=before.serial + 1)
        if await store.run(_CONTROL, before.serial, json.encode(after), keys=(key(route, "controls"),)):
            return after
