"""Which models the evidence admits for a job. Whatever a requirement needs and nobody knows, excludes."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from modelfleet.config.models import ModelSettings
from modelfleet.domain.evidence import ON_TRIAL, PENDING, Candidate, Health, Offer
from modelfleet.domain.privacy import Boundary
from modelfleet.routing.needs import Needs

# Exclusions by a host that are no mere outage.
_LASTING = (*ON_TRIAL, "remotely_reachable", "qualification_rejected", "qualification_stale")
_SHIFTING = ("over_max_pressure", "attestation_missing")  # a healthy host may yet put these right


class Ask(Struct, frozen=True):
    """What a node asks of its model."""

    needs: Needs
    boundary: Boundary
    host: str | None = None
    on_trial: bool = False
    # What the request holds. A model that is not known to lack these is tried, and its server has the last word.
    media: tuple[str, ...] = ()
    tools: bool = False
    output_format: str | None = None
    overflows: int = 0  # the largest context that the prompt is sure not to fit


class Verdict(Struct, frozen=True, eq=False):
    """A model as a candidate for one ask, local or cloud alike."""

    name: str
    model: ModelSettings
    health: Health
    exclusion: str | None = None
    may_wait: bool = False  # the exclusion comes from evidence, which can change
    standby: bool = False  # it is merely down, so it may stand in a plan as a later try
    hosts: tuple[str, ...] = ()
    context: int | None = None
    energy: float | None = None  # these two: on the worst of its hosts
    pressure: float | None = None
    backlog: float = 0.0  # seconds before a plan that starts with it would be bound

    @property
    def plannable(self) -> bool:
        return self.exclusion is None or self.standby


def admit(name: str, model: ModelSettings, candidate: Candidate, ask: Ask, now: float) -> Verdict:
    health = candidate.health
    if code := _barred(model, ask):
        return Verdict(name, model, health, code)
    offers = [offer for offer in candidate.offers if model.cloud or ask.host in (None, offer.host)]
    offers.sort(key=lambda offer: offer.host)
    current = [offer for offer in offers if offer.expires > now]
    fit = [offer for offer in current if not _unfit(model, offer, ask)]
    ready = [offer for offer in fit if not outage(offer, on_trial=ask.on_trial)]
    healthy = [offer for offer in current if not offer.exclusion]

    if ready:
        code = health.exclusion
    elif fit:
        code = outage(fit[0], on_trial=ask.on_trial)
    elif healthy:
        code = _unfit(model, healthy[0], ask)
    else:
        code = current[0].exclusion if current else "evidence_stale" if offers else "evidence_unknown"
    all_unfit = not fit and bool(healthy) and len(healthy) == len(offers)
    may_wait = code is not None and (not all_unfit or code in _SHIFTING)
    # With no word from any host, only the record can vouch for it.
    choosy = not model.cloud and _rests_on_host(model, ask.needs)
    vouched = bool(fit) or not (current or choosy or _unfit(model, Offer("", 0, now), ask))
    standby = code is not None and vouched and not code.startswith(_LASTING)

    chosen = ready or fit
    hosts: tuple[str, ...] = ()
    if not model.cloud and ask.host:
        hosts = (ask.host,)
    elif not model.cloud and (choosy or len(fit) < len(current)):
        hosts = tuple(dict.fromkeys(offer.host for offer in chosen))
    energy, pressure = worst(offer.energy for offer in chosen), worst(offer.pressure for offer in chosen)
    context = max(filter(None, (context_of(model, offer) for offer in chosen)), default=model.context)
    return Verdict(name, model, health, code, may_wait, standby, hosts, context, energy, pressure)


def _rests_on_host(model: ModelSettings, needs: Needs) -> bool:
    """Whether a node must name the hosts that met its needs, since one that joins later has proved nothing."""
    limits = (needs.max_energy, needs.max_pressure, needs.min_quality, needs.min_context)
    return any(limit is not None for limit in limits) or not model.quality.keys() >= set(needs.role)


def outage(offer: Offer, *, on_trial: bool) -> str | None:
    """Why an offer takes no work now. An attempt can wait at a host that is still qualifying its model."""
    if offer.exclusion == PENDING or (on_trial and offer.exclusion in ON_TRIAL):
        return None
    return offer.exclusion or (None if offer.slots else "no_slots")


def context_of(model: ModelSettings, offer: Offer) -> int | None:
    return min(filter(None, (model.context, offer.reach)), default=None)


def worst(measures: Iterable[float | None]) -> float | None:
    """The greatest, which is unknown if any one is."""
    given = list(measures)
    known = [measure for measure in given if measure is not None]
    return max(known) if known and len(known) == len(given) else None


def _barred(model: ModelSettings, ask: Ask) -> str | None:
    """What the settings alone rule out."""
    needs = ask.needs
    if model.cloud:
        if ask.boundary != "cloud":
            return "outside_boundary"
        if not needs.training and model.trains is not False:
            return "trains_on_content" if model.trains else "training_unknown"
        if needs.max_retention_days is not None:
            if model.retention_days is None:
                return "retention_unknown"
            if model.retention_days > needs.max_retention_days:
                return "retention_too_long"
    elif ask.boundary == "device" and not ask.host:
        return "outside_boundary"
    if not set(needs.role) <= set(model.roles):
        return "role_not_activated"
    if model.context and model.context <= ask.overflows:
        return "context_length_exceeded"
    asked = (ask.output_format,) if ask.output_format else ()
    return "format_unsupported" if _lacks(model.formats, needs.output_format, asked) else None


def _unfit(model: ModelSettings, offer: Offer, ask: Ask) -> str | None:
    """What one host's evidence rules out."""
    needs = ask.needs
    if ask.boundary == "device" and not offer.attested:
        return "attestation_missing"
    context = context_of(model, offer)
    if context and context <= ask.overflows:
        return "context_length_exceeded"
    if needs.min_context and (context or 0) < needs.min_context:
        return "context_too_small" if context else "context_unknown"
    required = [modality for modality in needs.modalities if modality != "text"]
    if _lacks(offer.modalities or model.modalities, required, ask.media):
        return "modality_unsupported"
    if _lacks(_spoken(offer.languages or model.languages), _spoken(needs.languages) or (), ()):
        return "language_unsupported"
    tools = model.tools if offer.tools is None else offer.tools
    if (needs.tools and not tools) or (ask.tools and tools is False):
        return "tools_unsupported"
    return _unqualified(model, offer, needs) or (None if model.cloud else _overloaded(offer, needs))


