"""Run as `python -m benchmarks.gateways`. These are transport figures: no token is generated."""

import os
import platform
import resource
from collections.abc import Iterator

import click

from benchmarks.gateways import measures
from benchmarks.gateways.systems import SYSTEMS, System, provider
from modelfleet.cli.output import console, table


@click.command(help=__doc__)
@click.option("--only", multiple=True, type=click.Choice(list(SYSTEMS)), help="Leave the other systems out.")
@click.option("--scale", default=1.0, show_default=True, help="Multiplies the number of requests.")
def main(only: tuple[str, ...], scale: float) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    figures: dict[str, dict[str, str]] = {}
    with (
        provider() as instant,
        provider("--tokens", str(measures.CHUNKS)) as long,
        provider("--tokens", str(measures.CHUNKS), "--inter-token", "0.02") as paced,
        provider("--first-token", "1") as slow,
    ):
        for name in only or SYSTEMS:
            with SYSTEMS[name]({"instant": instant, "long": long, "paced": paced, "slow": slow}) as system:
                figures[name] = dict(_measure(system, scale))
    if "modelfleet" in figures:
        figures["modelfleet"]["Local slots busy, 50 ms jobs"] = f"{measures.slots_busy(int(1000 * scale)):.1%}"
    rows = dict.fromkeys(what for found in figures.values() for what in found)
    title = f"Transport figures. {os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    cells = [[what, *(found.get(what) for found in figures.values())] for what in rows]
    console.print(table(["", *figures], cells, title=title))


def _measure(system: System, scale: float) -> Iterator[tuple[str, str]]:
    requests, lines = int(5000 * scale), int(50_000 * scale)
    yield "Memory, 1,000 requests in flight (MiB)", f"{measures.in_flight(system) >> 20}"
    meter = measures.chat(system, requests)
    yield "CPU per chat request, 64 clients (ms)", _per_job(meter, requests)
    yield "Requests per second, 64 clients", f"{requests / meter.wall:,.0f}"
    yield "Median latency, one client (ms)", f"{measures.latency(system, requests // 10) * 1e3:.2f}"
    yield "Streamed chunks per CPU second", f"{measures.streaming(system, 'long', requests // 10, 16):,.0f}"
    yield "The same, 20 ms between chunks", f"{measures.streaming(system, 'paced', 64, 64):,.0f}"
    yield "CPU per 200,000-token request (ms)", _per_job(measures.chat(system, 100, 4, measures.LONG_PROMPT), 100)
    if system.fleet:
        yield f"CPU per job, {lines:,}-line batch (ms)", _per_job(measures.batch(system, lines), lines)
    yield "Errors", ", ".join(f"{count} on {route}" for route, count in system.errors.items()) or "0"


def _per_job(meter: measures.Meter, count: int) -> str:
    shares = ", ".join(f"{name} {used / count * 1e3:.3f}" for name, used in meter.by_process.items())
    click.echo(f"ms by process: {shares}", err=True)
    return f"{meter.cpu / count * 1e3:.2f}"


main()
