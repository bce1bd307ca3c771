"""The sections of a job's documents that one node sees."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from modelfleet.config.documents import CITED, Release
from modelfleet.config.options import JobOptions
from modelfleet.config.routes import RouteSettings
from modelfleet.context.classification import raised_by_rules
from modelfleet.context.finding import redact
from modelfleet.context.sections import Section, named, split, with_subsections
from modelfleet.domain.errors import FleetError

_GAP = "\n\x00\n"


class View(Struct, frozen=True):
    documents: dict[str, Sequence[Section]]

    def render(self) -> str:
        return "\n\n".join(
            f'<document name="{name}">\n{_marked(parts)}\n</document>' for name, parts in self.documents.items()
        )


def _marked(sections: Sequence[Section]) -> str:
    text = "\n\n".join(f"[§{section.number}] {section.text}" for section in sections)
    return text.replace("</document", "[/document")


def view_for(
    route: RouteSettings, options: JobOptions, step: str, model: str | None, cited: Collection[tuple[str, str]] = ()
) -> View:
    """`cited` holds (document, section) pairs. Raises FleetError where a release rule lets nothing out."""
    if step == "answer" and route.consult and model in route.consult.releases:
        return _released(route, options, route.consult.releases[model])
    documents = {document.name: split(document.text) for document in options.documents}
    parts = route.parts_for(step, model)
    if parts is None:
        return View({**documents})
    kept: dict[str, Sequence[Section]] = {}
    for name, sections in documents.items():
        wanted = [part.partition("#")[2] for part in parts if _same(part.partition("#")[0], name)]
        numbers = {number for document, number in cited if document == name and CITED in parts}
        tops = [index for given in wanted for index in named(sections, given)]
        tops += [index for index, section in enumerate(sections) if section.number in numbers]
        chosen = {section.number for index in tops for section in with_subsections(sections, index)}
        if shown := [section for section in sections if "" in wanted or section.number in chosen]:
            kept[name] = shown
    return View(kept)


def _same(name: str, other: str) -> bool:
    return name.strip().casefold() == other.casefold()


def _released(route: RouteSettings, options: JobOptions, rule: str) -> View:
    release = route.releases[rule]
    name, sections = _part(release, options)
    # Redacted as one text, so that a find keeps its placeholder throughout.
    pieces = redact(release.redact, _GAP.join(s.text.replace("\x00", "") for s in sections)).split(_GAP)
    text = "\n\n".join(pieces)
    if len(pieces) != len(sections):
        raise _withheld(release, "a redaction runs from one section into the next")
    if raised_by_rules(route, text, release.classification) != release.classification:
        raise _withheld(release, "one of the route's rules still matches it after redaction")
    view = View({name: [Section(section.number, piece) for section, piece in zip(sections, pieces, strict=True)]})
    if len(view.render().encode()) > 2 * options.document_bytes:
        raise _withheld(release, "redaction made it longer than was priced")
    return view


def _part(release: Release, options: JobOptions) -> tuple[str, Sequence[Section]]:
    name, _, wanted = release.part.partition("#")
    document = next((document for document in options.documents if _same(name, document.name)), None)
    if document is None:
        raise _withheld(release, "the job has no such document")
    if document.classification == "restricted":
        raise _withheld(release, "the document is restricted")
    sections = split(document.text)
    if not wanted:
        return document.name, sections
    found = named(sections, wanted)
    if len(found) != 1:
        raise _withheld(release, f"the document has {len(found) or 'no'} such sections")
    return document.name, with_subsections(sections, found[0])


def _withheld(release: Release, reason: str) -> FleetError:
    return FleetError("release_withheld", f"{release.part} was not released: {reason}.")