def _unqualified(model: ModelSettings, offer: Offer, needs: Needs) -> str | None:
    qualities: dict[str, float] = {**model.quality, **offer.quality}  # type: ignore[dict-item]
    for role in needs.role:
        if role in offer.unqualified:
            return offer.unqualified[role]
        if not model.cloud and role not in qualities:
            return "qualification_missing"
    if needs.min_quality is not None:
        if not needs.role or not qualities.keys() >= set(needs.role):
            return "quality_unknown"
        if any(qualities[role] < needs.min_quality for role in needs.role):
            return "quality_too_low"
    return None


def _overloaded(offer: Offer, needs: Needs) -> str | None:
    if needs.max_energy is not None and (offer.energy is None or offer.energy > needs.max_energy):
        return "energy_unknown" if offer.energy is None else "over_max_energy"
    if needs.max_pressure is not None and (offer.pressure is None or offer.pressure > needs.max_pressure):
        return "pressure_unknown" if offer.pressure is None else "over_max_pressure"
    return None


def _lacks(offered: Sequence[str] | None, required: Sequence[str], used: Sequence[str]) -> bool:
    return bool(required) if offered is None else not {*required, *used} <= set(offered)


def _spoken(tags: Sequence[str] | None) -> list[str] | None:
    """`pt-BR` and `PT` are one language."""
    return None if tags is None else [tag.replace("_", "-").partition("-")[0].lower() for tag in tags]


def latency_of(health: Health) -> float | None:
    """Seconds from now to the end of an attempt."""
    return None if health.seconds is None or health.queue_wait is None else health.seconds + health.queue_wait
