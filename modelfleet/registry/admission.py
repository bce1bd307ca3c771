"""What the registry's records say for or against a model on one host. Pure."""

from collections.abc import Iterable

from msgspec.structs import replace

from modelfleet.config.models import ModelSettings
from modelfleet.config.records import QualificationPolicy, bare_digest
from modelfleet.domain.evidence import Offer, RuntimeFacts
from modelfleet.probes.runtime import Location
from modelfleet.probes.weights import named_digest
from modelfleet.registry import suites
from modelfleet.registry.qualification import GENERAL, Binding, Qualification, fingerprint
from modelfleet.store.registry import Marks


def revision_of(model: ModelSettings, facts: RuntimeFacts) -> str:
    return fingerprint(model.model, facts.digest, facts.quantisation, facts.template)


def binding_of(
    model: ModelSettings, facts: RuntimeFacts, *, host: str, adapter: str, policy: QualificationPolicy
) -> Binding:
    """Where the runtime gives no digest or revision, the model's name and address stand for them."""
    return Binding(
        digest=facts.digest or f"name:{model.model}",
        quantisation=facts.quantisation or model.quantisation,
        template=facts.template,
        runtime=facts.runtime or f"at:{fingerprint(model.url)}",
        context=context_limit(model, facts),
        concurrency=model.concurrency,
        host=host,
        adapter=f"{model.adapter} {adapter} {fingerprint(model.options)}",
        policy=fingerprint(policy.model_dump()),
    )


def context_limit(model: ModelSettings, facts: RuntimeFacts) -> int | None:
    return min((limit for limit in (model.context, facts.context) if limit), default=None)


def unfit_runtime(model: ModelSettings, facts: RuntimeFacts, location: Location) -> str | None:
    if location.place == "public" or facts.forwards:
        return "remotely_reachable"
    if facts.fault:
        return facts.fault
    stated, found = model.quantisation, facts.quantisation
    return "evidence_inconsistent" if stated and found and stated.lower() != found.lower() else None


def held_back(name: str, model: ModelSettings, facts: RuntimeFacts, marks: Marks) -> str | None:
    """What only a person can lift."""
    if model.digest and not facts.digest:
        return "evidence_unknown"
    if facts.digest and not weights_accepted(name, model, facts, marks):
        return "weights_changed"
    return degraded(name, revision_of(model, facts), marks)


def degraded(name: str, revision: str, marks: Marks) -> str | None:
    return "degraded" if marks.why_degraded(name, revision) else None


def weights_accepted(name: str, model: ModelSettings, facts: RuntimeFacts, marks: Marks) -> bool:
    if model.digest:
        found = (facts.digest, named_digest(facts.weights))
        return any(bare_digest(digest).startswith(model.digest) for digest in found if digest)
    return facts.digest in marks.accepted(name, model.model)


def with_roles(offer: Offer, qualifications: Iterable[Qualification], binding: Binding, now: float) -> Offer:
    """Add each role's own result. None of them speaks for another."""
    quality, unqualified, expires = {}, {}, offer.expires
    for found in qualifications:
        if found.category == GENERAL:
            continue
        if code := found.exclusion(suites.current_binding(found.category, found.binding.suite, binding), now):
            unqualified[found.category] = code
        elif found.score:
            quality[found.category] = found.score.quality or 0.0
            expires = min(expires, found.expires)
    return replace(offer, quality=quality, unqualified=unqualified, expires=expires)
