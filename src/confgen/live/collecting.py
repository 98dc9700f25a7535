"""Sampling, scoring and judging many examples into a run store, resumably."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any

from confgen.errors import Error
from confgen.files import PathLike
from confgen.formats.store import Item, Question, Store, first_copies, judge_name
from confgen.formats.store_file import locked
from confgen.functions import digest
from confgen.live import threads
from confgen.live.calls import Calls
from confgen.live.judging import judge_needed, label
from confgen.live.process import Process, refuse_change
from confgen.live.progress import Progress
from confgen.live.questions import read_questions
from confgen.live.readable import MIN_READABLE, Readability
from confgen.live.runs import calls_of, salt_of


async def acollect(
    task: Process,
    questions: Any,
    store: PathLike,
    *,
    max_calls: int | None = None,
    max_cost: float | None = None,
    gamma: float | None = None,
    withdraw: bool = False,
    min_readable: float = MIN_READABLE,
    watch: Callable[[Progress], None] | None = None,
) -> Progress:
    """Make, score and judge every question's items, and keep all of it in `store`.

    Each call is committed as it returns. Run it again after any failure or interruption, or with
    more questions, a larger budget, or a new scorer or judge: nothing stored is paid for again.

    >>> task = confgen.Task(lambda messages: "Paris", budget=5, rule={"select": "vote"})
    >>> questions = [f"Question {number}" for number in range(40)]
    >>> confgen.collect(task, questions, "run.db").pending
    0
    >>> confgen.read("run.db")
    <Samples: 40 unlabelled examples, 200 items>

    Args:
        task: a `Task`, or one of the processes in `confgen.tasks`.
        questions: a file, a table, or a list of texts or of dicts.
        max_calls: stop, unfinished, after this many calls.
        max_cost: start no further call once this much is spent, in the task's currency.
        gamma: have a paid judge label only what the threshold for this target depends on.
        withdraw: leave out the unfinished examples that are no longer among `questions`.
        min_readable: stop if less than this share of the first replies has an answer.
        watch: is handed the live `Progress` once the questions are stored.

    Raises:
        CallFailed: if an example stays pending because its calls failed. It has the `progress`.
    """
    progress = Progress(task.meter(max_cost), currency=task.currency if task.is_priced else None)
    progress.meter.max_calls = math.inf if max_calls is None else max_calls
    later = gamma is not None and task.judge is not None and task.judge.paid
    with prepared(task, questions, store, judged_later=later, withdraw=withdraw) as opened:
        progress.pending = opened.count(done=False)
        progress.examples = progress.pending + opened.count(done=True)
        progress.meter.served_by = opened.get("served_by") or {}
        progress.meter.remember = partial(opened.set, "served_by")
        if watch:
            watch(progress)
        salt, readability = salt_of(opened, task), Readability(task, progress.meter, min_readable)
        for question in islice(opened.questions(done=True), readability.EXAMPLES):
            readability.see(opened.items(question))

        async def finish(question: Question) -> None:
            calls = calls_of(opened, question, progress.meter, salt)
            items, labels = await make(task, question, calls, judged=not later)
            opened.finish(question, items, judge_name(opened.get("process")), labels)
            progress.pending -= 1
            progress.unreadable += sum(label is None for label in labels.values())
            readability.see(items, calls.readings)

        try:
            await progress.each(opened.pending(), finish)
            progress.check(readability.complaint)
            if later and gamma is not None and not progress.pending:
                await judge_needed(task, opened, gamma, progress, readability)
                progress.check(readability.complaint)
        finally:
            await task.close()
    return progress


collect = threads.waiting(acollect)


@contextmanager
def prepared(
    task: Process,
    questions: Any,
    path: PathLike,
    *,
    judged_later: bool = False,
    withdraw: bool = False,
    name: PathLike | None = None,
) -> Iterator[Store]:
    """The store, locked, with the questions in it and the examples that need work marked."""
    questions = list(questions) if isinstance(questions, Iterator) else questions
    for _ in read_questions(questions, task, judged=True):
        pass  # A bad input is found before a store is made for it.
    with locked(path), Store(path, create=True) as store:
        with store.together():
            old, new = store.get("process"), task.describe()
            if store.get("log") or ("generator" not in (old or {}) and store.count(done=True)):
                raise Error(f"{name or path} was not made by `collect`. Use a new store.")
            if old is not None and store.has_calls():
                why = (
                    f"{name or path} holds items made with another {{}}. Use a new store for these."
                )
                refuse_change(old, new, ["kind", "generator"], why)
            elif store.get("served_by"):
                store.set("served_by", None)
            ids = _ids_from_sentences(store, old)
            if withdraw:
                store.withdraw_pending()
            if (old, bool(store.get("judged_later"))) != (new, judged_later):
                store.set("process", new)
                store.set("judged_later", judged_later)
                store.reopen()
            for question, prompt in read_questions(questions, task, judged=False):
                id = ids.get(digest(question.fields), question.id) if ids else question.id
                store.add(id, question.fields, prompt)
        yield store


def _ids_from_sentences(store: Store, process: Any) -> dict[str, str]:
    """Ids by a digest of the columns, where 0.1.0 may have made them from its own sentences."""
    if not store.get("ids from sentences") and (
        process is None or "answer" in process or process.get("kind") != "passages"
    ):
        return {}
    store.set("ids from sentences", True)
    stored = [*store.questions(done=True), *store.questions(done=False)]
    counts = Counter(digest(question.fields) for question in stored)
    return {key: one.id for one in stored if counts[key := digest(one.fields)] == 1}


async def make(
    task: Process, question: Question, calls: Calls, *, judged: bool = True
) -> tuple[list[Item], dict[int, float | None]]:
    """One example's whole sequence, and the judge's labels by step."""
    items = [item async for item in task.items(question.fields, calls, None)]
    labels: dict[int, float | None] = {}
    if task.judge is None or not judged:
        return items, labels
    for step in dict.fromkeys(first_copies(items)):
        labels[step] = await label(task, question, items, step, calls)
        if labels[step] == 1 and task.judge.stage and task.one_label_settles:
            break
    return items, labels
