"""The findings of a certification, and its checks of a model's papers and files."""

from pathlib import Path
from typing import Literal

from msgspec import Struct, json

from modelfleet.config.models import ModelSettings
from modelfleet.config.records import bare_digest
from modelfleet.domain.evidence import RuntimeFacts
from modelfleet.probes import weights

_SAFE_FORMATS = frozenset({"gguf", "safetensors", "onnx"})


class Finding(Struct, frozen=True):
    result: Literal["passed", "failed", "unknown", "not_applicable"]
    detail: str


class Certificate(Struct, frozen=True):
    model: str
    host: str
    role: str
    revision: str | None
    issued: float
    findings: dict[str, Finding]
    recommended: bool  # only if nothing failed and nothing is unknown


read_certificate = json.Decoder(Certificate).decode


def recommends(findings: dict[str, Finding]) -> bool:
    return all(finding.result in ("passed", "not_applicable") for finding in findings.values())


def paper_findings(model: ModelSettings, facts: RuntimeFacts, *, here: bool) -> dict[str, Finding]:
    """Blocks while it reads the weights, which it can only do on their own host (`here`)."""
    provenance = _provenance(model.source or facts.source, model.licence or facts.licence)
    if model.cloud:
        held = Finding("not_applicable", "the provider holds the weights")
        return {"provenance": provenance, "hash": held, "format": held}
    if not facts.weights:
        unread = "the runtime does not say where its weights are: set `weights`"
    elif not here:
        unread = "the weights are on another machine: run this command there"
    else:
        try:
            path = Path(facts.weights)
            return {"provenance": provenance, "hash": _hash(model, facts, path), "format": _format(path)}
        except OSError as error:
            unread = f"the weights cannot be read: {error.strerror}"
    return {"provenance": provenance} | dict.fromkeys(("hash", "format"), Finding("unknown", unread))


def _provenance(source: str | None, licence: str | None) -> Finding:
    if missing := [f"`{field}`" for field, value in (("source", source), ("licence", licence)) if not value]:
        return Finding("unknown", f"its record has no {' and no '.join(missing)}")
    return Finding("passed", f"recorded as from {source}, under {licence}")


def _hash(model: ModelSettings, facts: RuntimeFacts, path: Path) -> Finding:
    actual = weights.digest_of(path)
    if weights.named_digest(facts.weights) not in (None, actual):
        return Finding("failed", f"the file hashes to {actual}, and not to the digest in its name")
    if model.digest is None:
        return Finding("unknown", f"the weights hash to {actual}: check it against the source, and set `digest`")
    if actual.startswith(model.digest) or bare_digest(facts.digest).startswith(model.digest):
        return Finding("passed", f"matches the recorded {model.digest[:12]}")
    return Finding("failed", f"the weights hash to {actual}, but the record says {model.digest}")


def _format(path: Path) -> Finding:
    formats = weights.formats_of(path)
    if unsafe := [f"{name} ({found})" for name, found in formats.items() if found in ("pickle", "code")]:
        return Finding("failed", f"loading could run code: {', '.join(unsafe[:5])}")
    if not formats or not set(formats.values()) <= _SAFE_FORMATS:
        strange = [name for name, found in formats.items() if found not in _SAFE_FORMATS]
        return Finding("unknown", f"not a format that is known to be safe: {', '.join(strange[:5]) or 'no weights'}")
    return Finding("passed", f"{', '.join(sorted(set(formats.values())))}, with no pickle")
