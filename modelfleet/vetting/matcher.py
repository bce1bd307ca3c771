"""Finds a prompt's class among thousands, in a time that does not depend on their number."""

from collections.abc import Iterable

from modelfleet.domain.routing_plan import Template

_MOST_MISSING = 12


class Matcher:
    def __init__(self, templates: Iterable[Template] = ()) -> None:
        self.templates: dict[str, Template] = {}
        self.index: dict[int, list[Template]] = {}
        for template in templates:
            self.add(template)

    def add(self, template: Template) -> None:
        self.templates[template.id] = template
        for anchor in template.anchors:
            self.index.setdefault(anchor, []).append(template)

    def match(self, features: set[int]) -> str | None:
        """The most specific class whose wording the prompt holds, all but a little."""
        found = {template.id: template for anchor in self.index.keys() & features for template in self.index[anchor]}
        best = (0, "")
        for template in found.values():
            if 5 * len(features.intersection(template.own)) >= 4 * len(template.own):
                wording = wording_of(template)
                held = len(features.intersection(wording))
                if (missing := len(wording) - held) <= min(_MOST_MISSING, len(wording) // 5):
                    best = max(best, (held - missing, template.id))
        return best[1] or None


def wording_of(template: Template) -> "memoryview[int]":
    return memoryview(template.features).cast("q")
