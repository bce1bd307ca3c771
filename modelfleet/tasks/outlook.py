"""What a router knows of the fleet at one moment."""

import hashlib
from dataclasses import dataclass

from msgspec import json

from modelfleet.config.settings import Settings
from modelfleet.domain.evidence import Catalogue
from modelfleet.domain.jobs import Job
from modelfleet.domain.plans import Node
from modelfleet.routing import Planner
from modelfleet.routing.admission import outage
from modelfleet.store.moves import Taken

# A host has an attempt waiting for each that it runs, so that no slot idles while the router works.
_PUBLISHED_PER_SLOT = 2


def queue_of(model: str, *, cloud: bool, host: str | None = None) -> str:
    if cloud:
        return f"cloud.{model}"
    return f"run.{model}@{host}" if host else f"run.{model}"


class Outlook:
    def __init__(self, settings: Settings, version: str, catalogue: Catalogue) -> None:
        self.settings = settings
        self.version = version
        self.catalogue = catalogue
        self.planner = Planner(settings, catalogue)
        self.capacity = _capacity(settings, catalogue)
        offered = [
            (name, offer.host, offer.exclusion, offer.reach, offer.attested, offer.quality)
            for name, candidate in catalogue.candidates.items()
            for offer in candidate.offers
        ]
        # Changes whenever a job that no model could serve may have become servable.
        self.epoch = hashlib.sha256(json.encode((version, self.capacity, offered))).hexdigest()[:12]


def _capacity(settings: Settings, catalogue: Catalogue) -> dict[str, int]:
    capacity: dict[str, int] = {}
    for name, candidate in catalogue.candidates.items():
        model = settings.models[name]
        for offer in () if candidate.health.exclusion else candidate.offers:
            if outage(offer, on_trial=True):
                continue
            shared = queue_of(name, cloud=model.cloud)
            if model.cloud:
                capacity[shared] = model.concurrency
                continue
            published = offer.slots * _PUBLISHED_PER_SLOT
            capacity[queue_of(name, cloud=False, host=offer.host)] = published
            if not outage(offer, on_trial=False):
                capacity[shared] = capacity.get(shared, 0) + published
    return capacity


@dataclass
class Room:
    """A router's guess at where attempts can start, which saves encoding those that cannot. The store decides."""

    capacity: dict[str, int]
    taken: Taken

    def queue_for(self, job: Job, node: Node) -> str:
        assert node.model
        hosts = (job.host,) if job.host else node.hosts or (None,)
        return max((queue_of(node.model, cloud=node.cloud, host=host) for host in hosts), key=self._free)

    def has(self, queue: str, *, in_turn: bool) -> bool:
        """A job that is not `in_turn` does not overtake those that wait."""
        return self._free(queue) > 0 and (in_turn or queue not in self.taken.crowded)

    def use(self, queue: str, count: int = 1) -> None:
        self.taken.load[queue] = self.taken.load.get(queue, 0) + count

    def _free(self, queue: str) -> float:
        return self.capacity[queue] - self.taken.load.get(queue, 0) if queue in self.capacity else -1e9
