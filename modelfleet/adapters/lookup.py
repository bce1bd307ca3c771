"""Finds adapters by name."""

import functools
import importlib
from typing import cast

from modelfleet.adapters.base import Adapter
from modelfleet.config.parsing import nearest
from modelfleet.config.settings import Settings
from modelfleet.domain.errors import FleetError

_BUILT_IN = ("anthropic", "ollama", "openai", "python")


@functools.cache
def adapter_for(name: str) -> Adapter:
    """A built-in adapter, or one from the entry point group `modelfleet.adapters`."""
    if name in _BUILT_IN:
        return cast(Adapter, importlib.import_module(f"modelfleet.adapters.{name}").adapter)
    from importlib.metadata import entry_points

    plugins = entry_points(group="modelfleet.adapters")
    if name not in plugins.names:
        hint = nearest(name, [*_BUILT_IN, *plugins.names])
        raise FleetError("invalid_config", f"no adapter is named {name!r}{hint}")
    return cast(Adapter, plugins[name].load())


def check_adapters(settings: Settings) -> None:
    """Raises FleetError for an adapter that is not installed, or options that it does not take."""
    for name, model in settings.models.items():
        try:
            adapter_for(model.adapter).check(model)
        except FleetError as error:
            raise FleetError("invalid_config", f"models.{name}: {error.message}") from None
