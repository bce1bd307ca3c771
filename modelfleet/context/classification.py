"""A job's classification: the strictest of its own, its documents', and those of the rules that it matches."""

from modelfleet.config.options import JobOptions
from modelfleet.config.routes import RouteSettings
from modelfleet.context.finding import first_found, strings_in
from modelfleet.domain.jobs import Content, Json
from modelfleet.domain.privacy import Classification, strictest


def classify(route: RouteSettings, content: Content, options: JobOptions) -> Classification:
    given = options.classification or "internal"
    if options.documents:
        given = strictest(given, *(document.classification for document in options.documents))
    if not route.rules:
        return given
    if _has_attachments(content.body):
        given = strictest(given, *(rule.classification for rule in route.rules if rule.attachments == "match"))
    # Everything that may be sent to a model: tool arguments and schemas leave with a request too.
    sent = [
        content.body | {"model": None},
        [(document.name, document.text) for document in options.documents],
        options.validation and options.validation.review_for,
    ]
    return raised_by_rules(route, "\n".join(strings_in(sent)), given)


def raised_by_rules(route: RouteSettings, text: str, classification: Classification) -> Classification:
    for rule in route.rules:
        if strictest(classification, rule.classification) != classification and first_found(rule, text):
            classification = rule.classification
    return classification


def _has_attachments(body: Json) -> bool:
    contents = [message.get("content") for message in _listed(body.get("messages")) if isinstance(message, dict)]
    parts = [part for content in contents for part in _listed(content) if isinstance(part, dict)]
    tokens = any(not isinstance(item, str) for item in _listed(body.get("input")))
    return tokens or any(part.get("type") not in ("text", "refusal") for part in parts)


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else []
