"""Having a judge label an item, or only the items that the threshold depends on."""

from collections.abc import Sequence

import numpy as np

from confgen.core.calibration import Calibration
from confgen.core.data import Strata
from confgen.core.guarantees import guarantee_of
from confgen.core.needed_labels import wanted
from confgen.formats.store import Item, Question, Store, first_copies, judge_name
from confgen.live.calls import Calls
from confgen.live.process import Process
from confgen.live.progress import Progress
from confgen.live.readable import Readability
from confgen.live.runs import calls_of, salt_of
from confgen.tables.table import read


async def label(
    task: Process, question: Question, items: Sequence[Item], step: int, calls: Calls
) -> float | None:
    assert task.judge is not None
    item = items[step]
    if item.columns.get("failed"):
        return 0.0
    # An input's own column `answer` often holds the right one, which the item's must not hide.
    own = {name: value for name, value in item.columns.items() if name != "answer"}
    return await task.judge.label({**question.fields, **own}, item.output or "", calls)


async def judge_needed(
    task: Process, store: Store, gamma: float, progress: Progress, readability: Readability
) -> None:
    """Label in rounds until the threshold is settled."""
    samples = read(store.path).costed_by(None)
    if samples.process.get("judge_overruled"):
        return
    calibration = Calibration(samples, task.rule.build(), Strata.of(samples), 0, False)
    questions, judge = list(store.questions(done=True)), judge_name(store.get("process"))
    salt = salt_of(store, task)
    assert samples.labels is not None
    samples.labels = labels = samples.labels.copy()
    tried = np.zeros(len(labels), bool)

    async def judge_item(place: int) -> None:
        example = int(samples.example_of(place))
        question, start = questions[example], samples.offsets[example]
        items, calls = store.items(question), calls_of(store, question, progress.meter, salt)
        firsts = np.array(first_copies(items))
        step = int(firsts[place - start])
        verdict = await label(task, question, items, step, calls)
        store.add_labels([(question.number, step, judge, verdict)])
        progress.unreadable += verdict is None
        readability.see((), calls.readings)
        copies = start + np.flatnonzero(firsts == step)
        labels[copies], tried[copies] = np.nan if verdict is None else verdict, True

    while True:
        plan = wanted(calibration, guarantee_of(gamma))
        # A verdict that could not be read stays missing, and other labels must make up for it.
        fresh = plan.items[~tried[plan.items]][
            : max(plan.sure, progress.meter.throttle.concurrency)
        ]
        if not len(fresh):
            fresh = np.flatnonzero(plan.possible & ~tried)[:1]
        before = tried.sum()
        await progress.each(fresh.tolist(), judge_item)
        if tried.sum() == before:
            progress.unjudged = bool(len(fresh))
            return
