"""From what workers have published to the candidates that routing sees."""

import asyncio
from collections.abc import Sequence

from msgspec import DecodeError
from msgspec.structs import replace

from modelfleet.config.settings import Settings
from modelfleet.domain.evidence import Candidate, Catalogue, Health, Offer
from modelfleet.registry.evidence import HostEvidence, Signature, verify
from modelfleet.store import health, registry
from modelfleet.store.connection import Store
from modelfleet.store.secrets import Secrets
from modelfleet.telemetry import logs

_FORGOTTEN_AFTER = 3600  # seconds


async def hosts(store: Store, secrets: Secrets, now: float) -> list[tuple[HostEvidence, Signature]]:
    """The last evidence of each host's local and cloud role, current or not."""
    by_host: dict[tuple[str, str], list[tuple[HostEvidence, Signature, str]]] = {}
    gone = []
    for source, published in (await registry.evidence(store)).items():
        try:
            evidence, signature = verify(published, secrets)
            by_host.setdefault((evidence.runtime, evidence.host), []).append((evidence, signature, source))
        except DecodeError:
            logs.warning("evidence_unreadable", worker=source)
            gone.append(source)
    found = []
    for _, workers in sorted(by_host.items()):
        (latest, signature, source), *others = sorted(workers, key=lambda worker: -worker[0].expires)
        gone += [source for evidence, _, source in others if evidence.expires <= now]
        if latest.expires + _FORGOTTEN_AFTER > now:
            found.append((_beside(latest, [other for other, _, _ in others if other.expires > now]), signature))
        else:
            gone.append(source)
    for source in gone:
        await registry.withdraw_evidence(store, source)
    return found


def _beside(latest: HostEvidence, others: Sequence[HostEvidence]) -> HostEvidence:
    """A host may have several workers, as during an upgrade. It has drained only once all of them have."""
    models = dict(latest.models)
    for other in others:
        for name in models.keys() & other.models.keys():
            models[name] = replace(models[name], running=models[name].running + other.models[name].running)
    return replace(latest, models=models, draining=latest.draining and all(other.draining for other in others))


async def load(store: Store, settings: Settings, secrets: Secrets, now: float) -> Catalogue:
    published, healths = await asyncio.gather(hosts(store, secrets, now), health.read(store))
    candidates = {}
    for name, model in settings.models.items():
        offers = tuple(
            checked(evidence.models[name].offer, evidence, signature, now)
            for evidence, signature in published
            if name in evidence.models and evidence.runtime == model.runtime
        )
        candidates[name] = Candidate(name, offers, healths.get(name, Health()))
    return Catalogue(candidates)


def checked(offer: Offer, evidence: HostEvidence, signature: Signature, now: float) -> Offer:
    """The offer, with no more credit than its signature and its age allow."""
    if signature == "invalid" or offer.host != evidence.host:
        return replace(offer, slots=0, attested=False, exclusion="evidence_inconsistent")
    if evidence.expires <= now or (offer.expires <= now and offer.slots):
        return replace(offer, slots=0, attested=False, exclusion="evidence_stale")
    return offer if signature == "enrolled" else replace(offer, attested=False)
