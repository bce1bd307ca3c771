"""A job's classification: the strictest of its own, its documents', and those of the rules that it matches."""

import re
from collections.abc import Iterator

from modelfleet.config.options import JobOptions
from modelfleet.config.routes import RouteSettings
from modelfleet.context.finding import first_found
from modelfleet.domain.jobs import Content
from modelfleet.domain.privacy import Classification, strictest

_ENCODED_MEDIA = re.compile(r"data:(?:image|audio|video)/[\w.+-]+;base64,[A-Za-z0-9+/=]*")


def classify(route: RouteSettings, content: Content, options: JobOptions) -> Classification:
    given = options.classification or "internal"
    if options.documents:
        given = strictest(given, *(document.classification for document in options.documents))
    if not route.rules:
        return given
    return raised_by_rules(route, "\n".join(strings_in([content.body, content.options])), given)


def raised_by_rules(route: RouteSettings, text: str, classification: Classification) -> Classification:
    for rule in route.rules:
        if strictest(classification, rule.classification) != classification and first_found(rule, text):
            classification = rule.classification
    return classification


def strings_in(value: object) -> Iterator[str]:
    """Every text in a JSON value, wherever it stands: tool arguments and schemas leave with a request too."""
    if isinstance(value, str):
        if not _ENCODED_MEDIA.fullmatch(value):
            yield value
    elif isinstance(value, dict):
        for item in value.values():
            yield from strings_in(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from strings_in(item)
