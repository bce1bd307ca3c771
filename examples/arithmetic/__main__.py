"""With no labels, four operations move to the secondaries that know them. Run: python -m examples.arithmetic

With --faulty, the secondary for Add answers one too high, and Add stays on the primary.
"""

import sys
from collections import Counter
from random import Random

from examples.arithmetic import models
from examples.simulation import fleet_of, modelfleet
from modelfleet import Client
from modelfleet.domain.money import format_money
from modelfleet.testing import Provider

random, faulty = Random(0), "--faulty" in sys.argv
with Provider() as provider:
    models.install(provider, faulty_add=faulty)
    with fleet_of(__file__, local=provider), Client() as fleet:
        for sent in range(100, 2100, 100):
            prompts = [models.prompt(random) for _ in range(100)]
            results = list(fleet.map("arithmetic", prompts, window=2))
            cost = format_money(sum(result.cost for result in results) // len(results))
            served = Counter(result.model for result in results)
            print(f"Jobs {sent - 99:4} to {sent:4}: {cost:6} USD each, served by {dict(sorted(served.items()))}")
            # Timing decides which jobs are compared, so the proof takes 400 to 1,000 of them.
            if sent >= 600 and served["primary"] <= sum(faulty and "Add" in prompt for prompt in prompts):
                break
        print("\n" + modelfleet("plan"))
