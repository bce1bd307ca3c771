"""Refusing, before any money is spent, a job whose checks could not be carried out."""

from modelfleet.checks.functions import function_named
from modelfleet.checks.validators import offered_tools
from modelfleet.config.options import JobOptions
from modelfleet.config.parsing import nearest
from modelfleet.config.routes import RouteSettings
from modelfleet.config.schemas import compile_schema
from modelfleet.context import view_for
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import Content, Kind


def admit(kind: Kind, route: RouteSettings, options: JobOptions, content: Content) -> None:
    """Raises FleetError."""
    if not (route.validates(options) or route.consult or route.triage):
        return
    if kind != "chat":
        raise _invalid("Documents, validators, triage and consultation apply to chat requests only.")
    if route.consult and (content.body.get("tools") or (content.body.get("n") or 1) != 1):
        raise _invalid("A consultation weighs one written answer from each model, so it takes no `tools` and no `n`.")
    if options.documents and route.scopes:
        _admit_documents(route, options)
    if options.validation:
        _admit_own(options.validation.review, options.validation.function, route)
    if any(validation.tools for validation in route.validations(options)):
        for name, schema in offered_tools(content.body).items():
            try:
                compile_schema(schema)
            except ValueError as error:
                raise _invalid(f"The parameters of tool {name[:100]!r}: {error}") from None


def _admit_documents(route: RouteSettings, options: JobOptions) -> None:
    """A misnamed document would otherwise get an answer from models that never saw it."""
    released = route.consult.releases if route.consult else {}
    leading = [model for model in (route.consult.models if route.consult else [route.primary]) if model not in released]
    if leading and not any(view_for(route, options, "answer", model).documents for model in leading):
        parts = ", ".join(part for model in leading for part in route.parts_for("answer", model) or ())
        raise _invalid(f"fleet.documents: this route's models are sent only {parts}, and the job has no such part.")


def _admit_own(reviewer: str | None, function: str | None, route: RouteSettings) -> None:
    # A job may not reach a model that its route does not name.
    others = set() if route.consult else set(route.named_models) - {route.primary}
    if reviewer and reviewer not in others:
        raise _invalid(f"fleet.validate.review: {reviewer!r} cannot review on this route{nearest(reviewer, others)}")
    if function:
        try:
            function_named(function)
        except LookupError as error:
            raise _invalid(f"fleet.validate.function: {error}") from None


def _invalid(message: str) -> FleetError:
    return FleetError("invalid_request", message)
