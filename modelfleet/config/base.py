"""What every section of fleet.toml is made of."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainSerializer, StringConstraints

from modelfleet.domain.money import Money, format_money, parse_money


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


_MILLION = 10**6

# str() gives back the digits of a TOML number as they were typed, so no float is ever computed with.
Amount = Annotated[Money, BeforeValidator(lambda value: parse_money(str(value))), PlainSerializer(format_money)]
Rate = Annotated[
    Money,
    BeforeValidator(lambda value: parse_money(str(value), per=_MILLION)),
    PlainSerializer(lambda rate: format_money(rate * _MILLION)),
]
Pattern = Annotated[str, AfterValidator(_compiles)]
# Names end up in queue names and Redis keys.
NAME = r"^[A-Za-z0-9][A-Za-z0-9._:/-]{0,99}$"
Name = Annotated[str, StringConstraints(pattern=NAME)]
Role = Literal["orchestrator", "coding", "reasoning", "vision", "voice", "fast", "embedding", "reranker"]
Modality = Literal["text", "image", "audio", "file"]


class Budget(Section):
    limit: Amount
    per: Literal["hour", "day", "week", "month", "total"] = "day"  # calendar periods, in UTC
