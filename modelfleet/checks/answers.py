"""Holding one model's answer against all of a job's validators."""

from msgspec import Struct

from modelfleet.checks.citations import Evidence, Sources
from modelfleet.checks.validators import faults, forbidden, tidied
from modelfleet.config.options import JobOptions
from modelfleet.config.routes import RouteSettings
from modelfleet.context import view_for
from modelfleet.domain.jobs import Content, Json


class Examiner(Struct, frozen=True):
    """One job's validators."""

    route: RouteSettings
    options: JobOptions
    content: Content

    def sources(self, model: str | None) -> Sources:
        """What a model was given."""
        released = self.route.consult and model in self.route.consult.releases
        messages = () if released else self.content.body.get("messages")
        return Sources(view_for(self.route, self.options, "answer", model), messages)

    @property
    def checks_citations(self) -> bool:
        return any(validation.citations for validation in self.route.validations(self.options))

    @property
    def expects_json(self) -> bool:
        schemas = (validation.json_schema is not None for validation in self.route.validations(self.options))
        return bool(self.content.body.get("response_format")) or any(schemas)

    def faults(self, message: Json, evidence: Evidence | None) -> list[str]:
        validations = self.route.validations(self.options)
        found = [fault for one in validations for fault in faults(one, message, self.content.body, self.route.answer)]
        if evidence:
            found += evidence.faults
            required = any(one.citations == "required" for one in validations) and not message.get("tool_calls")
            if required and not (evidence.cited or evidence.quoted or evidence.faults):
                found.append("it cites nothing")
        return list(dict.fromkeys(found))

    def forbids(self, text: str) -> bool:
        return any(forbidden(validation, {"content": text}) for validation in self.route.validations(self.options))

    def tidied(self, text: str) -> str:
        for validation in self.route.validations(self.options):
            text = tidied(validation, text)
        return text
