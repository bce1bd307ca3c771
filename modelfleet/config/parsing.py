"""Validation whose errors give the place of a fault and the nearest valid name."""

import difflib
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from modelfleet.config.base import NAME
from modelfleet.domain.errors import FleetError

M = TypeVar("M", bound=BaseModel)
_MOST_FAULTS = 10


def parse(model: type[M], given: object, *, code: str, within: tuple[str, ...] = ()) -> M:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        faults = [_describe(model, fault, within) for fault in error.errors()[:_MOST_FAULTS]]
    raise FleetError(code, "\n".join(faults))


def nearest(name: str, valid: Iterable[str]) -> str:
    """A clause that suggests the valid name closest to a wrong one, or else lists them."""
    names = sorted(valid)
    if close := difflib.get_close_matches(name[:100].lower(), names, n=1):
        return f". Did you mean {close[0]!r}?"
    return f". Choose from: {', '.join(names[:40])}" if names else ""


def _describe(model: type[BaseModel], fault: ErrorDetails, within: tuple[str, ...]) -> str:
    path = [str(part)[:100] for part in fault["loc"] if part != "[key]"]
    match fault["type"]:
        case "extra_forbidden":
            reason = f"unknown key{nearest(path[-1], _keys_at(model, path[:-1]))}"
        case "literal_error":
            choices = re.findall(r"'([^']*)'", fault["ctx"]["expected"])
            reason = f"{str(fault['input'])[:100]!r} is not allowed{nearest(str(fault['input']), choices)}"
        case "string_pattern_mismatch" if fault["ctx"]["pattern"] == NAME:
            reason = "a name has up to 100 letters, digits and `._:/-`, and starts with a letter or a digit"
        case "missing":
            reason = "missing"
        case "model_type" | "dict_type":
            reason = "expected a table of keys and values"
        case "tuple_type":
            reason = "expected a list, in square brackets"
        case _:
            reason = fault["msg"].removeprefix("Value error, ")
    place = ".".join([*within, *path])
    return f"{place}: {reason}" if place else reason


def _keys_at(model: type[BaseModel], path: list[str]) -> list[str]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    for index, part in enumerate(path):
        # Parts that are not fields are the user's own names, or places in a list.
        if part in fields and (inner := next(_models_in(fields[part].annotation), None)):
            return _keys_at(inner, path[index + 1 :])
    return list(fields)


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
