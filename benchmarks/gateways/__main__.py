"""Run as `python -m benchmarks.gateways`. These are transport figures: no token is generated."""

import os
import platform
import resource
from collections import defaultdict

import click

from benchmarks.gateways import measures
from benchmarks.gateways.systems import SYSTEMS, provider
from modelfleet.cli.output import console, table


@click.command(help=__doc__)
@click.option("--only", multiple=True, type=click.Choice(list(SYSTEMS)), help="Leave the other systems out.")
@click.option("--scale", default=1.0, show_default=True, help="Multiplies the number of requests.")
def main(only: tuple[str, ...], scale: float) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    figures: defaultdict[str, dict[str, str | None]] = defaultdict(dict)
    requests, lines = int(5000 * scale), int(50_000 * scale)
    with (
        provider() as instant,
        provider("--tokens", str(measures.CHUNKS)) as long,
        provider("--first-token", "1") as slow,
    ):
        providers = {"instant": instant, "long": long, "slow": slow}
        for name in only or SYSTEMS:
            with SYSTEMS[name](providers) as system:
                figures["Memory, 1,000 requests in flight (MiB)"][name] = f"{measures.in_flight(system) >> 20}"
                meter = measures.chat(system, requests)
                figures["CPU per chat request, 64 clients (ms)"][name] = _per_job(meter, requests)
                figures["Requests per second, 64 clients"][name] = f"{requests / meter.wall:,.0f}"
                figures["Median latency, one client (ms)"][name] = (
                    f"{measures.latency(system, requests // 10) * 1e3:.2f}"
                )
                chunks = measures.streaming(system, requests // 10)
                figures["Streamed chunks per CPU second"][name] = None if system.errors["long"] else f"{chunks:,.0f}"
                errors = ", ".join(f"{count} on {route}" for route, count in system.errors.items())
                figures["Errors"][name] = errors or "0"
                if system.fleet:
                    figures[f"CPU per job, {lines:,}-line batch (ms)"][name] = _per_job(
                        measures.batch(system, lines), lines
                    )
    if "modelfleet" in (names := only or tuple(SYSTEMS)):
        figures["Local slots busy, 50 ms jobs"]["modelfleet"] = f"{measures.slots_busy(requests // 5):.1%}"
    title = f"Transport figures. {os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    console.print(table(["", *names], [[what, *map(row.get, names)] for what, row in figures.items()], title=title))


def _per_job(meter: measures.Meter, count: int) -> str:
    shares = ", ".join(f"{name} {used / count * 1e3:.3f}" for name, used in meter.by_process.items())
    click.echo(f"ms by process: {shares}", err=True)
    return f"{meter.cpu / count * 1e3:.2f}"


main()
