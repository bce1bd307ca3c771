"""What routers read of vetting: each route's routing plan and its sealed templates."""

from contextlib import suppress

import msgspec

from modelfleet.domain.errors import FleetError
from modelfleet.domain.routing_plan import RoutingPlan, Template
from modelfleet.store.connection import Store, pairs
from modelfleet.store.sealing import Keyring

STAMPS = "mf:vet:stamps"  # by route: changes whenever its plan or its templates do
_PLAN = msgspec.json.Decoder(RoutingPlan)
_TEMPLATE = msgspec.msgpack.Decoder(Template)
_PAGE = 500


def key(route: str, part: str) -> str:
    return f"mf:vet:{part}:{route}"


async def stamps(store: Store) -> dict[str, tuple[str, str]]:
    """By route: a stamp for its plan, and the edition of its templates, within which they are only appended to."""
    found = pairs(await store.call("HGETALL", STAMPS))
    return {route: msgspec.json.decode(stamp, type=tuple[str, str]) for route, stamp in found}


async def read_plan(store: Store, route: str) -> RoutingPlan:
    stored = await store.call("GET", key(route, "plan"))
    return _PLAN.decode(stored) if stored else RoutingPlan()


def seal_template(keyring: Keyring, route: str, template: Template) -> bytes:
    return keyring.seal(msgspec.msgpack.encode(template), key(route, "templates"))


async def read_templates(store: Store, keyring: Keyring, route: str, start: int = 0) -> tuple[list[Template], int]:
    """Those from `start` on, and where the next read starts. One whose key is gone is left to be found again."""
    place, templates = key(route, "templates"), []
    while page := await store.call("LRANGE", place, start, start + _PAGE - 1):
        start += len(page)
        for sealed in page:
            with suppress(FleetError):
                templates.append(_TEMPLATE.decode(keyring.open(sealed, place)))
    return templates, start
