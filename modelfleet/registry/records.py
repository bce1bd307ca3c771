"""The registry as people read it, and the decisions that only they take."""

from msgspec import Struct, to_builtins

from modelfleet.config.models import ModelSettings
from modelfleet.config.parsing import nearest
from modelfleet.config.records import ModelRecord
from modelfleet.config.settings import Settings
from modelfleet.domain.errors import FleetError
from modelfleet.domain.evidence import Accelerator, Offer, RuntimeFacts
from modelfleet.domain.jobs import Json
from modelfleet.domain.privacy import Runtime
from modelfleet.probes.attestation import Attestation
from modelfleet.registry import admission, catalogue, placement, suites
from modelfleet.registry.certificates import Certificate, read_certificate
from modelfleet.registry.evidence import CLOUD, Signature
from modelfleet.registry.qualification import Binding, Qualification, read_qualification
from modelfleet.store import health, registry
from modelfleet.store.connection import Store
from modelfleet.store.secrets import Secrets


class Standing(Struct, frozen=True):
    qualification: Qualification
    exclusion: str | None
    changed: list[str]  # the bound fields that made it stale


class Placement(Struct, frozen=True):
    offer: Offer
    signature: Signature
    facts: RuntimeFacts
    accelerator: Accelerator | None
    attestation: Attestation
    running: int
    qualifications: list[Standing]


class Entry(Struct, frozen=True):
    name: str
    adapter: str
    runtime: Runtime
    model: str
    state: str  # `ready`, or an exclusion code
    record: Json
    hosts: list[Placement]
    outcomes: dict[str, dict[str, int]]  # live, by role
    degraded: str | None  # why
    certificate: Certificate | None  # of the current revision


def model_named(settings: Settings, name: str) -> ModelSettings:
    if name not in settings.models:
        raise FleetError("model_not_found", f"No model is named {name[:100]!r}{nearest(name, settings.models)}")
    return settings.models[name]


async def entries(store: Store, settings: Settings, secrets: Secrets) -> list[Entry]:
    now = store.now()
    marks, healths = await registry.marks(store), await health.read(store)
    outcomes, certificates = await registry.outcomes(store), await registry.certificates(store)
    placements: dict[str, list[Placement]] = {name: [] for name in settings.models}
    for host, signature in await catalogue.hosts(store, secrets, now):
        stored = await registry.qualifications(store, CLOUD if host.runtime == "cloud" else host.host)
        qualifications = sorted(map(read_qualification, stored), key=lambda found: found.category)
        for name, found in host.models.items():
            if name in placements and settings.models[name].runtime == host.runtime:
                offer = catalogue.checked(found.offer, host, signature, now)
                standings = [_standing(one, found.binding, now) for one in qualifications if one.model == name]
                placements[name].append(
                    Placement(
                        offer, signature, found.facts, found.accelerator, found.attestation, found.running, standings
                    )
                )
    listed = []
    for name, model in settings.models.items():
        hosts = sorted(placements[name], key=lambda host: (host.offer.exclusion is not None, -host.offer.expires // 60))
        state = hosts[0].offer.exclusion if hosts else "evidence_unknown"
        revisions = [host.offer.revision for host in hosts]
        certificate = read_certificate(certificates[name]) if name in certificates else None
        listed.append(
            Entry(
                name=name,
                adapter=model.adapter,
                runtime=model.runtime,
                model=model.model,
                state=state or (healths[name].exclusion if name in healths else None) or "ready",
                record=_record(model, hosts[0].facts if hosts else RuntimeFacts()),
                hosts=hosts,
                outcomes=outcomes.get(name, {}),
                degraded=next(filter(None, (marks.why_degraded(name, revision) for revision in revisions)), None),
                certificate=certificate if certificate and certificate.revision in revisions else None,
            )
        )
    return listed


async def accept_weights(store: Store, settings: Settings, secrets: Secrets, name: str) -> set[str]:
    """Returns the digests that are new. Those that a host still serves stay accepted, so hosts can change in turn."""
    model = model_named(settings, name)
    if model.digest:
        raise FleetError("conflict", f"fleet.toml pins the weights of {name}. To accept others, change its `digest`.")
    now = store.now()
    hosts = [
        host
        for host, signed in await catalogue.hosts(store, secrets, now)
        if signed != "invalid" and host.expires > now
    ]
    served = {digest for host in hosts if name in host.models and (digest := host.models[name].facts.digest)}
    if new := served - set((await registry.marks(store)).accepted(name, model.model)):
        await registry.accept_weights(store, name, model.model, served)
    return new


def _standing(qualification: Qualification, host: Binding, now: float) -> Standing:
    current = suites.current_binding(qualification.category, qualification.binding.suite, host)
    return Standing(qualification, qualification.exclusion(current, now), qualification.binding.changes(current))


def _record(model: ModelSettings, facts: RuntimeFacts) -> Json:
    """What fleet.toml says, with its gaps filled by the runtime."""
    told = to_builtins(facts) | {"memory": placement.need(model, facts)}
    stated = model.model_dump(mode="json", include=set(ModelRecord.model_fields))
    record = {field: told.get(field) if value is None else value for field, value in stated.items()}
    return record | {"context": admission.context_limit(model, facts), "max_output": model.max_output}
