"""Where a process finds its fleet."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Site:
    config: Path
    data: Path
    redis: str | None = field(repr=False)  # None means the embedded server; a URL may hold a password

    @classmethod
    def locate(
        cls, *, config: str | Path | None = None, data: str | Path | None = None, redis: str | None = None
    ) -> Self:
        """What is not given comes from the environment, and then from the current folder."""
        return cls(
            config=Path(config or os.environ.get("MODELFLEET_CONFIG") or "fleet.toml").absolute(),
            data=Path(data or os.environ.get("MODELFLEET_DATA") or ".modelfleet").absolute(),
            redis=redis or os.environ.get("MODELFLEET_REDIS_URL") or None,
        )

    @property
    def environment(self) -> dict[str, str]:
        """The variables under which a child process finds the same fleet."""
        return {
            "MODELFLEET_CONFIG": str(self.config),
            "MODELFLEET_DATA": str(self.data),
            "MODELFLEET_REDIS_URL": self.redis or "",
        }
