"""Calibration time and memory on simulated arrays, as ratios to NumPy's sorts in the same run.

python benchmarks/speed.py [EXAMPLES]
"""

import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np

import confgen

RULES = {
    "prefix, any": ("prefix", "any"),
    "filter, all": ("filter", "all"),
    "prefix (sum), at-least:2": (confgen.Prefix("sum"), "at-least:2"),
    "prefix (mean:3), any": (confgen.Prefix("mean:3"), "any"),
    "prefix (ema), recall": (confgen.Prefix("ema"), "recall"),
    "prefix (count), sum": (confgen.Prefix("count"), "sum"),
    "first, any": ("first", "any"),
    "first (abstain), any": (confgen.First(exhausted="abstain"), "any"),
    "top, at-least:2": ("top", "at-least:2"),
    "top, sum": ("top", "sum"),
    "filter, precision": ("filter", "precision"),
    "filter, precision:0.8": ("filter", "precision:0.8"),
    "cover, recall": ("cover", "recall"),
    "span, recall": ("span", "recall"),
}


def seconds(work, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def simulated(examples, items=20):
    rng = np.random.default_rng(0)
    scores = rng.random((examples, items))
    chance = 0.2 + 0.75 * scores
    return (
        scores,
        (rng.random(scores.shape) < chance) * 1.0,
        chance * rng.random(scores.shape) ** 0.3,
    )


def rules(examples):
    scores, whole, fractions = simulated(examples)
    sort = seconds(lambda: np.sort(scores, axis=None))
    argsort = seconds(lambda: np.argsort(scores, axis=None))
    print(f"{examples:,} examples of 20 items: np.sort {sort:.2f} s, np.argsort {argsort:.2f} s\n")
    print("| rule | labels | seconds | × sort | × argsort | peak memory, × input |")
    print("|---|---|--:|--:|--:|--:|")
    for name, (select, require) in RULES.items():
        for kind, labels in (("0/1", whole), ("fractions", fractions)):

            def work(labels=labels, select=select, require=require):
                confgen.calibrate(
                    confgen.Samples(scores, labels), 0.6, select=select, require=require
                )

            took, size = seconds(work, 2), scores.nbytes + labels.nbytes
            print(
                f"| {name} | {kind} | {took:.2f} | {took / sort:.1f} | {took / argsort:.2f} | "
                f"{1 + peak_bytes(work) / size:.1f} |",
                flush=True,
            )


def lopsided(examples):
    rng = np.random.default_rng(0)
    scores = [rng.random(10_000), *rng.random((examples - 1, 5))]
    labels = [(rng.random(len(row)) < row) * 1.0 for row in scores]
    size = 2 * sum(row.nbytes for row in scores)
    print("\nOne example of 10,000 items, the rest of 5: peak memory, × input\n")
    for name in ("prefix, any", "filter, all", "cover, recall"):
        select, require = RULES[name]

        def work(select=select, require=require):
            confgen.calibrate(confgen.Samples(scores, labels), 0.6, select=select, require=require)

        print(f"- {name}: {1 + peak_bytes(work) / size:.1f}")


def start_up():
    print()
    command = str(Path(sys.executable).with_name("confgen"))
    for name, line in {
        "import confgen": [sys.executable, "-c", "import confgen"],
        "confgen --help": [command, "--help"],
    }.items():
        took = seconds(lambda line=line: subprocess.run(line, check=True, capture_output=True), 5)
        print(f"- `{name}`: {took:.2f} s")


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 10**6
    rules(count)
    lopsided(count)
    start_up()
