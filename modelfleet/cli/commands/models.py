"""Show the registry: each model, where it runs, and why not.

With MODEL: its record, qualifications, attestation and live outcomes.
"""

from collections.abc import Iterator

import click
from rich.filesize import decimal

from modelfleet.cli.options import at_site, json_option
from modelfleet.cli.output import console, print_json, printable, table
from modelfleet.client import AsyncClient
from modelfleet.config.site import Site
from modelfleet.probes.devices import Device
from modelfleet.registry import catalogue, records
from modelfleet.registry.records import Entry, Standing
from modelfleet.store import registry

_ADVICE = {
    "evidence_unknown": "no worker has reported on it (check its `hosts`), or its pinned `digest` cannot be checked",
    "evidence_stale": "its worker has stopped reporting",
    "evidence_inconsistent": "the runtime contradicts the record's `quantisation`, or a signature is wrong",
    "runtime_unreachable": "nothing answers at its `url`",
    "model_missing": "the runtime does not have this `model`, or its `weights` cannot be read",
    "remotely_reachable": 'its address is public, or its runtime forwards it: it needs runtime = "cloud"',
    "api_key_missing": "set the variable that `api_key_env` names, for the cloud worker",
    "weights_changed": "if that was meant, run `modelfleet models {} --accept`",
    "degraded": "its errors rose. To bring it back, run `modelfleet models {} --restore`",
    "draining": "`modelfleet drain HOST --resume` undoes it",
}


@click.command()
@click.argument("model", required=False)
@click.option("--hosts", is_flag=True, help="Show each host's hardware instead.")
@click.option("--accept", is_flag=True, help="Accept the weights that MODEL has now.")
@click.option("--restore", is_flag=True, help="Bring a degraded MODEL back into routing.")
@json_option
@at_site
async def command(site: Site, model: str | None, hosts: bool, accept: bool, restore: bool, as_json: bool) -> None:
    if (accept or restore) and not model:
        raise click.UsageError("Name the model.")
    async with AsyncClient.at(site) as client:
        settings = await client.settings()
        if model:
            records.model_named(settings, model)
        if hosts:
            return await _show_hosts(client, as_json=as_json)
        if model and accept:
            new = await records.accept_weights(client.store, settings, client.secrets, model)
            click.echo(f"Accepted {', '.join(sorted(new))}." if new else "Its weights have not changed.", err=as_json)
        if model and restore:
            restored = await registry.restore(client.store, model)
            click.echo(f"{model} is back in routing." if restored else f"{model} is not degraded.", err=as_json)
        entries = [
            one for one in await records.entries(client.store, settings, client.secrets) if model in (None, one.name)
        ]
    if as_json:
        print_json(entries[0] if model else entries)
    elif not (accept or restore):
        _show_list(entries)
        if model:
            _show_entry(entries[0])
    return None


def _show_list(entries: list[Entry]) -> None:
    rows = [row for entry in entries for row in _rows(entry)]
    console.print(table(("model", "runtime", "host", "state", "running", "context", "roles"), rows))
    for entry in entries:
        for code in sorted({entry.state, *(host.offer.exclusion or "" for host in entry.hosts)} & _ADVICE.keys()):
            console.print(f"{entry.name} is {code}: {_ADVICE[code].format(entry.name)}.")


def _rows(entry: Entry) -> Iterator[tuple[object, ...]]:
    runtime = f"{entry.runtime} {entry.adapter}"
    if not entry.hosts:
        yield entry.name, runtime, None, entry.state, None, None, None
    for host in entry.hosts:
        offer = host.offer
        roles = [f"{role} {quality:.0%}" for role, quality in offer.quality.items()]
        roles += [f"{role} {code.removeprefix('qualification_')}" for role, code in offer.unqualified.items()]
        context = (
            f"{offer.context} of {offer.reach}" if offer.reach not in (None, offer.context) and offer.context else None
        )
        where = f"{offer.host} ({host.accelerator})" if host.accelerator else offer.host
        running = f"{host.running}/{offer.slots}"
        state = offer.exclusion or entry.state
        yield (
            entry.name,
            runtime,
            where,
            state,
            running,
            context or offer.context or offer.reach,
            ", ".join(roles) or None,
        )


