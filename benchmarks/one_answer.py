"""A vote and a cascade on real models: calibrated on 300 questions, and run on 300 others.

It needs SmolLM2-360M at SMALL_URL and 1.7B at LARGE_URL: `.ci/llama-server FOLDER PORT 360M 2`.
"""

import asyncio
import os
import time

import numpy as np
import openai
from live import RECORDING, demo_questions
from tables import STORES, markdown

import confgen
from confgen import loop
from confgen.models.calls import Calls
from confgen.run.execute import execute

SMALL, LARGE = (
    {"name": name, "base_url": os.environ[f"{name.upper()}_URL"]} for name in ("small", "large")
)
BUDGET = 16
TASKS = {
    "a vote of 16 by 360M": (
        0.95,
        {"model": SMALL | {"batch": BUDGET}, "budget": BUDGET, "rule": {"select": "vote"}},
        {"temperature": 0.8, "max_tokens": 6},
    ),
    "360M, then 1.7B": (
        0.95,
        {"stage": [{"model": SMALL}, {"model": LARGE}]},
        {"temperature": 0, "max_tokens": 6},
    ),
}


@loop.on_loop
async def asked(runner, rows):
    """One question at a time: the seconds and calls, and whether each answer is the full run's."""
    found, kind = [], confgen.AnswerKind()
    for row in rows:
        fields, calls = runner.fields_of(row), Calls(runner.account, row["id"])
        start = time.perf_counter()
        answer = (
            await execute(runner.task, fields, runner.plan(fields, calls.key), calls)
        ).result()
        took = time.perf_counter() - start
        whole = await execute(runner.task, fields, runner.plan(fields, 0, in_full=True), calls)
        (own,), (full,) = answer.outputs, whole.result().outputs
        right = [kind.same(one, row["reference"]) for one in (own, full)]
        found.append([took, answer.selection.used, own == full or kind.same(own, full), *right])
    await runner.task.close()
    return np.mean(found, axis=0)


def without_confgen(task, rows, sampling):
    """The seconds that the full run takes a question, as one request of the `openai` client."""
    last = task.stages[-1]
    client = openai.OpenAI(base_url=last.settings.base_url, api_key="none")
    start = time.perf_counter()
    for row in rows:
        client.chat.completions.create(
            model="any", messages=task.prompt(row), n=len(last.steps), **sampling
        )
    return (time.perf_counter() - start) / len(rows)


def measure(name, gamma, sections, sampling):
    rows, store = demo_questions(), STORES / f"one-answer-{'vote' if 'vote' in name else 'pair'}.db"
    task = confgen.Task(**sections, prompt=RECORDING["prompt"], sampling=sampling)
    confgen.collect(task, [{"input": row["input"]} for row in rows[:300]], store)
    policy = confgen.calibrate(confgen.read(store), gamma)
    took, calls, same, right, full = asyncio.run(asked(confgen.Runner(policy, task), rows[300:600]))
    whole = without_confgen(task, rows[300:600], sampling)
    figures = f"{gamma} {policy.level:.3f} {same:.3f} {right:.2f} {full:.2f} {calls:.2f}"
    return [name, *figures.split(), f"{took:.2f}", f"{whole:.2f}"]


def sections(docs):
    header = ["", "γ", "95% level", "the full run's answer", "accuracy", "the full run's"]
    lines = [measure(name, *one) for name, one in TASKS.items()]
    return {"one-answer-live": markdown([[*header, "calls", "seconds", "the full run's"], *lines])}
