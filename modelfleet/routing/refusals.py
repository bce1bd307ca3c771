"""Exclusions in words, and the error of a job that has no plan."""

from collections.abc import Sequence

from modelfleet.domain.jobs import Failure
from modelfleet.routing.decision import Exclusion

_MOST_NAMED = 8
_MONEY = frozenset({"over_budget", "over_max_cost", "over_max_expected_cost"})
_CEILING = "counting output at `max_tokens` and any media at the model's whole `context`"
# The other codes come from hosts and providers.
_MEANINGS = {
    "outside_boundary": "the content may not go there",
    "cloud_not_approved": 'vetting needs cloud_fallback = "allow" to use the cloud',
    "trains_on_content": "its provider trains on content",
    "training_unknown": "its entry does not say `trains = false`",
    "retention_too_long": "its provider keeps content for too long",
    "retention_unknown": "its entry gives no `retention_days`",
    "role_not_activated": "the role is not among its `roles`",
    "qualification_missing": "not qualified in the role: run `modelfleet qualify`",
    "quality_unknown": "`min_quality` needs a `role`, and a benchmark result in it",
    "quality_too_low": "its benchmark result is under `min_quality`",
    "context_length_exceeded": "the prompt has more words than its context has tokens",
    "context_too_small": "its context is under `min_context`",
    "context_unknown": "its entry gives no `context`",
    "modality_unsupported": "a modality is not among its `modalities`",
    "language_unsupported": "a language is not among its `languages`",
    "format_unsupported": "the output format is not among its `formats`",
    "tools_unsupported": "it is not known to call tools",
    "reviews_itself": "it is the reviewer, so it cannot also answer",
    "attestation_missing": "its host has no attestation for the device boundary",
    "evidence_unknown": "no worker offers it",
    "evidence_stale": "its workers have fallen silent",
    "breaker_open": "it keeps failing",
    "misses_deadline": "it usually takes longer than the time left",
    "latency_unknown": "it has not been timed yet: run `modelfleet qualify`",
    "energy_unknown": "its host cannot measure energy",
    "pressure_unknown": "its host cannot measure pressure",
    "over_max_pressure": "its hosts are over `max_pressure`",
    "over_max_latency": "it could take longer than `max_latency`",
    "over_max_energy": "it could use more than `max_energy`",
    "over_max_failure": "it fails more often than `max_failure`",
    "over_max_fallback_exposure": "a fallback would run more often than `max_fallback_exposure`",
    "over_max_expected_cost": "it is expected to cost more than `max_expected_cost`",
    "over_max_cost": f"it could cost more than `max_cost`, {_CEILING}",
    "over_budget": f"it could cost more than the budget has left, {_CEILING}",
}


def meaning(code: str) -> str:
    return _MEANINGS.get(code, "see `modelfleet models`")


def refusal(exclusions: Sequence[Exclusion], *, may_wait: bool) -> Failure:
    codes = {exclusion.code for exclusion in exclusions}
    if codes & _MONEY and not may_wait:
        code = "budget_exceeded"
    elif "context_length_exceeded" in codes and not may_wait:
        code = "context_length_exceeded"
    else:
        code = "no_eligible_provider"
    reasons = [f"{e.model}: {meaning(e.code)} ({e.code})" for e in exclusions[:_MOST_NAMED]]
    if len(exclusions) > _MOST_NAMED:
        reasons.append(f"and {len(exclusions) - _MOST_NAMED} more")
    return Failure(code, f"No model can serve this job. {'; '.join(reasons) or 'None lists the role in its `roles`'}")
