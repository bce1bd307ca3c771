"""Checks the settings of a model that is called over HTTP."""

import re
from typing import Any

from pydantic import Field, field_validator

from modelfleet.config.base import Section
from modelfleet.config.models import ModelSettings
from modelfleet.config.parsing import parse
from modelfleet.domain.errors import FleetError


class HttpOptions(Section):
    fields: dict[str, Any] = Field({})  # sent with every request that does not set them itself

    @field_validator("fields")
    @classmethod
    def _unplanned(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if planned := fields.keys() & {"model", "messages", "n", "stream", "max_tokens", "max_completion_tokens"}:
            raise ValueError(f"the fleet sets `{min(planned)}` itself")
        return fields


def check_settings(schema: type[HttpOptions], model: ModelSettings) -> None:
    # Whatever format it is called in.
    if not model.cloud and re.search(r"(:|:.*-)cloud$", model.model, re.IGNORECASE):
        raise FleetError("invalid_config", f'Ollama sends {model.model!r} to its cloud. Set runtime = "cloud"')
    try:
        parse(schema, model.options, code="invalid_config")
    except FleetError as error:
        raise FleetError(error.code, f"options.{error.message}") from None
