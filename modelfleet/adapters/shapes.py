"""Names the place where a request has the wrong shape, once a translation has tripped on it.

Requests are not checked beforehand, which would cost every good one a second pass.
"""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import msgspec
from msgspec import Struct

from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Json

_P = ParamSpec("_P")
_T = TypeVar("_T")


class _Typed(Struct):
    type: str


class _Image(Struct):
    url: str


class _Part(_Typed):
    text: str | None = None
    image_url: _Image | None = None
    file: Json | None = None
    source: _Typed | None = None
    cache_control: Json | None = None
    content: "str | list[_Part] | None" = None


class _Function(Struct):
    name: str
    arguments: str | None = None


class _Call(Struct):
    id: str
    function: _Function


class _Message(Struct):
    role: str
    content: str | list[_Part] | None = None
    tool_calls: list[_Call] | None = None


class _Tool(Struct):
    function: _Function | None = None


class _Format(_Typed):
    json_schema: Json | None = None


class _Request(Struct):
    messages: list[_Message] = []
    tools: list[_Tool] | None = None
    thinking: _Typed | None = None


class ChatShape(_Request):
    response_format: _Format | None = None
    options: Json | None = None


class MessagesShape(_Request):
    system: str | list[_Part] | None = None
    tool_choice: _Typed | None = None


def translating(shape: type[_Request]) -> Callable[[Callable[_P, _T]], Callable[_P, _T]]:
    """For a function whose last positional argument is a request: what it trips on is reported as bad input."""

    def guard(function: Callable[_P, _T]) -> Callable[_P, _T]:
        @functools.wraps(function)
        def guarded(*args: _P.args, **kwargs: _P.kwargs) -> _T:
            try:
                return function(*args, **kwargs)
            except (KeyError, TypeError, AttributeError, ValueError) as error:
                raise FleetError("invalid_request", _complaint(args[-1], shape, error)) from None

        return guarded

    return guard


def _complaint(request: object, shape: type[_Request], error: Exception) -> str:
    try:
        msgspec.convert(request, shape)
    except msgspec.ValidationError as invalid:
        return f"The request has the wrong shape. {str(invalid).replace('`$.', '`')}."
    if isinstance(error, KeyError):
        return f"A part of the request lacks its field {error}."
    return f"A part of the request has the wrong shape: {error}."
