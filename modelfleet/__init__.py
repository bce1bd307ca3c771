"""A worker fleet for model requests, on Celery and Redis."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from modelfleet.client import AsyncClient, AsyncJob, Client, JobHandle
    from modelfleet.domain.errors import FleetError
    from modelfleet.domain.jobs import Result

__all__ = ["AsyncClient", "AsyncJob", "Client", "FleetError", "JobHandle", "Result"]
_HOMES = {"FleetError": "domain.errors", "Result": "domain.jobs"}


def __getattr__(name: str) -> object:
    """Imports on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'modelfleet' has no attribute {name!r}")
    return getattr(importlib.import_module(f"modelfleet.{_HOMES.get(name, 'client')}"), name)
