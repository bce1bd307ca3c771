"""What the viewer sees. Every figure comes from the jobs' results or from vetting's own report."""

from collections.abc import Sequence
from statistics import median

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from modelfleet.demo.prompts import KINDS
from modelfleet.demo.traffic import PRIMARY, SECONDARY, Served
from modelfleet.vetting.report import ClassReport, RouteReport, WayReport

_MARKS = {PRIMARY: ("L", "yellow"), SECONDARY: ("s", "green")}
_STRIP = 50  # jobs


def progress(served: Sequence[Served], total: int, report: RouteReport) -> RenderableType:
    lines = [Text(f"\nJob {len(served)} of {total}. Each letter is a job, served by L: {PRIMARY} or s: {SECONDARY}.")]
    for kind in KINDS:
        marks = [_MARKS[job.model] for job in served if job.kind == kind][-_STRIP:]
        lines.append(Text.assemble((f"{kind:15}", "bold"), *marks))
        lines.append(Text(f"{'':15}{evidence(kind, report)}", "dim"))
    return Group(*lines)


def evidence(kind: str, report: RouteReport) -> str:
    if not ((found := _class(kind, report)) and (way := found.evidence)):
        return "no comparison yet"
    return f"{way.way.partition('@')[0]} differed on {_differed(way)} comparisons"


def spoken(way: str) -> str:
    model, _, confidence = way.partition("@")
    return f"{model}, when it is {float(confidence):.0%} sure" if confidence else model


def summary(served: Sequence[Served], report: RouteReport) -> RenderableType:
    table = Table("", *KINDS, box=None, pad_edge=False)
    columns = [_column([job for job in served if job.kind == kind], _class(kind, report)) for kind in KINDS]
    for label in columns[0]:
        table.add_row(label, *(column[label] for column in columns))
    totals = report.totals
    closing = (
        f"Over the route, about {report.divergence:.1%} of answers now differ from {PRIMARY}'s, and at most "
        f"{report.bound:.1%} with 95% confidence. The tolerance is {report.tolerance:.0%}.\n"
        f"The models ran {totals.served_seconds:.1f} s for these jobs and {totals.vetting_seconds:.1f} s for vetting. "
        f"{PRIMARY.capitalize()} alone would have needed about {totals.baseline_seconds:.1f} s, so the net saving "
        f"so far is {totals.saved_seconds:.1f} s."
    )
    return Group(table, "", closing)


def _column(jobs: list[Served], found: ClassReport | None) -> dict[str, str]:
    moved = next((index for index, job in enumerate(jobs) if job.model == SECONDARY), len(jobs))
    way = found.evidence if found else None
    column = {"Now served by": spoken((found and found.way) or PRIMARY)}
    for model in (PRIMARY, SECONDARY):
        its = [job.right for job in jobs if job.model == model]
        column[f"Jobs served by {model}"] = f"{len(its)} ({sum(its)} right)" if its else "0"
    return column | {
        "Compared answers that differed": _differed(way) if way else "-",
        "Moved after": f"{moved} jobs" if jobs[moved:] else "never",
        "Median time per job, before": _median(jobs[:moved]),
        "Median time per job, after": _median(jobs[moved:]),
        "Model time spent on vetting": f"{found.totals.vetting_seconds:.1f} s" if found else "-",
    }


def _differed(way: WayReport) -> str:
    return f"{round(way.divergence * way.samples)} of {way.samples}"


def _class(kind: str, report: RouteReport) -> ClassReport | None:
    return next((each for each in report.classes if each.id == kind), None)


def _median(jobs: list[Served]) -> str:
    return f"{1000 * median(job.seconds for job in jobs):.0f} ms" if jobs else "-"
