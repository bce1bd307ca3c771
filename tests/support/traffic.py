"""Made-up traffic for the vetting simulation, whose true divergences are known."""

from collections import Counter
from itertools import count
from random import Random

from modelfleet.config.settings import Settings
from modelfleet.vetting.comparison import Answer
from modelfleet.vetting.prompts import Prompt
from modelfleet.vetting.samples import Spend
from modelfleet.vetting.simulation import Simulation

PRIMARY = Spend(1_000_000, 1.0)
CHEAP = Spend(50_000, 0.2)


def completion(text):
    return {"choices": [{"message": {"role": "assistant", "content": text}}]}


def settings_with(secondaries=("small",), **route):
    models = {
        name: {"adapter": "openai", "runtime": "local", "url": "http://127.0.0.1:1", "model": name}
        for name in ("big", *secondaries, *route.get("canaries", ()))
    }
    given = {"primary": "big", "secondaries": secondaries, "tolerance": 0.1} | route
    return Settings.model_validate({"models": models, "routes": {"route": given}})


class Request:
    judging = Spend()

    def __init__(self, id, label, text, answers):
        self.id, self.label, self.answers = id, label, answers
        self.body = {"messages": [{"role": "user", "content": text}]}
        self.prompt = Prompt(self.body)

    async def answer(self, model):
        return self.answers[model]

    async def judge(self, *_):
        return None  # it cannot be reached


class Traffic:
    """`wrong[label][model]` is the chance that a model differs from the primary, or a function that answers."""

    def __init__(self, wrong, *, seed=0, spends=None, batch=10, **route):
        self.wrong, self.random, self.batch = wrong, Random(seed), batch
        self.spends = {"big": PRIMARY} | (spends or {})
        models = [model for model in next(iter(wrong.values())) if model not in route.get("canaries", ())]
        self.settings = settings_with(tuple(models), **route)
        self.simulation = Simulation(self.settings, "route", seed=seed)
        self.learner = self.simulation.learner
        self.served, self.differed = Counter(), 0
        self._ids = count()

    @property
    def ways(self):
        return self.learner.state.ways

    def request(self, label, text=None):
        number = next(self._ids)
        answers = {"big": Answer(self.spends["big"], completion("right"))}
        for model, wrong in self.wrong[label].items():
            if callable(wrong):
                answers[model] = wrong(self.random)
            else:
                said = f"{model} errs" if self.random.random() < wrong else "right"
                answers[model] = Answer(self.spends.get(model, CHEAP), completion(said))
        return Request(str(number), label, text or f"prompt {number}", answers)

    async def send(self, jobs, labels=None, *, text=None, until=None):
        """Returns how many were sent, which is fewer if `until()` comes true."""
        labels = list(labels or self.wrong)
        for sent in range(0, jobs, self.batch):
            if until and until():
                return sent
            requests = [self.request(self.random.choice(labels), text) for _ in range(self.batch)]
            for request, model in zip(requests, await self.simulation.step(requests), strict=True):
                self.served[model] += 1
                self.differed += request.answers[model].response != request.answers["big"].response
        return jobs

    def true_divergence(self):
        """Of the plan, where classes are equally common and their secondaries err independently."""
        return sum(0 if "+" in way else self.wrong[name][way] for name, way in self.ways.items()) / len(self.wrong)
