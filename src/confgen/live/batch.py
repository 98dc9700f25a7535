"""Answering many inputs side by side, into a log."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, Self

from confgen.errors import Error
from confgen.files import PathLike
from confgen.formats.store import Question, Store
from confgen.live.answering import Answer
from confgen.live.calls import Calls, Meter
from confgen.live.process import Process
from confgen.live.progress import Progress
from confgen.live.readable import Readability
from confgen.live.runs import calls_of, salt_of


def open_log(path: PathLike, task: Process, owner: Mapping[str, Any]) -> Store:
    """A store that holds nothing, or what the same `owner` has logged."""
    store = Store(path, create=True)
    if (old := store.get("log")) != owner:
        # A log in which nothing has worked, as after a mistyped model, has nothing to lose.
        if store.count(done=True) or store.has_calls() or (store.count(done=False) and not old):
            store.close()
            raise Error(
                f"{path} holds another run, or another policy's log. Choose another name, or "
                "delete that file if you do not need what it has paid for."
            )
        store.drop_pending()
    store.set("process", task.describe() | {"judged_by": None})
    store.set("log", owner)
    return store


class Batch:
    """On leaving, it raises if failures have left inputs unanswered."""

    def __init__(
        self,
        task: Process,
        store: Store,
        inputs: Iterable[tuple[Question, str]],
        meter: Meter,
        min_readable: float,
        watch: Callable[[Progress], None] | None,
    ) -> None:
        with store.together():
            store.withdraw_pending()
            for question, prompt in inputs:
                store.add(question.id, question.fields, prompt)
        self.task, self.store, self.salt = task, store, salt_of(store, task)
        pending, currency = store.count(done=False), task.currency if task.is_priced else None
        self.progress = Progress(
            meter, pending + store.count(done=True), pending, currency=currency
        )
        self.readability = Readability(task, meter, min_readable)
        if watch:
            watch(self.progress)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, fault: object, *_: object) -> None:
        await self.task.close()
        if fault is None:
            self.progress.check(self.readability.complaint if self.progress.pending else None)

    def reopen(self, questions: Iterable[Question]) -> None:
        self.store.reopen(questions)
        self.progress.pending = self.store.count(done=False)

    async def answer(
        self, questions: Iterable[Question], how: Callable[[Question, Calls], Awaitable[Answer]]
    ) -> None:
        async def one(question: Question) -> None:
            calls = calls_of(self.store, question, self.progress.meter, self.salt)
            given = await how(question, calls)
            self.store.finish(question, given.logged(), "", {})
            self.progress.pending -= 1
            self.readability.see(given.items, calls.readings)

        await self.progress.each(questions, one)
