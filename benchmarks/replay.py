"""What vetting saves on recorded answers of real models, through a real fleet and a replay server.

    python -m benchmarks.replay ../shared/replay [SET ...] [--shuffles 3] [--sorted] [--batch]

Each run is one pass from an empty fleet, with default settings and no labels. The bill is counted at the replay
server, so it includes every replay and audit.
"""

import argparse
import asyncio
import gzip
import json
import statistics
import time
from pathlib import Path
from random import Random

from modelfleet.config.settings import read_settings
from modelfleet.domain.money import Usage
from modelfleet.tasks.reports import route_report
from modelfleet.testing import Provider, Reply
from modelfleet.vetting import same_answer
from tests.support.fleet import Fleet
from tests.support.waiting import eventually

SETS = ("zeroeval", "mmlu_pro", "reasoning_gym")


def load(folder, name):
    with gzip.open(folder / f"{name}.jsonl.gz", "rt") as lines:
        return json.loads((folder / f"{name}.json").read_text()), [json.loads(line) for line in lines]


def fleet_toml(facts, url, tolerance):
    prices, primary = facts["usd_per_million_tokens"], facts["primary"]
    models = "".join(
        f'[models."{model}"]\nadapter = "openai"\nruntime = "cloud"\nurl = "{url}/v1"\nmodel = "{model}"\n'
        f'max_output = 65536\nprice = {{ input = "{price["input"]}", output = "{price["output"]}" }}\n'
        for model, price in prices.items()
    )
    secondaries = json.dumps([model for model in prices if model != primary])
    return (
        f'{models}[routes.replay]\nprimary = "{primary}"\nsecondaries = {secondaries}\nboundary = "cloud"\n'
        f"tolerance = {tolerance}\nanswer = {json.dumps(facts['answer'])}\n"
    )


def as_batch(fleet, prompts):
    """Runs them with `modelfleet run`, and returns their jobs' ids in order."""
    lines = [{"custom_id": str(n), "body": {"model": "replay", "messages": prompt}} for n, prompt in enumerate(prompts)]
    (fleet.folder / "in.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    fleet.cli("run", "in.jsonl", "-o", "out.jsonl", timeout=3600)
    with (fleet.folder / "out.jsonl").open() as file:
        ids = {int(line["custom_id"]): line["response"]["request_id"] for line in map(json.loads, file)}
    return [ids[number] for number in range(len(prompts))]


async def send(fleet, rows, clients):
    """With no `clients`, as one batch."""
    async with fleet.async_client() as client:
        prompts = [row["messages"] for row in rows]
        if clients:
            results = [result async for result in client.map("replay", prompts, window=clients)]
        else:
            results = [await client.job(job).status() for job in as_batch(fleet, prompts)]

        async def settled():
            report = await route_report(client.store, await client.settings(), "replay", most=None)
            return report if report.totals.jobs == len(rows) and not report.pending else None

        return results, await eventually(settled, timeout=300, every=0.3)


def run(facts, rows, options, clients):
    by_prompt, calls = {tuple(m["content"] for m in row["messages"]): row for row in rows}, []

    def usage(row, model):
        return Usage(row["prompt_tokens"], row["answers"][model]["tokens"])

    def reply(request):
        row = by_prompt[tuple(request.texts)]
        calls.append((row, request.model))
        return Reply(row["answers"][request.model]["text"], usage=usage(row, request.model))

    with (
        Provider(record=False, reply=reply, first_token=options.latency) as provider,
        Fleet(fleet_toml(facts, provider.url, options.tolerance)) as fleet,
    ):
        settings, started = read_settings(fleet.site.config), time.monotonic()
        results, report = asyncio.run(send(fleet, rows, clients))
        seconds, fleet.logs = time.monotonic() - started, str  # its log is of no interest once it has done well
    primary, route = facts["primary"], settings.routes["replay"]
    served = [
        (by_prompt[tuple(m["content"] for m in row["messages"])], result)
        for row, result in zip(rows, results, strict=True)
    ]
    bill = sum(settings.models[model].price.cost(usage(row, model)) for row, model in calls)
    baseline = sum(settings.models[primary].price.cost(usage(row, primary)) for row, _ in served)

    def differs(row, result):
        reference = {"choices": [{"message": {"content": row["answers"][primary]["text"]}}]}
        return result.model != primary and not same_answer(route, reference, result.response)

    right = sum(row["answers"][result.model]["correct"] for row, result in served)
    return {
        "saved": 1 - bill / baseline,
        "reported": report.totals.saved / report.totals.baseline,
        "vetting": report.totals.vetting / baseline,
        "accuracy": right / sum(row["answers"][primary]["correct"] for row, _ in served),
        "divergence": sum(differs(row, result) for row, result in served) / len(served),
        "offloaded": report.totals.offloaded / len(served),
    }, f"{len(report.classes)} classes, {len(rows) / seconds:.0f} jobs/s"


def show(title, figures, note=""):
    print(f"{title:32}", *(f"{name} {value:6.1%} " for name, value in figures.items()), note, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--shuffles", type=int, default=3)
    parser.add_argument("--sorted", action="store_true", help="also send each set sorted by task, as one batch")
    parser.add_argument("--batch", action="store_true", help="also send each set shuffled, as one batch")
    parser.add_argument("--clients", type=int, default=8, help="jobs under way at a time, outside a batch")
    parser.add_argument("--latency", type=float, default=0.0, help="seconds that the replay server takes")
    parser.add_argument("--tolerance", type=float, default=0.10)
    options = parser.parse_args()
    for name in options.sets:
        facts, rows = load(options.folder, name)
        runs = []
        for seed in range(options.shuffles):
            figures, note = run(facts, Random(seed).sample(rows, len(rows)), options, options.clients)
            show(f"{name}, shuffle {seed}", figures, note)
            runs.append(figures)
        if runs:
            show(f"{name}, mean", {figure: statistics.mean(each[figure] for each in runs) for figure in runs[0]})
        if options.batch:
            show(f"{name}, one batch", *run(facts, Random(0).sample(rows, len(rows)), options, None))
        if options.sorted:
            show(f"{name}, sorted batch", *run(facts, sorted(rows, key=lambda row: row["task"]), options, None))


if __name__ == "__main__":
    main()
