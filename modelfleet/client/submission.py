"""From a request to the sealed record of a job. No I/O."""

from dataclasses import dataclass
from typing import NamedTuple, get_args

from msgspec import EncodeError, json, msgpack

from modelfleet import checks, context, routing
from modelfleet.config.keys import KeySettings
from modelfleet.config.options import read_options
from modelfleet.config.routes import RouteSettings
from modelfleet.config.settings import Settings
from modelfleet.domain.errors import FleetError
from modelfleet.domain.jobs import ADMINISTRATOR, Content, Job, Json, Kind, Priority, Purpose
from modelfleet.domain.privacy import BOUNDARY_OF, Boundary, tightest
from modelfleet.domain.requests import check_nesting
from modelfleet.store.connection import FORMAT
from modelfleet.store.record import Standing, desk_of, keyring_of
from modelfleet.store.sealing import Key
from modelfleet.store.secrets import Secrets

_BANDS = {priority: band for band, priority in enumerate(get_args(Priority))}
# A local model would be sent these like any other field, and the limit that the caller meant would not hold.
_MISPLACED = frozenset({"classification", "boundary", "max_cost", "Fleet", "FLEET", "extra_body"})
_RECORD_BYTES = 2048  # what a job takes in the store beside its content


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    """What the fleet itself says about a request, as against what its caller says in it. See `Job`."""

    kind: Kind = "chat"
    key: KeySettings | None = None  # None is the administrator
    idempotency_key: str | None = None
    waiting: bool = False
    remote: bool = False  # the caller may be on another machine
    batch: str | None = None
    purpose: Purpose = "live"
    pin: str | None = None
    parent: str | None = None
    host: str | None = None
    priority: Priority = "normal"  # unless the request has its own
    boundary: Boundary = "cloud"
    trace: str | None = None


class Submission(NamedTuple):
    job: Job
    plain: bytes  # its content, unsealed
    traits: routing.Traits
    standing: Standing
    fields: dict[str, bytes]


def prepare(
    job_id: str, body: Json, terms: Terms, settings: Settings, secrets: Secrets, now: float, trace: str | None
) -> Submission:
    """Raises FleetError for a request that is malformed, too large or not permitted."""
    limits = settings.limits
    check_nesting(body, limits.nesting)
    name, route = _route(body, terms, settings)
    if misplaced := _MISPLACED.intersection(body):
        message = f"`{min(misplaced)}` has no effect here. Put a job's options under `fleet`, at the top of the body."
        raise FleetError("invalid_request", message)
    given = body.get("fleet")
    content = Content(
        {field: value for field, value in body.items() if field != "fleet"}, {} if given is None else given
    )
    try:
        plain = json.encode(content)
    except (EncodeError, TypeError, UnicodeError) as error:
        raise FleetError("invalid_request", f"The request cannot be written as JSON: {error}") from None
    if len(plain) > limits.body:
        raise FleetError("request_too_large", f"The request is larger than {limits.body:,} bytes (`limits.body`)")
    options = read_options(content.options)
    if options.notify:
        settings.check_notice(options.notify, terms.key.name if terms.key else None)
    traits = routing.measure(terms.kind, content)
    checks.admit(terms.kind, route, options, content)
    classification = context.classify(route, content, options)
    boundary = tightest(
        route.boundary,
        terms.boundary,
        BOUNDARY_OF[classification],
        options.boundary or "cloud",
        terms.key.boundary if terms.key else "cloud",
    )
    device = secrets.host if boundary == "device" else None
    if device and terms.remote:
        raise FleetError("permission_denied", "A job whose boundary is `device` is accepted from loopback only.")
    job = Job(
        id=job_id,
        route=name,
        kind=terms.kind,
        created=now,
        deadline=now + min(options.deadline or limits.deadline, limits.deadline),
        boundary=boundary,
        classification=classification,
        key=terms.key.name if terms.key else ADMINISTRATOR,
        priority=options.priority if "priority" in content.options else terms.priority,
        purpose=terms.purpose,
        pin=terms.pin,
        parent=terms.parent,
        host=device or terms.host,
        batch=terms.batch,
        notify=options.notify,
        stream=body.get("stream") is True,
        waiting=terms.waiting,
        trace=trace,
    )
    sampled = job.purpose == "live" and route.vetted and not device
    standing = Standing(
        id=job_id,
        format=FORMAT,
        desk=desk_of(device),
        route=name,
        key=job.key,
        purpose=job.purpose,
        band=_BANDS[job.priority],
        size=len(plain) + _RECORD_BYTES,
        deadline=int(job.deadline * 1000),
        retention=int(limits.retention * 1000),
        feeds={feed: True for feed, due in (("collect", sampled), ("notify", options.wants_notice)) if due},
        watchers={},
        paced=sampled and job.priority == "low" and not (job.waiting or job.stream or options.deadline),
        parent=job.parent,
        trace=trace,
    )
    secret = Key()
    fields = {
        "job": msgpack.encode(job),
        "traits": msgpack.encode(traits),
        "secret": keyring_of(secrets, standing.desk).seal(secret.secret, job_id),
        "content": secret.seal(plain, "content"),
    }
    if terms.key:
        fields["key"] = terms.key.model_dump_json(by_alias=True, exclude_unset=True).encode()
    return Submission(job, plain, traits, standing, fields)


def is_slow(body: Json, settings: Settings) -> bool:
    """Whether `prepare` runs detectors, which take long enough on a large request to stall an event loop."""
    name = body.get("model")
    return isinstance(name, str) and name in settings.routes and bool(settings.routes[name].rules)


def _route(body: Json, terms: Terms, settings: Settings) -> tuple[str, RouteSettings]:
    name = body.get("model")
    if terms.pin and not name:
        return "", RouteSettings(primary=terms.pin, boundary=terms.boundary)
    if not isinstance(name, str):
        raise FleetError("invalid_request", "`model` must name a route.")
    if terms.key and terms.key.routes is not None and name not in terms.key.routes:
        raise FleetError("permission_denied", f"This API key may use only the routes: {', '.join(terms.key.routes)}")
    return name, settings.route(name)
