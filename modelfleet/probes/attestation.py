"""What a host can show, and what its operator declares, about content staying on the machine."""

from typing import Literal, TypeAlias, get_args

from msgspec import Struct

from modelfleet.config.records import Channel, ModelRecord
from modelfleet.domain.evidence import RuntimeFacts
from modelfleet.probes.runtime import Location


class Claim(Struct, frozen=True, array_like=True):
    basis: Literal["checked", "declared", "failed"]
    detail: str


Attestation: TypeAlias = dict[str, Claim]


def attest(record: ModelRecord, facts: RuntimeFacts, location: Location, *, enrolled: bool) -> Attestation:
    declared = (
        Claim("declared", "by the operator, who enrolled this host")
        if enrolled
        else Claim("failed", "nobody has declared it: enrol this host with `modelfleet keys enrol`")
    )
    claims = {"runtime_health": Claim("failed", facts.fault) if facts.fault else Claim("checked", "it answers")}
    if location.exposed:
        claims["closed_to_network"] = Claim("failed", "other machines can reach its port: bind it to 127.0.0.1")
    else:
        claims["closed_to_network"] = declared if location.exposed is None else Claim("checked", "no outside port")
    claims |= dict.fromkeys(get_args(Channel), declared)
    claims |= dict.fromkeys(("prompts", "sources", "answers"), _transport(facts, location))
    if facts.offline:
        claims["telemetry"] = Claim("checked", "the runtime reports its cloud features off")
    return claims | dict.fromkeys(record.leaves_device, Claim("failed", "listed in `leaves_device`"))


def holds(attestation: Attestation) -> bool:
    return bool(attestation) and all(claim.basis != "failed" for claim in attestation.values())


def _transport(facts: RuntimeFacts, location: Location) -> Claim:
    if facts.forwards:
        return Claim("failed", "the runtime forwards this model to another machine")
    if not location.on_machine:
        return Claim("failed", "the runtime's address is not a loopback one")
    return Claim("checked", "in the worker's process" if location.place == "process" else "over loopback, no proxy")
