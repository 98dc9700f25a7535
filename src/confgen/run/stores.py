"""Opening a store for a run: is it this task's, and which of its examples need work?"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from confgen.core.data.record import ANY_DIGEST
from confgen.errors import Error
from confgen.files import PathLike
from confgen.formats.store import Question, Store
from confgen.formats.store_file import locked
from confgen.functions import digest
from confgen.run import upgrading
from confgen.task.base import BaseTask
from confgen.task.inputs import open_inputs, read_inputs

T = TypeVar("T", bound=BaseTask)
OF_THE_ITEMS = ("kind", "generator", "scorer", "budget", "answer")
"""The parts of a task's record on which a calibration depends."""


class OtherRun(Error):
    """The store belongs to another task or policy."""


def scored_as_stored(task: T, path: PathLike) -> T:
    """Have a task go on with a store's scores as they were begun."""
    if task.answer.fields and Path(path).is_file():
        with suppress(Error), Store(path, reading=True) as store:
            return task.scored_as(store.record)
    return task


@contextmanager
def for_collecting(
    task: BaseTask,
    questions: Any,
    path: PathLike,
    *,
    judged_later: bool = False,
    withdraw: bool = False,
    name: PathLike | None = None,
) -> Iterator[Store]:
    """Lock and open a store, add the questions, and mark the examples that need work."""
    if task.encoder:
        raise Error(
            "A student or a router learns as it goes, so there is nothing to collect. Give the "
            "task and --gamma to `confgen run` or `confgen serve`."
        )
    questions, name = open_inputs(questions, task), name or path
    for _ in read_inputs(questions, task, judged=True):
        pass  # A bad input is found before a store is made for it.
    with locked(path), Store(path, create=True) as store:
        with store.together():
            old, new = store.record, task.record()
            if store.get("log") or (old.generator is None and store.count(done=True)):
                raise Error(f"{name} was not made by `collect`. Use a new store.")
            if store.has_calls():
                why = f"{name} holds items made with another {{}}. Use a new store for these."
                old.refuse_change(new, ["kind", "generator"], why)
                upgrading.refuse_old_likelihood(task, store)
            elif store.get("served_by"):
                store.set("served_by", None)
            if withdraw:
                store.withdraw_pending()
            if (old, bool(store.get("judged_later"))) != (new, judged_later):
                store.record = new
                store.set("judged_later", judged_later)
                store.reopen()
            old_ids = upgrading.old_ids(store)
            for question, prompt in read_inputs(questions, task, judged=False):
                id = old_ids.get(digest(question.fields), question.id) if old_ids else question.id
                store.add(id, question.fields, prompt)
        yield store


@contextmanager
def as_log(
    task: BaseTask,
    path: PathLike,
    policy: str | None,
    inputs: Sequence[tuple[Question, str]] = (),
    served_by: Mapping[str, str] | None = None,
) -> Iterator[Store]:
    """Open a store for the answers of the policy with that digest, or of a batch, and add inputs.

    A policy's log grows with every file. A batch's has only this file's rows, since its promise is
    about those; the calls for any others stay, for when they come back.
    """
    owner, record = {"policy": policy} if policy else {"task": "itself"}, task.record()
    # A gateway's log has no lock, so that people can label it while it grows.
    with locked(path) if inputs else nullcontext(), Store(path, create=True) as store:
        with store.together():
            old = store.get("log")
            is_owner = old == owner or (policy and old == {"policy": ANY_DIGEST})
            if not is_owner or store.record.difference(record, OF_THE_ITEMS):
                # A log in which nothing has worked, as after a mistyped model, has nothing to lose.
                is_collecting = store.count(done=False) and not old
                if store.count(done=True) or store.has_calls() or is_collecting:
                    raise OtherRun(
                        f"{path} holds another run, or another policy's log. Choose another name, "
                        "or delete that file if you do not need what it has paid for."
                    )
                store.drop_pending()
            record = replace(record, judged_by=None)
            is_repriced, store.record = store.record.prices != record.prices, record
            store.set("log", owner)
            if served_by:
                store.set("served_by", served_by)
            store.withdraw_pending()
            rows = [store.add(row.id, row.fields, prompt, replacing=True) for row, prompt in inputs]
            store.reopen(rows if is_repriced else ())
            if not policy:
                store.keep_only(rows)
        yield store
