"""Having a paid judge label only the items that the threshold depends on."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from confgen import loop
from confgen.core.calibration import Calibration
from confgen.core.data import Strata
from confgen.core.guarantees import guarantee_of
from confgen.core.needed_labels import wanted
from confgen.formats.store import Item, Store, first_copies
from confgen.models.calls import Calls
from confgen.run.file_run import FileRun
from confgen.tables.table import read

_Job = tuple[int, list[Item], Calls]
"""An item's place among all of them, with its example's items and calls."""


async def judge_needed(run: FileRun, gamma: float) -> None:
    """Label in rounds until the threshold for `gamma` is settled."""
    task = run.task
    path, questions, rater = await run.store.do(
        lambda store: (store.path, list(store.questions(done=True)), store.judge)
    )
    samples = (await loop.call(read, path)).costed_by(None)
    if samples.record.judge_overruled:
        return
    calibration = Calibration(samples, task.rule.build(), Strata.of(samples), 0, False)
    samples.labels = labels = samples.labels.copy()
    tried = np.zeros(len(labels), bool)

    def jobs(places: list[int], store: Store) -> Iterator[_Job]:
        for place in places:
            question = questions[int(samples.example_of(place))]
            yield place, store.items(question), run.calls_for(question, store)

    async def label(job: _Job) -> None:
        place, items, calls = job
        example, firsts = int(samples.example_of(place)), np.array(first_copies(items))
        question, start = questions[example], samples.offsets[example]
        step = int(firsts[place - start])
        verdict = await task.label(question.fields, calls, items, step)
        await run.store.do(
            lambda store: store.add_labels([(question.number, step, rater, verdict)])
        )
        run.progress.unreadable += verdict is None
        run.readability.see((), calls.readings)
        copies = start + np.flatnonzero(firsts == step)
        labels[copies], tried[copies] = np.nan if verdict is None else verdict, True

    while True:
        plan = await loop.call(wanted, calibration, guarantee_of(gamma))
        # A verdict that could not be read stays missing, and other labels must make up for it.
        fresh = plan.items[~tried[plan.items]][: max(plan.sure, run.account.throttle.concurrency)]
        if not len(fresh):
            fresh = np.flatnonzero(plan.possible & ~tried)[:1]
        before = tried.sum()
        await run.each(partial(jobs, fresh.tolist()), label)
        if tried.sum() == before:
            run.progress.unjudged = bool(len(fresh))
            return
