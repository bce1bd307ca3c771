"""CPU time to choose one job's plan, in a small fleet and a large one: python benchmarks/planning.py

A job is matched to its class, then planned. Sizes and caps vary, and the evidence is renewed once per `--rate` jobs,
so the cost of drafting every plan afresh is in the figures. A router renews it twice a second.
"""

import argparse
import random
import time
from array import array

from modelfleet.config.options import read_options
from modelfleet.config.settings import Settings
from modelfleet.domain.evidence import Candidate, Catalogue, Health, Offer
from modelfleet.domain.jobs import Content, Job
from modelfleet.domain.plans import Way
from modelfleet.domain.routing_plan import Assignment, RoutingPlan, Template
from modelfleet.routing import Planner, measure
from modelfleet.vetting.chooser import Chooser
from modelfleet.vetting.prompts import Prompt

FLEETS = {"2 models, 10 classes": (2, 10), "100 models, 10,000 classes": (100, 10_000)}
JOBS = 10_000
ROUNDS = 5
CASES = {
    "A primary with vetted secondaries": ("vetted", (64, 256, 1024)),
    "A role, by the cheapest policy": ("role", (64, 256, 1024)),
    "The same, each job with its own cap": ("role", range(64, 4096)),
}


def words(rng, count):
    return " ".join("".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(count))


def request(text, **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


def settings_of(rng, count):
    entry = {"adapter": "openai", "runtime": "cloud", "url": "http://127.0.0.1:1", "model": "m", "roles": ["fast"]}
    models = {
        f"m{number}": entry | {"price": {part: f"{rng.uniform(0.1, 10):.2f}" for part in ("input", "output")}}
        for number in range(count)
    }
    primary, *secondaries = models
    routes = {
        "vetted": {"primary": primary, "secondaries": secondaries, "boundary": "cloud"},
        "role": {"role": "fast", "policy": "cheapest", "boundary": "cloud"},
    }
    return Settings.model_validate({"models": models, "routes": routes})


def evidence(rng, settings):
    def health():
        return Health({"ok": rng.randint(90, 99), "transient": rng.randint(0, 2)}, rng.uniform(0.2, 3), 200, 0.01)

    return Catalogue({name: Candidate(name, (Offer("a", 8, 5.0),), health()) for name in settings.models})


def chooser_of(rng, route, wordings):
    """Every class has earned one of the secondaries."""
    chooser, classes = Chooser(route), {}
    for number, wording in enumerate(wordings):
        features = sorted(
            Prompt(request(f"{wording} {words(rng, 1)}")).features() & Prompt(request(wording)).features()
        )
        chooser.matcher.add(Template(f"c{number}", array("q", features).tobytes(), (*features[:8],), (*features[:3],)))
        classes[f"c{number}"] = Assignment(Way((rng.choice(route.secondaries),)), pinned=True)
    chooser.follow(RoutingPlan(classes=classes), {})
    return chooser


def microseconds(route, caps, models, classes, rate):
    rng = random.Random(1)
    settings, wordings = settings_of(rng, models), [words(rng, 30) for _ in range(classes)]
    chooser = chooser_of(rng, settings.routes["vetted"], wordings) if route == "vetted" else None
    bodies = [
        request(f"{rng.choice(wordings)} {words(rng, rng.randint(1, 60))}", max_tokens=rng.choice(caps))
        for _ in range(JOBS)
    ]
    jobs = [(body, measure("chat", Content(body))) for body in bodies]
    catalogues = [evidence(rng, settings) for _ in range(0, JOBS, rate)]
    job, options = Job("job", route, "chat", 0.0, 1e6, "cloud"), read_options({})

    def timed():
        started = time.process_time()
        for number, (body, traits) in enumerate(jobs):
            if number % rate == 0:
                planner = Planner(settings, catalogues[number // rate])
            way = chooser and chooser.choose(job.id, body, None, 0.0).way
            decision = planner.decide(job, traits, options, None, way, 0.0)
            assert decision.plan and bool(decision.way) == bool(chooser)
        return (time.process_time() - started) / JOBS * 1e6

    return min(timed() for _ in range(ROUNDS))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, default=500, help="jobs per renewal of the evidence")
    rate = parser.parse_args().rate
    print(f"{'µs of CPU per job':<40}{''.join(f'{name:>28}' for name in FLEETS)}{'ratio':>8}")
    for title, case in CASES.items():
        small, large = (microseconds(*case, *size, rate) for size in FLEETS.values())
        print(f"{title:<40}{small:>28.1f}{large:>28.1f}{large / small:>8.2f}")


if __name__ == "__main__":
    main()
