"""Prints what vetting has found."""

import msgspec

from modelfleet.cli.output import console, print_json, table
from modelfleet.domain.money import DOLLAR, format_money
from modelfleet.vetting.report import ClassReport, RouteReport, Totals, WayReport

_MONEY = ("baseline", "served", "vetting", "saved", "cost")


def print_reports(reports: list[RouteReport]) -> None:
    """As JSON, with money in decimal strings of USD."""

    def plain(value: object, name: str = "") -> object:
        if isinstance(value, dict) and name != "troubles":
            return {key: plain(item, key) for key, item in value.items()}
        if name == "savings" and isinstance(value, list):
            return [{"since": since, "saved": format_money(saved)} for since, saved in value]
        if isinstance(value, list):
            return [plain(item) for item in value]
        return format_money(value) if name in _MONEY and isinstance(value, int) else value

    print_json(plain(msgspec.to_builtins(reports)))


def print_report(report: RouteReport, *, every_way: bool = False, canaries: tuple[str, ...] = ()) -> None:
    totals, priced = report.totals, report.totals.baseline > 0
    notes = ["shadow mode: it only recommends"] * (report.mode == "shadow")
    notes += [f"held at version {report.rollback}"] * (report.rollback is not None)
    console.print(f"{report.route}: {', '.join([f'version {report.version}', *notes])}", style="bold")
    if not totals.jobs:
        return console.print(f"No jobs yet. {report.primary} serves everything at first.\n")
    rows = []
    for each in report.classes:
        rows.append(_row(each, report, priced))
        others = [way for way in each.ways if way != each.evidence and (every_way or way.way in canaries)]
        for way in others:
            rows.append(("", "", "", f"{'canary' if way.way in canaries else 'tried'}: {way.way}", *_evidence(way), ""))
    made = table(("Class", "Jobs", "Served by", "State", "Samples", "Diverges", "Bound", "Saved"), rows)
    made.columns[0].no_wrap = True  # it is copied into --pin
    made.padding = (0, 1, 0, 0)  # to fit 80 columns
    console.print(made)
    if (hidden := totals.jobs - sum(each.totals.jobs for each in report.classes)) > 0:
        console.print(f"{hidden:,} more jobs are in classes that are not shown.")
    console.print(
        f"Divergence over the route: about {report.divergence:.1%}, and at most {report.bound:.1%} with 95% "
        f"confidence. The tolerance is {report.tolerance:.1%}."
    )
    if report.portion < 1:
        console.print(f"The mix of classes has just shifted, so each way serves {report.portion:.0%} of its class.")
    if report.rollback is not None or any(each.state == "pinned" and each.way for each in report.classes):
        console.print("That is for the plan that vetting would choose. Pins and rollbacks are outside it.")
    whole, saved = (totals.baseline, totals.saved) if priced else (totals.baseline_seconds, totals.saved_seconds)
    vetting = _usd(totals.vetting) if priced else f"{totals.vetting_seconds:,.1f} s"
    console.print(
        f"{totals.offloaded:,} of {totals.jobs:,} jobs offloaded. Saved {_saved(totals, priced)} "
        f"({saved / (whole or 1):.1%}), net of {vetting} of vetting."
    )
    for model, class_id in report.bans:
        console.print(f"{model} is banned from {class_id or 'every class'}.")
    for model, code in report.troubles.items():
        console.print(f"{model} could not be compared last time: {code}.", style="yellow")
    return console.print()


def _row(each: ClassReport, report: RouteReport, priced: bool) -> tuple[object, ...]:
    served = each.way if each.way and report.mode != "shadow" else report.primary
    state = f"{each.state}: {each.evidence.way}" if each.evidence and each.evidence.way != served else each.state
    head = (each.id or "(none)", f"{each.totals.jobs:,}", served, state)
    return (*head, *_evidence(each.evidence), _saved(each.totals, priced))


def _evidence(way: WayReport | None) -> tuple[object, ...]:
    return (way.samples, f"{way.divergence:.1%}", f"{way.bound:.1%}") if way else (None,) * 3


def _saved(totals: Totals, priced: bool) -> str:
    return _usd(totals.saved) if priced else f"{totals.saved_seconds:,.1f} s"


def _usd(amount: int) -> str:
    return f"{'-' * (amount < 0)}${abs(amount) / DOLLAR:,.{2 if abs(amount) >= DOLLAR or not amount else 4}f}"
