"""`[notices.NAME]`: how a backend learns that a job has ended."""

from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from modelfleet.config.base import Name, Section
from modelfleet.config.parsing import nearest
from modelfleet.domain.errors import FleetError

_Variable = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]


class Notice(Section):
    """A webhook, or a Celery task of the backend's own. Secrets stay in the router's environment."""

    url: str | None = None
    secret_env: _Variable = "MODELFLEET_WEBHOOK_SECRET"
    task: str | None = None
    queue: str = "celery"
    broker_env: _Variable | None = None
    keys: tuple[Name, ...] | None = None  # the API keys that may ask for it; None means all

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.url) == bool(self.task):
            raise ValueError("give either `url` or `task`")
        if self.task and not self.broker_env:
            raise ValueError("a `task` needs `broker_env`, the variable that holds its broker's URL")
        parts = urlsplit(self.url or "")
        if self.url and (parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc):
            raise ValueError("`url` must start with http:// or https://, and hold no credentials")
        return self


class JobNotices(Section):
    # A name, so that no caller can make the fleet call an address that fleet.toml does not hold.
    notify: Name | None = None

    @property
    def wants_notice(self) -> bool:
        return self.notify is not None


class FleetNotices(Section):
    notices: dict[Name, Notice] = Field(default_factory=dict)

    def check_notice(self, name: str, key: str | None) -> None:
        """Raises FleetError unless this API key (None: the administrator's) may ask for the notice."""
        allowed = [n for n, notice in self.notices.items() if key is None or notice.keys is None or key in notice.keys]
        if name not in allowed:
            hint = nearest(name, allowed) or ". Add it to fleet.toml as [notices.NAME]"
            raise FleetError("invalid_request", f"fleet.notify: no notice is named {name!r}{hint}")
