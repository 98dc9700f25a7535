"""Having a paid judge label only what the threshold depends on."""

from __future__ import annotations

import numpy as np

from confgen.core.calibration import rule_of
from confgen.core.labelling import wanted
from confgen.core.targets import Target
from confgen.live import collecting
from confgen.live.process import Process
from confgen.live.progress import Progress
from confgen.live.readable import Readability
from confgen.store import Store, first_copies, judge_name
from confgen.tables.table import read


async def judge_sparingly(
    task: Process, store: Store, gamma: float, progress: Progress, readability: Readability
) -> None:
    """Label in rounds until the threshold is settled."""
    samples = read(store.path)
    if (samples.process or {}).get("judge_overruled"):
        return
    rule, target = rule_of(samples, None, None, "enforce", 0), Target.of(gamma, None, False, None)
    questions, judge = list(store.questions(done=True)), judge_name(store.get("process"))
    salt = collecting.salt_of(store, task)
    assert samples.labels is not None
    samples.labels = labels = samples.labels.copy()
    tried = np.zeros(len(labels), bool)

    async def judge_item(place: int) -> None:
        example = int(np.searchsorted(samples.offsets, place, "right")) - 1
        question, start = questions[example], samples.offsets[example]
        items = store.items(question)
        firsts = np.array(first_copies(items))
        step, calls = (
            int(firsts[place - start]),
            collecting.calls_of(store, question, progress.meter, salt),
        )
        label = await collecting.label(task, question, items, step, calls)
        store.add_labels([(question.number, step, judge, label)])
        progress.unreadable += label is None
        readability.see((), calls.readings)
        copies = start + np.flatnonzero(firsts == step)
        labels[copies], tried[copies] = np.nan if label is None else label, True

    while True:
        plan = wanted(samples, rule, target)
        # A verdict that could not be read stays missing, and other labels must make up for it.
        fresh = plan.items[~tried[plan.items]][: max(plan.sure, progress.meter.concurrency)]
        if not len(fresh):
            fresh = np.flatnonzero(plan.possible & ~tried)[:1]
        before = tried.sum()
        await progress.each(fresh.tolist(), judge_item)
        if tried.sum() == before:
            progress.unjudged = bool(len(fresh))
            return
