"""Sampling, scoring and judging many examples into a run store, resumably."""

from __future__ import annotations

import math
import secrets
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import filelock

from confgen.errors import Error
from confgen.files import PathLike
from confgen.functions import digest
from confgen.live import threads
from confgen.live.calls import Calls, Meter
from confgen.live.process import Process, refuse_change
from confgen.live.progress import Progress
from confgen.live.questions import read_questions
from confgen.live.readable import MIN_READABLE, Readability
from confgen.store import Item, Question, Store, first_copies, judge_name
from confgen.store_file import copied


def collect(
    task: Process,
    questions: Any,
    store: PathLike,
    *,
    max_calls: int | None = None,
    gamma: float | None = None,
    withdraw: bool = False,
    min_readable: float = MIN_READABLE,
    watch: Callable[[Progress], None] | None = None,
) -> Progress:
    """Make, score and judge every question's items, and keep all of it in `store`.

    Each call is committed as it returns. Run it again after any failure or interruption, or with
    more questions, a larger budget, or a new scorer or judge: nothing stored is paid for again.

    Args:
        task: a `Task`, or one of the processes in `confgen.tasks`.
        questions: a file, a table, or a list of texts or of dicts.
        max_calls: stop, unfinished, after this many calls.
        gamma: have a paid judge label only what the threshold for this target depends on.
        withdraw: leave out the unfinished examples that are no longer among `questions`.
        min_readable: stop if less than this share of the first replies has an answer.
        watch: is handed the live `Progress` once the questions are stored.

    Raises:
        CallFailed: if an example stays pending because its calls failed. It has the `progress`.
    """
    work = acollect(
        task,
        questions,
        store,
        max_calls=max_calls,
        gamma=gamma,
        withdraw=withdraw,
        min_readable=min_readable,
        watch=watch,
    )
    return threads.blocking(work)


async def acollect(
    task: Process,
    questions: Any,
    store: PathLike,
    *,
    max_calls: int | None = None,
    gamma: float | None = None,
    withdraw: bool = False,
    min_readable: float = MIN_READABLE,
    watch: Callable[[Progress], None] | None = None,
) -> Progress:
    """`collect`, for asynchronous code."""
    progress = Progress(task.meter())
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
                from confgen.live.sparing import judge_sparingly

                await judge_sparingly(task, opened, gamma, progress, readability)
                progress.check(readability.complaint)
        finally:
            await task.close()
    return progress


def count_calls(task: Process, questions: Any, store: PathLike) -> tuple[int, int]:
    """The least and the most calls that `collect` would make. Nothing is called or changed."""
    with tempfile.TemporaryDirectory() as folder:
        if Path(store).is_file():
            Store(store, reading=True).close()  # So that an error names the store, not its copy.
        copy = copied(store, Path(folder))
        with prepared(task, questions, copy, name=store) as opened:
            least = most = 0
            for question in opened.questions(done=False):
                low, high = task.calls_left(question.fields, opened.calls(question))
                judging = (
                    task.most_items(question.fields) if task.judge and task.judge.client else 0
                )
                least, most = least + low, most + high + judging
    return least, most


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
            if store.get("log") or (old is None and store.count(done=True)):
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


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Two runs on one store would pay for the same calls."""
    if not Path(path).resolve().parent.is_dir():
        raise Error(f"Cannot write {path}: there is no such folder.")
    try:
        with filelock.FileLock(lock := Path(f"{Path(path).resolve()}.lock"), timeout=0):
            try:
                yield
            finally:
                with suppress(OSError):
                    lock.unlink()
    except filelock.Timeout:
        raise Error(f"Another run is working on {path}. Wait for it to end.") from None


def salt_of(store: Store, task: Process) -> str:
    """What sets this store's random streams apart: nothing if the task has a seed."""
    if task.seeded and not store.get("log"):
        return ""
    if store.get("salt") is None:
        store.set("salt", secrets.token_hex(8))
    return str(store.get("salt"))


def calls_of(store: Store, question: Question, meter: Meter, salt: str) -> Calls:
    commit = partial(store.add_calls, question)
    return Calls(meter, f"{salt}/{question.id}", store.calls(question), commit)


async def make(
    task: Process, question: Question, calls: Calls, *, judged: bool = True
) -> tuple[list[Item], dict[int, float | None]]:
    """One example's whole sequence, and the judge's labels by step."""
    items = [item async for item in task.items(question.fields, calls, whole=True)]
    labels: dict[int, float | None] = {}
    if task.judge is None or not judged:
        return items, labels
    rule = task.rule
    one_is_enough = (rule.select, rule.require) == ("prefix", "any") and rule.accumulate != "auto"
    for step in dict.fromkeys(first_copies(items)):
        labels[step] = await label(task, question, items, step, calls)
        if labels[step] == 1 and one_is_enough and task.judge.client:
            break
    return items, labels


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
