"""A worker's evidence loop: what it can run now, published for the routers."""

import asyncio
import contextlib
import functools
import os
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from modelfleet.adapters import adapter_for
from modelfleet.domain.evidence import Declined, Offer, RuntimeFacts
from modelfleet.domain.jobs import Purpose
from modelfleet.domain.privacy import Runtime
from modelfleet.probes.machine import Machine, Readings
from modelfleet.registry import admission
from modelfleet.registry.evidence import CLOUD, LIFETIME, HostEvidence, ModelEvidence, sign
from modelfleet.registry.hosted import Hosted, Moment, Run
from modelfleet.registry.qualification import read_qualification
from modelfleet.registry.turns import Turns
from modelfleet.store import registry
from modelfleet.telemetry import logs

if TYPE_CHECKING:
    from modelfleet.workers.worker import Worker

_FIRST_WAIT = 3.0  # seconds that the first check waits for its probes, and then for its qualifications
_WAIT = 0.5  # for later ones; a slow probe is taken up by the next check


class Offers:
    def __init__(self, worker: "Worker", runtime: Runtime) -> None:
        self._worker = worker
        self._runtime = runtime
        self._machine = Machine()
        self._readings = Readings()
        self._reading: asyncio.Task[None] | None = None
        self._hosted: dict[str, Hosted] = {}
        self._turns: defaultdict[str, Turns] = defaultdict(Turns)
        self._running: Counter[str] = Counter()
        self._offers: dict[str, Offer] | None = None

    async def check(self) -> dict[str, Offer]:
        worker = self._worker
        if self._runtime == "cloud":
            moment = await self._moment(CLOUD)
            models = self._cloud_evidence(moment)
        else:
            moment, models = await self._local_evidence()
        models = {name: replace(found, running=self._running[name]) for name, found in models.items()}
        draining = self._runtime == "local" and worker.host in moment.marks.draining
        evidence = HostEvidence(worker.host, self._runtime, moment.now + LIFETIME, models, moment.readings, draining)
        await registry.publish_evidence(worker.store, worker.name, sign(evidence, worker.secrets))
        before, self._offers = self._offers or {}, {name: found.offer for name, found in models.items()}
        for name, offer in self._offers.items():
            if name not in before or before[name].exclusion != offer.exclusion:
                logs.event("offer", model=name, host=worker.host, exclusion=offer.exclusion, slots=offer.slots)
        return self._offers

    async def close(self) -> None:
        for hosted in self._hosted.values():
            hosted.close()
        await registry.withdraw_evidence(self._worker.store, self._worker.name)

    def revision(self, name: str) -> str | None:
        offer = (self._offers or {}).get(name)
        return offer.revision if offer else None

    @contextlib.asynccontextmanager
    async def running(self, name: str, *, purpose: Purpose, prompt_bytes: int, timeout: float) -> AsyncIterator[Run]:
        """Goes round the call to a model. Entering may wait, and raises as `Hosted.running` does."""
        if self._runtime == "cloud":
            yield Run()
            return
        if name not in self._hosted:
            raise Declined
        self._running[name] += 1
        try:
            async with self._hosted[name].running(purpose, prompt_bytes, timeout) as run:
                yield run
        finally:
            self._running[name] -= 1

    async def _moment(self, host: str) -> Moment:
        worker = self._worker
        marks, stored = await asyncio.gather(registry.marks(worker.store), registry.qualifications(worker.store, host))
        qualifications = [read_qualification(found) for found in stored]
        enrolled = worker.secrets.enrolment is not None
        return Moment(worker.store.now(), worker.settings, marks, qualifications, self._readings, enrolled)

    async def _local_evidence(self) -> tuple[Moment, dict[str, ModelEvidence]]:
        first = self._offers is None
        self._follow_settings()
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._read())
        inspections = [hosted.inspector.refresh() for hosted in self._hosted.values() if hosted.inspector.due]
        await asyncio.wait([self._reading, *inspections], timeout=_FIRST_WAIT if first else _WAIT)
        moment, models = await self._assess()
        if first and (tasks := [hosted.qualifier.task for hosted in self._hosted.values() if hosted.qualifier.task]):
            await asyncio.wait(tasks, timeout=_FIRST_WAIT)
            return await self._assess()
        return moment, models

    async def _assess(self) -> tuple[Moment, dict[str, ModelEvidence]]:
        store = self._worker.store
        while True:
            moment = await self._moment(self._worker.host)
            unseen = [
                registry.note_first_weights(store, name, hosted.model.model, digest)
                for name, hosted in self._hosted.items()
                if (digest := hosted.inspector.facts.digest) and not moment.marks.accepted(name, hosted.model.model)
            ]
            if not unseen:
                return moment, {name: hosted.assess(moment) for name, hosted in self._hosted.items()}
            await asyncio.gather(*unseen)

    async def _read(self) -> None:
        worker = self._worker
        self._readings = await asyncio.to_thread(self._machine.read, worker.settings.hosts.probes, worker.store.now())

    def _follow_settings(self) -> None:
        worker, settings = self._worker, self._worker.settings
        listed = {
            name: model
            for name, model in settings.models.items()
            if not model.cloud and (not model.hosts or worker.host in model.hosts)
        }
        for name in [name for name, hosted in self._hosted.items() if listed.get(name) != hosted.model]:
            self._hosted.pop(name).close()
        for name in listed.keys() - self._hosted.keys():
            connection = functools.partial(worker.connection, name)
            turns = self._turns[listed[name].url]
            self._hosted[name] = Hosted(worker.store, worker.host, name, settings, connection, self._machine, turns)

    def _cloud_evidence(self, moment: Moment) -> dict[str, ModelEvidence]:
        """Nothing is asked of a provider, since only the gate may call one."""
        models, facts = {}, RuntimeFacts()
        for name, model in moment.settings.models.items():
            if not model.cloud:
                continue
            keyless = model.api_key_env is not None and not os.environ.get(model.api_key_env, "").strip()
            revision = admission.revision_of(model, facts)
            offer = Offer(
                host=self._worker.host,
                slots=0 if keyless else model.concurrency,
                expires=moment.now + LIFETIME,
                exclusion="api_key_missing" if keyless else admission.degraded(name, revision, moment.marks),
                revision=revision,
                context=model.context,
                reach=model.context,
                modalities=model.modalities,
                languages=model.languages,
                tools=model.tools,
            )
            version = adapter_for(model.adapter).version
            binding = admission.binding_of(
                model, facts, host=CLOUD, adapter=version, policy=moment.settings.qualification
            )
            own = (found for found in moment.qualifications if found.model == name)
            models[name] = ModelEvidence(admission.with_roles(offer, own, binding, moment.now), binding)
        return models
