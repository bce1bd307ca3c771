"""Every check, in the order in which each needs the last."""

import asyncio
import time

from modelfleet.adapters import check_adapters
from modelfleet.cli.checkup.findings import Finding
from modelfleet.cli.checkup.keys import check_key_files, check_keys_fit
from modelfleet.cli.checkup.models import check_price, check_runtime
from modelfleet.cli.checkup.redis import check_redis
from modelfleet.cli.checkup.workers import check_clocks, check_placement, check_workers
from modelfleet.client import AsyncClient
from modelfleet.config.settings import Settings, read_settings
from modelfleet.config.site import Site
from modelfleet.domain.errors import FleetError
from modelfleet.domain.evidence import Offer
from modelfleet.registry import catalogue
from modelfleet.store import presence

_AREAS = ("config", "redis", "keys", "workers", "clocks", "runtimes", "prices")


async def examine(site: Site) -> list[Finding]:
    findings = check_key_files(site)
    published: Settings | None = None
    offers: dict[str, tuple[Offer, ...]] = {}
    try:
        async with AsyncClient.at(site) as client:
            await client.store.greet()
            findings += await check_redis(client.store)
            reports = await presence.reports(client.store)
            findings += check_clocks(time.time() - client.store.now(), reports)
            published = await client.published.refresh()  # whatever keys this machine has
            findings += check_workers(published, reports) + await check_keys_fit(site, client.store)
            findings += check_placement(published, reports)
            offers = await _offers(client, published)
    except FleetError as error:
        findings.append(_out_of_reach(site, error))
    written, finding = _check_config(site, published)
    findings.append(finding)
    models = (written or published or Settings()).models
    runtimes = (check_runtime(name, model, offers.get(name, ())) for name, model in models.items())
    for found in await asyncio.gather(*runtimes):
        findings += found
    findings += [check_price(name, model) for name, model in models.items() if model.cloud]
    return sorted(findings, key=lambda finding: _AREAS.index(finding.area))


async def _offers(client: AsyncClient, settings: Settings) -> dict[str, tuple[Offer, ...]]:
    try:
        secrets = client.secrets
    except FleetError:  # this role's keys cannot verify a host's word
        return {}
    candidates = (await catalogue.load(client.store, settings, secrets, client.store.now())).candidates
    return {name: candidate.offers for name, candidate in candidates.items()}


def _out_of_reach(site: Site, error: FleetError) -> Finding:
    if error.code == "not_ready":
        return Finding("workers", "fault", "No router has run on this store", "Start `modelfleet worker route`")
    if error.code == "store_unavailable" and not site.redis:
        return Finding("redis", "warning", f"No fleet runs on {site.data}", "Start it with `modelfleet up`")
    return Finding("redis", "fault", error.message, "Start Redis, or correct --redis or MODELFLEET_REDIS_URL")


def _check_config(site: Site, published: Settings | None) -> tuple[Settings | None, Finding]:
    if published and not site.config.exists():
        return None, Finding("config", "ok", "There is no fleet.toml here; the router's was read from the store")
    try:
        written = read_settings(site.config)
        check_adapters(written)
    except FleetError as error:
        meanwhile = ". Until then the fleet keeps its last good settings" if published else ""
        fix = f"Correct the file{meanwhile}" if site.config.exists() else "Run `modelfleet init`"
        return None, Finding("config", "fault", error.message, fix)
    if not written.routes:
        return written, Finding("config", "warning", f"{site.config} has no route", "Add a [routes.NAME] table")
    if published and published != written:
        text = f"The fleet runs on other settings than {site.config}"
        return written, Finding("config", "warning", text, "Give every router the same file")
    return written, Finding("config", "ok", f"{site.config} is valid")
