"""How often vetting certifies a plan that breaks the tolerance, and how soon it takes a class back.

    python -m benchmarks.guarantee [--runs 1000]

Seeded simulations on made-up traffic, with the fleet's own chooser and learner, at a tolerance of 0.10.
"""

import argparse
import asyncio
from random import Random

from tests.support.traffic import Traffic


async def wrongly_certified(wrong, seed, jobs):
    traffic = Traffic(wrong, seed=seed)
    return await traffic.send(jobs, until=lambda: traffic.true_divergence() > 0.1) < jobs


async def jobs_until_lost(seed):
    traffic = Traffic({"class": {"small": 0.01}}, seed=seed)
    await traffic.send(300 + Random(seed).randrange(70) * 10)
    await traffic.send(5000, until=lambda: traffic.ways)
    traffic.wrong["class"]["small"] = 1
    return await traffic.send(5000, until=lambda: not traffic.ways)


async def main(runs):
    # With many classes the danger is another: picking those whose samples were lucky.
    alike = {f"class{number}": {"small": 0.14} for number in range(40)}
    unlike = {f"class{number}": {"small": 0.02 + 0.015 * number} for number in range(20)}
    cases = [
        ("one secondary at 0.101", {"class": {"small": 0.101}}, runs, 2000),
        ("40 classes at 0.14", alike, runs // 10, 3000),
        ("20 classes from 0.02 to 0.305", unlike, runs // 10, 3000),
    ]
    for title, wrong, count, jobs in cases:
        broken = sum([await wrongly_certified(wrong, seed, jobs) for seed in range(count)])
        print(f"{title}: a plan over the tolerance at any time in {broken} of {count} runs of {jobs} jobs", flush=True)
    lost = sorted([await jobs_until_lost(seed) for seed in range(runs)])
    print(
        f"wholly wrong after promotion: lost after {lost[runs // 2]} jobs (median), {lost[-1]} at most, in {runs} runs"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=1000)
    asyncio.run(main(parser.parse_args().runs))
