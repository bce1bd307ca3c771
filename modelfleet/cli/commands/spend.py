"""Report what was spent by route, model, key and day, and what is left of each budget.

Days are in UTC and amounts in USD. `estimated` is the part of a cost that was charged at a call's ceiling, because the
provider reported no usage.
"""

import csv
import re
from collections.abc import Sequence
from datetime import date, datetime
from typing import TextIO

import click
from msgspec.structs import astuple

from modelfleet.cli.options import at_site, json_option
from modelfleet.cli.output import print_json
from modelfleet.config.parsing import nearest
from modelfleet.config.site import Site
from modelfleet.domain.jobs import Json
from modelfleet.domain.money import Usage, format_money
from modelfleet.store import api_keys, ledger
from modelfleet.store.connection import Store
from modelfleet.store.settings import PublishedSettings

_GROUPS = ("day", "route", "model", "key", "purpose")
_TOKENS = tuple(f"{kind}_tokens" for kind in Usage.__struct_fields__)
_DAY = click.DateTime(["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d %b %Y", "%d %B %Y"])


def _groups(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(re.findall(r"[^\s,;]+", ",".join(given).lower())))
    for name in names:
        if name not in _GROUPS:
            raise click.BadParameter(f"cannot group by {name!r}{nearest(name, _GROUPS)}")
    return names or _GROUPS[:4]


@click.command()
@click.option("--by", multiple=True, callback=_groups, help=f"Any of {', '.join(_GROUPS)}. [the first four]")
@click.option("--since", type=_DAY, metavar="YYYY-MM-DD", help="The first day. [the first on record]")
@click.option("--until", type=_DAY, metavar="YYYY-MM-DD", help="The last day. [today]")
@click.option(
    "--csv",
    "sheet",
    type=click.File("w", encoding="utf-8", lazy=True),
    is_flag=False,
    flag_value="-",
    metavar="[FILE]",
    help="Write the rows as CSV, to FILE or to standard output.",
)
@json_option
@at_site
async def command(
    site: Site, by: tuple[str, ...], since: datetime | None, until: datetime | None, sheet: TextIO | None, as_json: bool
) -> None:
    first, last = since.date() if since else date.min, until.date() if until else date.max
    if first > last:
        raise click.UsageError("--since is after --until.")
    async with await Store.open(site) as store:
        spent = [row for row in await ledger.spending(store, first) if row.day <= last]
        budgets = await _budgets(store)
    groups: dict[tuple[str, ...], list[ledger.Spend]] = {}
    for row in spent:
        groups.setdefault(tuple(str(getattr(row, name)) for name in by), []).append(row)
    rows = [dict(zip(by, names, strict=True)) | _sum(groups[names]) for names in sorted(groups)]
    total = _sum(spent)
    if sheet:
        # No cell can start a formula: names start with a letter or a digit, and amounts are never negative.
        writer = csv.DictWriter(sheet, [*by, *total], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    elif as_json:
        print_json({"rows": rows, "total": total, "budgets": budgets})
    else:
        columns = [*by, "calls", "cost", "estimated"]
        lines = [[row.get(column, "") for column in columns] for row in [*rows, {by[0]: "total"} | total]]
        click.echo(_aligned("Spend (USD)", [columns, *lines]) if rows else "Nothing has been spent.")
        if budgets:
            click.echo(_aligned("\nBudgets (USD)", [list(budgets[0]), *(list(row.values()) for row in budgets)]))


def _aligned(title: str, rows: Sequence[Sequence[object]]) -> str:
    """Rich would take a minute over a year's ledger."""
    form = "  ".join(f"{{!s:{max(len(str(cell)) for cell in column)}}}" for column in zip(*rows, strict=True))
    return "\n".join([click.style(title, bold=True), *(form.format(*row).rstrip() for row in rows)])


def _sum(rows: list[ledger.Spend]) -> Json:
    usages = [astuple(row.usage) for row in rows]
    return {
        "calls": sum(row.calls for row in rows),
        "cost": format_money(sum(row.cost for row in rows)),
        "estimated": format_money(sum(row.estimated for row in rows)),
        **{name: sum(usage[index] for usage in usages) for index, name in enumerate(_TOKENS)},
    }


async def _budgets(store: Store) -> list[Json]:
    settings = await PublishedSettings(store).refresh()
    owners = [("fleet", "", settings.budget)]
    owners += [("route", name, route.budget) for name, route in settings.routes.items()]
    owners += [("key", key.name, key.budget) for key in await api_keys.every(store)]
    scopes = [ledger.scope_of(kind, name, budget, store.now()) for kind, name, budget in owners if budget]
    rows = []
    for scope, balance in zip(scopes, await ledger.balances(store, scopes), strict=True):
        left = max(0, scope.budget.limit - balance.spent - balance.held)
        amounts = {"limit": scope.budget.limit, "spent": balance.spent, "held": balance.held, "left": left}
        shown = {column: format_money(amount) for column, amount in amounts.items()}
        rows.append({"scope": scope.kind, "name": scope.name, "per": scope.budget.per} | shown)
    return rows
