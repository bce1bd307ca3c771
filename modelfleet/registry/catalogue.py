"""From what workers have published to the candidates that routing sees."""

import asyncio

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
    """Each worker's last evidence, current or not."""
    found = []
    for source, published in sorted((await registry.evidence(store)).items()):
        try:
            evidence, signature = verify(published, secrets)
            if evidence.expires + _FORGOTTEN_AFTER > now:
                found.append((evidence, signature))
                continue
        except DecodeError:
            logs.warning("evidence_unreadable", worker=source)
        await registry.withdraw_evidence(store, source)
    return found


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
