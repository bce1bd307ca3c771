"""Whether each model can be run, and is priced as its provider lists it."""

import os
from collections.abc import Sequence
from decimal import Decimal

from modelfleet.adapters import adapter_for
from modelfleet.cli.checkup.findings import Finding
from modelfleet.config.models import ModelSettings
from modelfleet.domain.evidence import PENDING, Offer
from modelfleet.registry.list_prices import find_listing

_FIXES = {
    "runtime_unreachable": "Start its server, or correct its `url`",
    "runtime_loading": "Wait for it to load",
    "model_missing": "Give its server that model (`ollama pull NAME`), or correct its `model`",
    "remotely_reachable": 'It runs outside the fleet: choose a local model, or set runtime = "cloud"',
    "api_key_missing": "Set that variable where its worker runs, and restart the worker",
}
_ELSEWHERE = ("runtime_unreachable", "model_missing")  # not every host runs every model
_PASSING = ("runtime_loading", PENDING)


async def check_runtime(name: str, model: ModelSettings, offers: Sequence[Offer]) -> list[Finding]:
    """By the word of the workers that run it. Where there is none, it is tried from here."""
    if offers := [offer for offer in offers if offer.exclusion != "evidence_stale"]:
        served = any(not offer.exclusion for offer in offers)
        telling = [offer for offer in offers if not (served and offer.exclusion in _ELSEWHERE)]
        return [_finding(name, model, f"on {offer.host}", offer.exclusion, spare=served) for offer in telling]
    if model.api_key_env and not os.environ.get(model.api_key_env, "").strip():
        return [_finding(name, model, "here", "api_key_missing")]
    if model.cloud:
        return [Finding("runtimes", "ok", f"{name} has its key here, if it needs one; it was not called")]
    connection = adapter_for(model.adapter).connect(model)
    facts = await connection.inspect()
    await connection.close()
    return [_finding(name, model, "here", facts.fault or ("remotely_reachable" if facts.forwards else None))]


def _finding(name: str, model: ModelSettings, where: str, code: str | None, *, spare: bool = False) -> Finding:
    if not code:
        return Finding("runtimes", "ok", f"{name} is ready {where}")
    detail = (
        model.api_key_env
        if code == "api_key_missing"
        else f"{model.model} at {model.url}"
        if model.url
        else model.model
    )
    fix = _FIXES.get(code, "`modelfleet models` says why it is held back")
    harmless = spare or code in _PASSING
    return Finding("runtimes", "warning" if harmless else "fault", f"{name} cannot run {where}: {code} ({detail})", fix)


def check_price(name: str, model: ModelSettings) -> Finding:
    listing = find_listing(model.url, model.model)
    if listing is None:
        return Finding("prices", "ok", f"{name} has no list price to compare with: check it against its bill")
    given = {rate: getattr(model.price, rate) for rate in listing.rates}
    charged = {rate: Decimal((model.price.input or 0) if it is None else it) / 10**6 for rate, it in given.items()}
    if charged == listing.rates:
        return Finding("prices", "ok", f"{name} is priced as {listing.model} is listed")
    low = any(charged[rate] < listed for rate, listed in listing.rates.items())
    effect = "below the list price of {}, so budgets can be overspent" if low else "above the list price of {}"
    text = f"{name} is priced {effect.format(listing.model)}"
    return Finding("prices", "warning", text, f"Unless you pay another rate, set {listing.setting}")
