"""One local model on one host: the evidence for it, and the conditions under which an attempt may start."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from modelfleet.adapters import Connection, adapter_for
from modelfleet.config.settings import Settings
from modelfleet.domain.evidence import ON_TRIAL, PENDING, Accelerator, Declined, Offer
from modelfleet.domain.jobs import Purpose
from modelfleet.domain.plans import AttemptError
from modelfleet.probes.attestation import attest, holds
from modelfleet.probes.devices import SYSTEM, Device
from modelfleet.probes.energy import Meter
from modelfleet.probes.machine import Machine, Readings
from modelfleet.registry import admission, placement
from modelfleet.registry.evidence import LIFETIME, ModelEvidence
from modelfleet.registry.inspector import Inspector
from modelfleet.registry.qualification import GENERAL, Binding, Qualification
from modelfleet.registry.qualifier import Qualifier
from modelfleet.registry.turns import Turns
from modelfleet.store.connection import Store
from modelfleet.store.registry import Marks

_DECLINE_PAUSE = 0.25  # seconds, so that a host that has yet to stop consuming does not spin
_SMOOTHING = 0.1


@dataclass(slots=True)
class Run:
    energy: float | None = None  # mWh, once it has ended


@dataclass(frozen=True)
class Moment:
    """What one check knows of the whole host."""

    now: float
    settings: Settings
    marks: Marks
    qualifications: Sequence[Qualification]
    readings: Readings
    enrolled: bool


class Hosted:
    def __init__(
        self,
        store: Store,
        host: str,
        name: str,
        settings: Settings,
        connection: Callable[[], Connection],
        machine: Machine,
        turns: Turns,
    ) -> None:
        self.model = settings.models[name]
        self.inspector = Inspector(self.model, connection, store.now)
        self.qualifier = Qualifier(store, host, name, self.model, connection)
        self.offer = Offer(host, 0, 0.0)
        self._store = store
        self._name = name
        self._machine = machine
        self._turns = turns
        self._patience = settings.hosts.swap_after
        self._policy = settings.qualification
        self._hardware = host
        self._binding: Binding | None = None
        self._meters: list[Meter] = []
        self._energy: float | None = None
        self._strain: str | None = None

    def close(self) -> None:
        self.inspector.close()
        self.qualifier.close()
        self._turns.needs.pop(self._name, None)

    def assess(self, moment: Moment) -> ModelEvidence:
        """Renew the offer, and start the automatic qualification where it is due."""
        model, facts, location = self.model, self.inspector.facts, self.inspector.location
        # This machine's readings say nothing of a runtime on another.
        readings = moment.readings if location.on_machine else Readings(moment.readings.taken)
        accelerator = placement.accelerator_of(facts, location, readings)
        gpus = placement.gpus_of(model, readings, accelerator)
        self._policy = moment.settings.qualification
        self._hardware = ", ".join([self.offer.host, *(gpu.label for gpu in readings.gpus)])
        self._note_hardware(moment.settings, readings.system, gpus)
        qualifications = [found for found in moment.qualifications if found.model == self._name]
        if self.qualifier.result is None:
            passed = (found for found in qualifications if found.category == GENERAL and found.verdict == "qualified")
            self.qualifier.result = next(passed, None)
        binding = self._bind()

        expires = min(self.inspector.taken or moment.now, readings.taken or moment.now) + LIFETIME
        exclusion = self._obstacle(moment, expires) or self._shortage(readings, gpus, accelerator) or self._strain
        slots = 0
        if exclusion:
            self.qualifier.try_soon()
        else:
            exclusion, slots = self._standing(moment, binding)
        general = self.qualifier.result if self.qualifier.exclusion(binding, moment.now) is None else None
        span = general.span if general else None
        attestation = attest(model, facts, location, enrolled=moment.enrolled)
        offer = Offer(
            host=self.offer.host,
            slots=slots,
            expires=min(expires, general.expires) if general else expires,
            exclusion=exclusion,
            # An outage excludes the offer already, and a `device` job should wait it out rather than be refused.
            attested=holds({name: claim for name, claim in attestation.items() if name != "runtime_health"}),
            revision=admission.revision_of(model, facts) if self.inspector.answered else None,
            context=span.stable if span else None,
            reach=(span.ceiling if span else None) or binding.context,
            modalities=model.modalities or facts.modalities,
            languages=model.languages or facts.languages,
            tools=facts.tools if model.tools is None else model.tools,
            energy=self._energy if self._meters else None,
            pressure=placement.pressure(readings.system, gpus),
        )
        self.offer = admission.with_roles(offer, qualifications, binding, moment.now)
        settling = exclusion == PENDING or (bool(slots) and general is None)
        return ModelEvidence(self.offer, binding, facts, accelerator, attestation, settling)

    @contextlib.asynccontextmanager
    async def running(self, purpose: Purpose, prompt_bytes: int, timeout: float) -> AsyncIterator[Run]:
        """Raises Declined where the host can no longer run the attempt, and AttemptError where nobody could."""
        await self.qualifier.settled(timeout)
        if not self._admits(purpose):
            await asyncio.sleep(_DECLINE_PAUSE)
            raise Declined
        await self._turns.enter(self._name, self._patience)
        try:
            await self.qualifier.cover(prompt_bytes, timeout)
            run = Run()
            started = self._start_meters()
            try:
                yield run
            finally:
                run.energy = self._stop_meters(started)
            self._note_energy(run.energy)
        except AttemptError as error:
            # One host's dead runtime must neither use up a job's retries nor open the breaker of a shared model.
            if error.trigger in ("transient", "unavailable"):
                await asyncio.wait([self.inspector.refresh()])
                if self.inspector.facts.fault and not error.billable:
                    raise Declined from None
            raise
        finally:
            self._turns.leave(self._name)

    def _bind(self) -> Binding:
        facts, known = self.inspector.facts, self.qualifier.result
        # An unloaded model has no context to tell of, and loading it again just to ask would keep it loaded for ever.
        if facts.loaded is False and not facts.context and known and known.binding.digest == facts.digest:
            facts = replace(facts, context=known.binding.context)
        adapter = adapter_for(self.model.adapter).version
        self._binding = admission.binding_of(
            self.model, facts, host=self._hardware, adapter=adapter, policy=self._policy
        )
        return self._binding

    async def _rebind(self) -> Binding:
        for _ in range(2):  # the first may have begun before the model was loaded
            await asyncio.wait([self.inspector.refresh()])
        return self._bind()

    def _admits(self, purpose: Purpose) -> bool:
        now, exclusion = self._store.now(), self.offer.exclusion
        return (
            (exclusion in (None, PENDING) or (exclusion in ON_TRIAL and purpose == "qualification"))
            and self.offer.expires > now
            and not self.inspector.facts.fault
            and self._binding is not None
            and self.qualifier.exclusion(self._binding, now) is None
        )

    def _note_hardware(self, settings: Settings, system: Device, gpus: list[Device]) -> None:
        facts = self.inspector.facts
        self._patience = settings.hosts.swap_after
        self._strain = placement.strain(settings.hosts, system, gpus, self._strain)
        if facts.loaded is not None:
            self._turns.room = placement.shared_room(facts, system, gpus)
            self._turns.needs[self._name] = placement.need(self.model, facts) or 0
        # The CPU's share alone would make a GPU's work look nearly free.
        counted = [device.name for device in (system, *gpus) if device.energy is not None]
        complete = all(gpu.energy is not None for gpu in gpus) and (bool(gpus) or SYSTEM in counted)
        self._meters = [self._machine.meters[name] for name in counted] if complete else []

    def _obstacle(self, moment: Moment, expires: float) -> str | None:
        """What keeps the host from running anything on the model, even a probe."""
        if self.offer.host in moment.marks.draining:
            return "draining"
        if self.inspector.taken is None or not moment.readings.taken:
            return PENDING
        if expires <= moment.now:
            return "evidence_stale"
        return admission.unfit_runtime(self.model, self.inspector.facts, self.inspector.location)

    def _shortage(self, readings: Readings, gpus: list[Device], accelerator: Accelerator | None) -> str | None:
        facts = self.inspector.facts
        if self.inspector.location.on_machine and placement.lacks_hardware(self.model, readings, accelerator):
            return "hardware_missing"
        need, room = placement.need(self.model, facts), placement.room(self.model, facts, readings.system, gpus)
        return "insufficient_memory" if facts.loaded is False and need and room is not None and need > room else None

    def _standing(self, moment: Moment, binding: Binding) -> tuple[str | None, int]:
        facts = self.inspector.facts
        held = admission.held_back(self._name, self.model, facts, moment.marks)
        if unqualified := self.qualifier.exclusion(binding, moment.now):
            self.qualifier.start(binding, facts, moment.settings.qualification, self._turn)
        if held == "evidence_unknown" or unqualified not in (None, PENDING):
            return held or unqualified, 0
        # While it would only make them wait, it leaves most attempts to other hosts.
        return held or unqualified, 1 if unqualified or self._turns.blocked(self._name) else self.model.concurrency

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[Callable[[], Awaitable[Binding]]]:
        """For the automatic qualification, whose energy stands in until there are attempts."""
        await self._turns.enter(self._name, self._patience)
        started = self._start_meters()
        try:
            yield self._rebind
        finally:
            self._energy = self._stop_meters(started)
            self._turns.leave(self._name)

    def _start_meters(self) -> list[tuple[Meter, tuple[float, int]]]:
        return [(meter, meter.start()) for meter in self._meters]

    def _stop_meters(self, started: list[tuple[Meter, tuple[float, int]]]) -> float | None:
        shares = [meter.stop(start) for meter, start in started]
        return sum(share or 0 for share in shares) if shares and None not in shares else None

    def _note_energy(self, energy: float | None) -> None:
        if energy is not None:
            self._energy = energy if self._energy is None else self._energy + _SMOOTHING * (energy - self._energy)
