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

random = Random(0)
with Provider() as provider:
    models.install(provider, faulty_add="--faulty" in sys.argv)
    with fleet_of(__file__, local=provider), Client() as fleet:
        for sent in range(100, 700, 100):
            results = list(fleet.map("arithmetic", (models.prompt(random) for _ in range(100)), window=2))
            cost = format_money(sum(result.cost for result in results) // len(results))
            served = dict(sorted(Counter(result.model for result in results).items()))
            print(f"Jobs {sent - 99:3} to {sent}: {cost:6} USD each, served by {served}")
        print("\n" + modelfleet("plan"))
