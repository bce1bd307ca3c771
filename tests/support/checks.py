"""Driving the pure checks without a fleet."""

import json

from modelfleet.checks import conclude, request_for
from modelfleet.config.options import read_options
from modelfleet.config.parsing import parse
from modelfleet.config.routes import RouteSettings
from modelfleet.domain.jobs import Content
from modelfleet.domain.plans import Artifact, Node, Proposal

CONTRACT = """Supply agreement between Acme Ltd and Borealis.

1. Term
1.1 This agreement runs for two years.
1.2 It renews unless either party gives notice at least
30 days before its end.

2. Payment
2.1 Invoices are due within 45 days, subject to section 12 of the Finance Act.

3. Liability
3.1 Liability is capped at the fees paid.
"""


def document(text=CONTRACT, name="msa", classification="confidential"):
    return {"name": name, "text": text, "classification": classification}


def answer(said, model="small", *, confidence=None, citations=(), **message):
    text = said if said is None or isinstance(said, str) else json.dumps(said)
    choice = {"index": 0, "message": {"role": "assistant", "content": text, **message}, "finish_reason": "stop"}
    return Artifact(Proposal({"choices": [choice]}, confidence=confidence, citations=citations), model)


class Case:
    """A route and one job on it."""

    def __init__(self, route=None, options=None, **body):
        route = route or {}
        self.route = parse(RouteSettings, route if "consult" in route else {"primary": "small"} | route, code="config")
        self.options = read_options(options or {})
        messages = [{"role": "user", "content": "What does Acme owe?"}]
        self.content = Content({"model": "r", "messages": messages, **body}, options or {})

    def request(self, step="answer", model="small", inputs=(), **node):
        return request_for(Node("n", "first_try", step, model, **node), self.route, self.options, self.content, inputs)

    def conclude(self, step, *inputs, reply=None, **node):
        return conclude(Node("n", "validation", step, **node), self.route, self.options, self.content, inputs, reply)

    def reasons(self, artifact):
        trigger, concluded = self.conclude("validate", artifact)
        assert (trigger == "ok") == (concluded.proposal is not None) == (not concluded.reasons)
        return " ".join(concluded.reasons)
