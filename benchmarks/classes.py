"""Class discovery on real templates, and the time to match a prompt among few and many classes.

python -m benchmarks.classes ../shared/replay
"""

import gzip
import json
import sys
import timeit
from collections import Counter, defaultdict
from pathlib import Path
from random import Random
from string import ascii_lowercase

from modelfleet.vetting.discovery import Discovery
from modelfleet.vetting.prompts import Prompt


def score(folder, seed):
    """After 20 prompts of each class: how many classes, their purity, and the share of later prompts matched."""
    with gzip.open(folder / "templates.jsonl.gz", "rt") as lines:
        rows = [json.loads(line) for line in lines]
    Random(seed).shuffle(rows)
    discovery, seen, later = Discovery(), Counter(), []
    for number, row in enumerate(rows):
        seen[row["task"]] += 1
        if seen[row["task"]] <= 20:
            discovery.see(str(number), Prompt(row))
        else:
            later.append(row)
    found = defaultdict(Counter)
    for row in later:
        found[discovery.matcher.match(Prompt(row).features())][row["task"]] += 1
    matched = len(later) - found.pop(None, Counter()).total()
    purity = sum(max(tasks.values()) for tasks in found.values()) / matched
    return len(discovery.matcher.templates), purity, matched / len(later)


def words(random, count):
    return " ".join("".join(random.choices(ascii_lowercase, k=6)) for _ in range(count))


def asking(text):
    return Prompt({"messages": [{"role": "user", "content": text}]})


def matching_time(classes, length):
    random, discovery = Random(0), Discovery()
    for number in range(classes):
        template = words(random, 20)
        for example in range(5):
            discovery.see(f"{number} {example}", asking(f"{template}: {words(random, 5)}"))
    prompt = asking(f"{template}: {words(random, length)}")
    assert len(discovery.matcher.templates) == classes
    assert discovery.matcher.match(prompt.features())
    return min(timeit.repeat(lambda: discovery.matcher.match(prompt.features()), number=200, repeat=5)) / 200


if __name__ == "__main__":
    for seed in range(3):
        print(
            "{} classes for 30 templates, purity {:.3f}, {:.1%} of later prompts matched".format(
                *score(Path(sys.argv[1]), seed)
            )
        )
    for classes, length in ((10, 20), (10_000, 20), (10, 200_000)):
        print(f"{classes:6} classes, {length:6} words: {matching_time(classes, length) * 1e6:.0f} us a match")
