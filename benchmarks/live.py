"""Calibrate SmolLM2-360M on 300 questions, and run it live on 300 others."""

import sys
import tomllib

import numpy as np
from tables import ROOT, STORES, markdown, public_table

import confgen

sys.path.append(str(ROOT / "recording"))
from questions import questions

RECORDING = tomllib.loads((ROOT / "recording" / "task.toml").read_text("utf-8"))


def measure(name, task, rows, gamma):
    confgen.collect(task, rows[:300], STORES / f"{name}.db")
    samples = confgen.read(STORES / f"{name}.db")
    policy = confgen.calibrate(samples, gamma, select=confgen.Prefix("auto", distinct=True))
    fixed, mixed = (
        confgen.calibrate(samples, gamma, select=confgen.Prefix(rule))
        .apply(samples, keys=samples.ids)
        .used.sum()
        for rule in ("count", "mix")
    )
    confgen.Runner(policy).run_all(rows[300:600], STORES / f"{name}-live.db")
    log = confgen.read(STORES / f"{name}-live.db")
    right = confgen.read(STORES / f"{name}-live.db", label="match").labels
    picked = log.columns.numbers("picked")
    achieved = np.maximum.reduceat(right * picked, log.offsets[:-1]).mean()
    figures = (
        f"{samples.labels[samples.offsets[:-1]].mean():.2f} {policy.cutoffs[0].ceiling:.2f} "
        f"{gamma} {policy.level:.3f} {achieved:.3f} {len(log.scores):,} "
        f"{fixed:,} {mixed:,}"
    )
    return [name, *figures.split()]


def demo_questions():
    names = ("id", "input", "reference")
    return [dict(zip(names, map(str, row), strict=False)) for row in questions()]


def sections(docs):
    trivia = public_table("triviaqa_questions").sample(600, seed=0, shuffle=True).to_dicts()
    sober = RECORDING | {"sampling": {"temperature": 0.8, "max_tokens": 8, "seed": 0}}
    header = [
        "questions",
        "first answer",
        "ceiling",
        "γ",
        "95% level",
        "achieved",
        "calls made",
        "fixed k would make",
        "the random mix",
    ]
    lines = [
        measure("demo", confgen.Task(**RECORDING), demo_questions(), 0.9),
        measure("triviaqa", confgen.Task(**sober), trivia, 0.2),
    ]
    return {"live": markdown([header, *lines])}
