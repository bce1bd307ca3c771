"""Settings, evidence and jobs for tests of the pure planner."""

import tomllib

from modelfleet.config.keys import KeySettings
from modelfleet.config.options import read_options
from modelfleet.config.parsing import parse
from modelfleet.config.settings import Settings
from modelfleet.domain.evidence import Candidate, Catalogue, Health, Offer
from modelfleet.domain.jobs import Content, Job
from modelfleet.domain.plans import Outcome
from modelfleet.domain.privacy import BOUNDARY_OF, tightest
from modelfleet.routing import Planner, measure, progress

NOW = 1000.0


def local(**fields):
    return {"adapter": "openai", "runtime": "local", "url": "http://127.0.0.1:1", "model": "m"} | fields


def cloud(request="0.01", **fields):
    return local(runtime="cloud", price={"request": request}) | fields


def offer(host="a", **fields):
    return Offer(**{"host": host, "slots": 4, "expires": NOW + 5, "attested": True} | fields)


def planner(models, route, *, offers=None, health=None, more=""):
    """For one route, named `r`. A model that `offers` leaves out has one healthy host."""
    given = {"models": models, "routes": {"r": {"boundary": "cloud"} | route}} | tomllib.loads(more)
    candidates = {
        name: Candidate(name, tuple((offers or {}).get(name, [offer()])), (health or {}).get(name, Health()))
        for name in models
    }
    return Planner(parse(Settings, given, code="invalid_config"), Catalogue(candidates))


def decide(planner, text="Hello", *, body=None, fleet=None, key=None, way=None, headroom=None, now=NOW, **job):
    in_turn = job.pop("in_turn", None)
    content = Content({"model": "r", "messages": [{"role": "user", "content": text}]} | (body or {}), fleet or {})
    options = read_options(content.options)
    label = options.classification or "internal"
    fields = {"id": "j", "route": "r", "kind": "chat", "created": now, "deadline": now + (options.deadline or 1e6)}
    fields |= {"boundary": tightest(planner.settings.routes["r"].boundary, BOUNDARY_OF[label]), "classification": label}
    made = Job(**fields | job)
    key = key and KeySettings(name="k", **key)
    return planner.decide(made, measure(made.kind, content), options, key, way, now, headroom=headroom, in_turn=in_turn)


def models_of(decision):
    return [node.model for node in decision.plan.nodes.values() if node.model]


def codes(decision):
    return {exclusion.model: exclusion.code for exclusion in decision.exclusions}


def run(plan, *triggers):
    """Give each due node the next trigger. Returns what ran, and where the job stands."""
    outcomes, ran = {}, []
    for trigger in triggers:
        node = progress(plan, outcomes).due[0].node
        outcomes[node.id] = Outcome(trigger)
        ran.append(node.model or node.step)
    return ran, progress(plan, outcomes)