def _show_entry(entry: Entry) -> None:
    def section(title: str, columns: tuple[str, ...], rows: list[tuple[object, ...]]) -> None:
        if rows:
            console.print()
            console.print(table(columns, rows, title=printable(title)))

    section("Record", ("field", "value"), [(field, _plain(field, value)) for field, value in entry.record.items()])
    for host in entry.hosts:
        name, facts = host.offer.host, host.facts
        told = {"revision": facts.runtime, "running": facts.running, "waiting": facts.waiting}
        section(f"Runtime on {name}", ("field", "value"), [row for row in told.items() if row[1] is not None])
        section(f"Qualifications on {name}", ("category", "state", "result"), list(map(_standing, host.qualifications)))
        title = f"Attestation of {name}: {'holds' if host.offer.attested else 'does not hold'} ({host.signature} key)"
        section(
            title,
            ("claim", "basis", "detail"),
            [(on, claim.basis, claim.detail) for on, claim in host.attestation.items()],
        )
    verdicts = ("ok", "invalid", "failed")
    live = [(role, *(counts.get(verdict, 0) for verdict in verdicts)) for role, counts in entry.outcomes.items()]
    section("Live outcomes", ("role", *verdicts), live)
    if found := entry.certificate:
        title = f"Certified as {found.role}: {'' if found.recommended else 'not '}recommended"
        section(
            title, ("check", "result", "detail"), [(on, one.result, one.detail) for on, one in found.findings.items()]
        )
    if entry.degraded:
        console.print(f"\nDegraded: {entry.degraded}.")


def _plain(field: str, value: object) -> object:
    if isinstance(value, dict):
        value = [f"{key} {inner}" for key, inner in value.items()]
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or None
    return decimal(value) if field == "memory" and isinstance(value, int) else value


def _standing(standing: Standing) -> tuple[object, ...]:
    found = standing.qualification
    result = found.detail or "nothing is sent to a function in the worker"
    if found.score:
        result = f"{found.score.right} of {found.score.graded} right, {found.score.low:.0%} to {found.score.high:.0%}"
    elif found.span:
        result = f"stable at {found.span.stable} tokens"
    changed = f" ({', '.join(standing.changed)} changed)" if standing.changed else ""
    return found.category, (standing.exclusion or "qualified") + changed, result


async def _show_hosts(client: AsyncClient, *, as_json: bool) -> None:
    now = client.store.now()
    found = [pair for pair in await catalogue.hosts(client.store, client.secrets, now) if pair[0].runtime == "local"]
    if as_json:
        print_json(
            [
                {"host": host.host, "signature": signed, "current": host.expires > now, "draining": host.draining}
                | {"devices": host.readings.devices, "unreadable": host.readings.unreadable}
                for host, signed in found
            ]
        )
        return
    for host, signature in found:
        state = "stale" if host.expires <= now else "draining" if host.draining else "current"
        rows = [row for device in host.readings.devices for row in _device_rows(device)]
        rows += [(probe, "all", f"unknown: {reason}") for probe, reason in host.readings.unreadable.items()]
        console.print(
            table(("device", "measure", "reading"), rows, title=printable(f"{host.host}: {state}, {signature} key"))
        )


def _device_rows(device: Device) -> Iterator[tuple[str, str, str]]:
    yield device.name, "kind", device.label or device.kind
    if device.memory is not None and device.memory_free is not None:
        shared = ", shared with the system" if device.unified else ""
        yield device.name, "memory", f"{decimal(device.memory_free)} free of {decimal(device.memory)}{shared}"
    forms = {"load": "{:.0%}", "temperature": "{:.0f} °C", "temperature_limit": "{:.0f} °C", "throttled": "{}"}
    for measure, form in (forms | {"energy": "{:,.0f} mWh so far", "battery": "{:.0%}"}).items():
        if (value := getattr(device, measure)) is not None:
            yield device.name, measure, form.format(value)
    yield from ((device.name, measure, f"unknown: {reason}") for measure, reason in device.unknown.items())
