"""What has been spent, and the budgets that it counts against."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

from msgspec import Struct, json

from modelfleet.config.base import Budget
from modelfleet.config.keys import KeySettings
from modelfleet.config.settings import Settings
from modelfleet.domain.money import Money, Usage
from modelfleet.store import keys
from modelfleet.store.connection import Script, Store, pairs

_OPEN_BUDGET = Script("open_budget")
_EPOCH = date(1970, 1, 1)
_KEPT = 62 * 24 * 3600  # seconds from the start of a budget's period


class Spend(Struct, frozen=True):
    day: date  # in UTC
    route: str
    model: str
    key: str
    purpose: str
    calls: int
    cost: Money
    estimated: Money  # the part of the cost that was charged at a ceiling, for want of usage
    usage: Usage
    last_hour: int  # that of its latest call, counted from 1970
    last_hour_cost: Money


class Scope(Struct, frozen=True):
    """One budget in one period."""

    kind: str  # fleet, route or key
    name: str
    budget: Budget
    start: datetime
    id: str


class Balance(Struct, frozen=True):
    spent: Money
    held: Money


def scope_of(kind: str, name: str, budget: Budget, now: float) -> Scope:
    start, period = _period(budget.per, int(now // 3600))
    return Scope(kind, name, budget, start, f"{kind}|{name}|{period}")


@lru_cache(16)
def _period(per: str, hours: int) -> tuple[datetime, str]:
    hour = datetime.fromtimestamp(hours * 3600, UTC)
    day = hour.replace(hour=0)
    starts = {
        "hour": hour,
        "day": day,
        "week": day - timedelta(days=day.weekday()),
        "month": day.replace(day=1),
        "total": datetime.fromtimestamp(0, UTC),
    }
    return starts[per], f"{per}|{starts[per]:%Y-%m-%dT%H}"


def scopes_of(settings: Settings, route: str, key: KeySettings | None, now: float) -> list[Scope]:
    """The budgets that a job counts against."""
    budgets = [("fleet", "", settings.budget)]
    if route in settings.routes:
        budgets.append(("route", route, settings.routes[route].budget))
    if key:
        budgets.append(("key", key.name, key.budget))
    return [scope_of(kind, name, budget, now) for kind, name, budget in budgets if budget]


async def headroom(store: Store, scopes: list[Scope]) -> Money | None:
    """The most that these budgets could still hold for a job, once every reservation has been released."""
    found = zip(scopes, await balances(store, scopes), strict=True)
    return min([max(0, scope.budget.limit - balance.spent) for scope, balance in found], default=None)


async def spending(store: Store, since: date = _EPOCH) -> list[Spend]:
    first = (since - _EPOCH).days
    days = sorted(day for day in map(int, await store.call("SMEMBERS", keys.LEDGER_DAYS)) if day >= first)
    ledgers = await asyncio.gather(*(store.call("HGETALL", f"{keys.LEDGER}{day}") for day in days))
    rows = []
    for day, ledger in zip(days, ledgers, strict=True):
        for name, text in sorted(pairs(ledger)):
            route, model, key, purpose = name.split("|")
            row = json.decode(text)
            amounts = row["calls"], int(row["cost"]), int(row["estimated"]), Usage(*row["usage"])
            lately = row["hour"], int(row["cost"]) - int(row["before"])
            rows.append(Spend(_EPOCH + timedelta(days=day), route, model, key, purpose, *amounts, *lately))
    return rows


async def balance(store: Store, scope: Scope) -> Balance:
    return (await balances(store, [scope]))[0]


async def balances(store: Store, scopes: Sequence[Scope]) -> list[Balance]:
    states = await asyncio.gather(*(store.call("HMGET", keys.BUDGET + scope.id, "spent", "held") for scope in scopes))
    unopened = [scope for scope, (spent, _) in zip(scopes, states, strict=True) if not spent]
    before = await _spent_before(store, unopened)
    return [
        Balance(int(spent), int(held)) if spent else Balance(before[scope.id], 0)
        for scope, (spent, held) in zip(scopes, states, strict=True)
    ]


async def open_budget(store: Store, scope: Scope) -> None:
    expiry = 0 if scope.budget.per == "total" else int(scope.start.timestamp()) + _KEPT
    await store.run(_OPEN_BUDGET, scope.id, str((await balance(store, scope)).spent), expiry)


async def _spent_before(store: Store, scopes: Sequence[Scope]) -> Counter[str]:
    """By id: what counts against budgets that are set in the middle of their period."""
    owned: dict[tuple[str, str], list[Scope]] = {}
    for scope in scopes:
        owned.setdefault((scope.kind, scope.name), []).append(scope)
    spent: Counter[str] = Counter()
    for row in await spending(store, min(scope.start for scope in scopes).date()) if scopes else ():
        for owner in (("fleet", ""), ("route", row.route), ("key", row.key)):
            for scope in owned.get(owner, ()):
                if scope.budget.per == "hour":
                    spent[scope.id] += row.last_hour_cost if row.last_hour * 3600 == scope.start.timestamp() else 0
                elif row.day >= scope.start.date():
                    spent[scope.id] += row.cost
    return spent
