"""Finds classes from prompts alone: wording that several distinct prompts share is a template.

Each class, and what fits none, keeps a pool of recent prompts less the wording that is already explained. So
templates that share a wrapper or a system prompt are told apart in turn.
"""

from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b
from itertools import chain, islice

from modelfleet.domain.routing_plan import Template
from modelfleet.vetting.matcher import Matcher, wording_of
from modelfleet.vetting.prompts import Prompt

_SUPPORT = 5  # distinct prompts that make a template
_PHRASE = 10  # features that so few prompts do not share by chance
_SLOT, _SLOT_SUPPORT = 3, 12  # one word is enough where so many prompts, and a third of the pool, share it
_NEIGHBOURS, _LOOKED_AT = 40, 120
_MOST_FEATURES = 200_000  # in all pools together
_SETTLED, _GLANCE = 200, 8  # after so many prompts with nothing new, only one in so many is looked at


@dataclass(eq=False)
class _Member:
    job: str
    digest: int
    features: frozenset[int]


class _Pool:
    def __init__(self) -> None:
        self.members: dict[int, _Member] = {}
        self.holders: dict[int, list[_Member]] = {}

    def add(self, member: _Member) -> None:
        self.members[member.digest] = member
        for feature in member.features:
            self.holders.setdefault(feature, []).append(member)

    def remove(self, member: _Member) -> None:
        del self.members[member.digest]
        for feature in member.features:
            self.holders[feature].remove(member)
            if not self.holders[feature]:
                del self.holders[feature]

    def shared(self, newest: _Member, prompt: Prompt, *, nested: bool) -> frozenset[int] | None:
        """The wording that the newest prompt has in common with enough others, if that is more than chance."""
        common = self._held_by(_SUPPORT, newest.features)
        overlap = Counter(chain.from_iterable(self.holders[feature][-_NEIGHBOURS:] for feature in common))
        nearest = [member for member, _ in overlap.most_common(_NEIGHBOURS)]
        phrase = 3 * _PHRASE if nested else _PHRASE
        core, holders = _grow(common, nearest, max(phrase, len(newest.features) // 3), _SUPPORT)
        if nested and len(holders) >= _SUPPORT:
            return core
        # Within a class, a short variant is better left where it is until it could be vetted on its own.
        enough = min(max(len(self.members) // 30, _SUPPORT), 3 * _SUPPORT) if nested else _SUPPORT
        common = self._held_by(enough, common)
        core, holders = _grow(common, nearest, min(_PHRASE, max(_SLOT, len(newest.features) // 2)), enough)
        if sum(len(core) >= phrase or len(member.features) <= 2 * len(core) for member in holders) >= enough:
            return core
        many = max(_SLOT_SUPPORT, min(len(self.members), _LOOKED_AT) // 3)
        usual = self._held_by(max(many, len(self.members) // 3), common)
        if nested and len(usual) >= _SLOT:
            usual &= prompt.opening()
        core, holders = _grow(usual, reversed(self.members.values()), _SLOT, many)
        return core if len(holders) >= many else None

    def cued(self, cues: frozenset[int]) -> frozenset[int] | None:
        return self._held_by(2 * _SUPPORT, cues) or None

    def _held_by(self, least: int, features: frozenset[int]) -> frozenset[int]:
        return frozenset(feature for feature in features if len(self.holders[feature]) >= least)


def _grow(
    core: frozenset[int], others: Iterable[_Member], least: int, enough: int
) -> tuple[frozenset[int], list[_Member]]:
    """Takes in each prompt that leaves `least` features shared, and past `enough` those that cost little."""
    holders: list[_Member] = []
    for member in islice(others, _LOOKED_AT if len(core) >= least else 0):
        left = core & member.features
        if len(left) >= (least if len(holders) < enough else max(least, 0.7 * len(core))):
            core = left
            holders.append(member)
    return core, holders


@dataclass(frozen=True)
class Found:
    template: Template
    parent: str | None
    jobs: frozenset[str]  # earlier jobs that belong to it


class Discovery:
    def __init__(self, templates: Iterable[Template] = ()) -> None:
        self.matcher = Matcher(templates)
        self._pools: dict[str | None, _Pool] = {}  # the least recently used first
        self._quiet: Counter[str | None] = Counter()
        self._held = 0

    def wants(self, class_id: str | None) -> bool:
        """Whether to show it the next prompt that a router put in this class."""
        if class_id is not None and class_id not in self.matcher.templates:
            return False
        self._quiet[class_id] += 1
        quiet = self._quiet[class_id]
        return quiet <= _SETTLED * (1 if class_id else 10) or quiet % _GLANCE == 0

    def see(self, job: str, prompt: Prompt) -> tuple[str | None, Found | None]:
        """The prompt's class, and the new class that it completes, if it does."""
        features, digest = prompt.features(), prompt.digest()
        parent = self.matcher.match(features)
        explained = features.intersection(wording_of(self.matcher.templates[parent])) if parent else set()
        member = _Member(job, digest, frozenset(features - explained))
        pool = self._pools[parent] = self._pools.pop(parent, _Pool())
        if digest in pool.members:
            return parent, None
        self._keep(pool, member)
        core = pool.shared(member, prompt, nested=bool(parent)) or (None if parent else pool.cued(prompt.cues()))
        if core is None:
            return parent, None
        template = self._template(job, explained, core)
        self.matcher.add(template)
        self._quiet[parent] = 0
        moved = [other for other in pool.members.values() if 5 * len(core & other.features) >= 4 * len(core)]
        inner = self._pools[template.id] = _Pool()
        for other in moved:
            self._drop(pool, other)
            self._keep(inner, _Member(other.job, other.digest, other.features - core))
        return template.id, Found(template, parent, frozenset(other.job for other in moved))

    def forget(self, classes: set[str]) -> None:
        self.matcher = Matcher(kept for kept in self.matcher.templates.values() if kept.id not in classes)
        for class_id in classes:
            self._quiet.pop(class_id, None)

    def _template(self, job: str, explained: set[int], core: frozenset[int]) -> Template:
        # Named after a job's random id, so that the name says nothing of the wording.
        name = f"class-{blake2b(job.encode(), digest_size=5).hexdigest()}"
        own = sorted(core)
        rarest = sorted(own, key=lambda feature: len(self.matcher.index.get(feature, ())))
        return Template(name, array("q", explained | core).tobytes(), tuple(own[:20]), tuple(rarest[:4]))

    def _keep(self, pool: _Pool, member: _Member) -> None:
        pool.add(member)
        self._held += len(member.features) + 1
        while self._held > _MOST_FEATURES:
            name, stalest = next(iter(self._pools.items()))
            if len(stalest.members) > (stalest is pool):
                self._drop(stalest, next(iter(stalest.members.values())))
            else:
                del self._pools[name]

    def _drop(self, pool: _Pool, member: _Member) -> None:
        pool.remove(member)
        self._held -= len(member.features) + 1
