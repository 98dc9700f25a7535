"""Calibration time and memory on simulated arrays, as ratios to NumPy's sorts in the same run."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
from tables import markdown, peak_bytes, seconds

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


def simulated(examples, items=20):
    rng = np.random.default_rng(0)
    scores = rng.random((examples, items))
    chance = 0.2 + 0.75 * scores
    return (
        scores,
        (rng.random(scores.shape) < chance) * 1.0,
        chance * rng.random(scores.shape) ** 0.3,
    )


def calibrate(scores, labels, select, require):
    return confgen.calibrate(confgen.Samples(scores, labels), 0.6, select=select, require=require)


def rules(examples=10**6):
    scores, *kinds = simulated(examples)
    sort = seconds(lambda: np.sort(scores, axis=None), 5)
    argsort = seconds(lambda: np.argsort(scores, axis=None))
    lines = [["rule", "seconds", "× `np.sort`", "× `np.argsort`", "peak memory, × input"]]
    for name, rule in RULES.items():
        works = [partial(calibrate, scores, labels, *rule) for labels in kinds]
        times = np.array([seconds(work, 2) for work in works])
        peaks = [1 + peak_bytes(work) / (2 * scores.nbytes) for work in works]
        columns = ((times, 2), (times / sort, 1), (times / argsort, 1), (peaks, 1))
        lines.append([name, *(f"{a:.{digits}f} / {b:.{digits}f}" for (a, b), digits in columns)])
    return f"`np.sort` took {sort:.2f} s and `np.argsort` {argsort:.2f} s.\n\n{markdown(lines)}"


def lopsided(examples=10**6):
    rng = np.random.default_rng(0)
    scores = [rng.random(10_000), *rng.random((examples - 1, 5))]
    labels = [(rng.random(len(row)) < row) * 1.0 for row in scores]
    size = 2 * sum(row.nbytes for row in scores)
    peaks = (
        peak_bytes(partial(calibrate, scores, labels, *RULES[name]))
        for name in ("prefix, any", "filter, all", "cover, recall")
    )
    return " / ".join(f"{1 + peak / size:.1f}" for peak in peaks) + " × input"


def others():
    scores, labels, _ = simulated(10**4)
    samples, gammas = confgen.Samples(scores, labels), np.linspace(0.6, 0.98, 20).round(2)
    lines = [
        ["job", "measured"],
        [
            "peak memory, one example of 10,000 items among 10⁶ of 5 (prefix / filter / cover)",
            lopsided(),
        ],
        [
            "`evaluate`: 200 splits × 20 targets, 10⁴ examples of 20 items, with both baselines",
            f"{seconds(lambda: confgen.evaluate(samples, gammas)):.2f} s",
        ],
    ]
    commands = {
        "import confgen": [sys.executable, "-c", "import confgen"],
        "confgen --help": [Path(sys.executable).with_name("confgen"), "--help"],
        "confgen demo": [Path(sys.executable).with_name("confgen"), "demo"],
    }
    for name, line in commands.items():
        took = seconds(partial(subprocess.run, line, check=True, capture_output=True))
        lines.append([f"`{name}`", f"{took:.2f} s"])
    return markdown(lines)


def sections(docs):
    return {"speed": rules(), "other-speeds": others()}
