"""What the fleet currently knows about each model. None means unknown, never zero."""

from msgspec import Struct

from modelfleet.domain.plans import Trigger


class Offer(Struct, frozen=True, omit_defaults=True):
    """One worker's word that it can run a model, or the reason why it cannot."""

    host: str
    slots: int
    expires: float  # when the first piece of evidence behind it does
    exclusion: str | None = None  # a stable code
    attested: bool = False  # may serve the `device` boundary
    revision: str | None = None  # changes with the weights, the quantisation or the template
    context: int | None = None  # the most tokens that the runtime takes
    modalities: tuple[str, ...] | None = None
    tools: bool | None = None
    quality: dict[str, float] = {}  # by role, for those that it is qualified in
    energy: float | None = None  # mWh per attempt
    pressure: float | None = None  # from 0 to 1


class Health(Struct, frozen=True, omit_defaults=True):
    """How a model's recent attempts went, across the fleet."""

    triggers: dict[Trigger, int] = {}  # recent outcomes, counted
    seconds: float | None = None  # mean run time of a success
    output_tokens: int | None = None  # mean
    queue_wait: float | None = None  # seconds
    exclusion: str | None = None  # `breaker_open`, `rate_limited` or `provider_refused`, while it lasts


class Candidate(Struct, frozen=True):
    """A model, local or cloud, with its evidence."""

    model: str
    offers: tuple[Offer, ...] = ()
    health: Health = Health()


class Catalogue(Struct, frozen=True):
    """Every model of the settings, by name."""

    candidates: dict[str, Candidate]
