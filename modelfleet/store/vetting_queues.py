"""Between `collect` and `analyse`: samples, which accumulate, and triggers, which replace each other."""

from collections.abc import Mapping

from msgspec import Struct, json

from modelfleet.store import keys
from modelfleet.store.connection import Script, Store, pairs
from modelfleet.store.vetting_plans import key
from modelfleet.vetting.samples import Sample

_TRIGGERS = "mf:vet:triggers"  # hash, by route
_MOST_WAITING = 100_000  # samples of one route; later ones are dropped
_COLLECT, _TAKE = Script("vetting_collect"), Script("vetting_take")
_SAMPLE = json.Decoder(Sample)


class Trigger(Struct, frozen=True):
    """Stands for every batch since the last analysis."""

    first: float = 0.0
    last: float = 0.0
    batches: int = 0
    span: str = ""  # the traceparent of the last batch


async def add_batch(store: Store, route: str, samples: Mapping[str, Sample], *, at: float, span: str | None) -> None:
    """With no samples, it only asks for an analysis."""
    flat = [word for job, sample in samples.items() for word in (job, json.encode(sample))]
    places = (f"{keys.FEED}collect", key(route, "samples"), _TRIGGERS)
    await store.run(_COLLECT, route, at, span or "", _MOST_WAITING, *flat, keys=places)


async def triggers(store: Store) -> dict[str, Trigger]:
    return {route: json.decode(stored, type=Trigger) for route, stored in pairs(await store.call("HGETALL", _TRIGGERS))}


async def take(store: Store, route: str, most: int) -> tuple[Trigger, list[Sample]]:
    trigger, samples = await store.run(_TAKE, route, most, keys=(key(route, "samples"), _TRIGGERS))
    return json.decode(trigger, type=Trigger), [_SAMPLE.decode(sample) for sample in samples]


async def drop(store: Store, route: str) -> None:
    await store.call("HDEL", _TRIGGERS, route)
    await store.call("DEL", key(route, "samples"))
