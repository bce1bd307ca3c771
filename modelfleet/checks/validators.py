"""The deterministic validators. Each yields the reasons why an answer cannot be served."""

from collections.abc import Iterator

import msgspec

from modelfleet.checks.functions import refusal_by
from modelfleet.checks.reading import answer_in, clipped, json_in, normal, unfenced
from modelfleet.config.checks import Validation
from modelfleet.config.schemas import compile_schema, explicable
from modelfleet.context.finding import first_found, plain, strings_in
from modelfleet.domain.jobs import Json


def faults(validation: Validation, message: Json, request: Json, answer: str | None) -> Iterator[str]:
    """`answer` is the route's pattern for the part that holds the label."""
    text, calls = message.get("content") or "", message.get("tool_calls") or ()
    if validation.tools:
        yield from _tool_faults(calls, request)
    if validation.max_chars and len(text) > validation.max_chars:
        yield f"it has {len(text)} characters, and at most {validation.max_chars} are allowed"
    if kind := forbidden(validation, message):
        yield f"it holds something that is forbidden ({kind})"
    # A turn that calls tools is not yet the answer whose form is prescribed.
    if not (calls and request.get("tools")):
        yield from _form_faults(validation, text.strip(), answer)
    if validation.function:
        written = text or (msgspec.json.encode(calls).decode() if calls else "")
        if reason := refusal_by(validation.function, written, request):
            yield reason


def tidied(validation: Validation, text: str) -> str:
    """An accepted text as its caller expects it: a label as it is listed, and JSON out of its code fence."""
    return _label(validation, text) or (text if validation.json_schema is None else unfenced(text))


def offered_tools(request: Json) -> dict[str, object]:
    """Each function's schema, by its name."""
    tools = request.get("tools")
    functions = [tool.get("function") for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else []
    return {str(given.get("name")): given.get("parameters") or {} for given in functions if isinstance(given, dict)}


def _form_faults(validation: Validation, text: str, answer: str | None) -> Iterator[str]:
    if validation.min_chars and len(text) < validation.min_chars:
        yield f"it has {len(text)} characters, and at least {validation.min_chars} are needed"
    if validation.pattern and not validation.matches(validation.pattern, text):
        yield f"it does not match the pattern {clipped(validation.pattern)}"
    if validation.labels and not _label(validation, answer_in(text, answer) or ""):
        yield f"it gives none of the labels {clipped(', '.join(validation.labels))}"
    if validation.json_schema is not None and (fault := _schema_fault(validation.json_schema, text)):
        yield f"it {fault}"


def _label(validation: Validation, text: str) -> str | None:
    if not validation.labels or text in validation.labels:
        return text if validation.labels else None
    given = normal(text)
    return next((label for label in validation.labels if normal(label) == given), None)


def _schema_fault(schema: object, text: str) -> str | None:
    from jsonschema_rs import ValidationError

    value = json_in(text)
    if value is msgspec.UNSET:
        return "is not JSON"
    try:
        if (validator := compile_schema(schema)).is_valid(value):
            return None
        if explicable(schema):
            validator.validate(value)
    except ValidationError as error:
        place = "".join(f"/{step}" for step in error.instance_path) or "/"
        return f"does not fit the schema at {clipped(place)}: {clipped(error.message)}"
    except ValueError:
        return "could not be held against the schema"
    return "does not fit the schema"


def _tool_faults(calls: list[Json] | tuple[()], request: Json) -> Iterator[str]:
    offered = offered_tools(request) if calls else {}
    for call in calls:
        function = call.get("function") or {}
        name, arguments = str(function.get("name")), str(function.get("arguments") or "{}")
        if name not in offered:
            yield f"it calls {clipped(name)!r}, which is not among the tools offered"
        elif unfenced(arguments) != arguments.strip():
            yield f"its call of {name} is not JSON"
        elif fault := _schema_fault(offered[name], arguments):
            yield f"its call of {name} {fault}"


def forbidden(validation: Validation, message: Json) -> str | None:
    """The kind of the first forbidden thing anywhere in a message."""
    if not (finder := validation.forbid):
        return None
    text = plain("\n".join(strings_in([value for key, value in message.items() if key != "role"])))
    if any(validation.matches(pattern, text) for pattern in finder.patterns):
        return "term"
    return first_found(finder.model_copy(update={"patterns": ()}), text)
