"""What vetting tells the routers, and what they note on each job in return."""

from msgspec import Struct

from modelfleet.domain.plans import Way


class Template(Struct, frozen=True, array_like=True):
    """A discovered class: hashes of the wording that its prompts share."""

    id: str
    features: bytes  # 64-bit integers
    own: tuple[int, ...]  # some of those that set it apart from the class that it was found in
    anchors: tuple[int, ...]  # a few rare ones, which it is looked up by


class Binding(Struct, frozen=True):
    """What exactly a model was when it was vetted."""

    settings: str  # a digest
    revisions: tuple[str, ...] = ()  # of its weights and template, on all its hosts

    def covers(self, current: "Binding") -> bool:
        """A host that goes away changes nothing. A revision that was not vetted does."""
        return self.settings == current.settings and set(current.revisions) <= set(self.revisions)


class Assignment(Struct, frozen=True, omit_defaults=True):
    way: Way
    smallest: int = 0  # prompt sizes that it may serve, in characters
    largest: int = 0
    audited: float = 0.0  # when the latest job to pass an audit was routed
    pinned: bool = False  # by an operator: outside the guarantee, and whatever audits find
    portion: float = 1.0  # of the class's jobs, picked at random; the primary serves the rest


class RoutingPlan(Struct, frozen=True, omit_defaults=True):
    """The way each class of a route is served. A class that is absent goes to the primary."""

    version: int = 0  # changes with the ways alone
    classes: dict[str, Assignment] = {}
    bindings: dict[str, Binding] = {}


class Choice(Struct, frozen=True, omit_defaults=True):
    """How a router decided to serve one job."""

    class_id: str | None = None
    way: Way | None = None
    version: int = 0  # of the routing plan
    at: float = 0.0
    size: int = 0
    behind: bool = False  # sent to the primary because its class's audits had fallen behind


class Controls(Struct, frozen=True, omit_defaults=True):
    """What operators have said about a route, which overrides vetting. Ways go by name, and "" is the primary."""

    serial: int = 0
    pins: dict[str, str] = {}  # by class
    bans: tuple[tuple[str, str], ...] = ()  # a model and a class, or "" for all
    rollback: int | None = None  # the version that the route is held at
    held: dict[str, str] = {}  # that version's ways
