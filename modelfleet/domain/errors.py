"""The one error that users see, with a stable code."""

# Codes that are absent here describe bad input, and answer 400.
_STATUS = {
    "invalid_api_key": 401,
    "budget_exceeded": 402,
    "approval_required": 403,
    "approval_denied": 403,
    "permission_denied": 403,
    "model_not_found": 404,
    "not_found": 404,
    "method_not_allowed": 405,
    "conflict": 409,
    "storage_full": 413,
    "request_too_large": 413,
    "rate_limit_exceeded": 429,
    "backlog_full": 429,
    "cancelled": 499,
    "internal_error": 500,
    "provider_error": 502,
    "provider_quota_spent": 502,
    "provider_key_refused": 502,
    "provider_unreachable": 502,
    "malformed_reply": 502,
    "validation_failed": 502,
    "stream_interrupted": 502,
    "worker_lost": 502,
    "dispatch_refused": 502,
    "no_eligible_provider": 503,
    "store_unavailable": 503,
    "not_ready": 503,
    "deadline_exceeded": 504,
    "provider_timeout": 504,
}


class FleetError(Exception):
    """A failure whose message names the cause and, where there is one, the fix.

    The message may quote content, so it goes to the caller only. Logs and spans get the code.
    """

    def __init__(self, code: str, message: str, *, job: str | None = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.job = job
        self.retry_after = retry_after

    @property
    def status(self) -> int:
        return status_of(self.code)


def status_of(code: str) -> int:
    """The HTTP status that answers an error code."""
    return _STATUS.get(code, 400)
