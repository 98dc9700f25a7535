"""The one loop over many inputs: side by side, into a store, until going on is useless."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, asynccontextmanager
from functools import partial
from typing import Self, TypeVar

import anyio

from confgen import loop
from confgen.errors import CallFailed, Error
from confgen.formats.store import Question, Store
from confgen.formats.store_file import Unwritable
from confgen.formats.store_thread import StoreThread
from confgen.models.calls import Account, Calls, Results
from confgen.models.failures import LimitReached, Suspect, TooLong, Unusable
from confgen.models.limits import Limits
from confgen.run.execute import Answered, Failed, Outcome, Plan, execute
from confgen.run.progress import Progress
from confgen.run.readable import Readability
from confgen.run.upgrading import adopt_old_follow_ups
from confgen.task.base import BaseTask

T = TypeVar("T")
Watch = Callable[[Progress], None]
FAILURES_AT_FIRST = 3
FAILURES_IN_A_ROW = 10
_NAMED = 10


def limits_of(task: BaseTask, max_calls: int | None, max_cost: float | None) -> Limits:
    unpriced = [repr(stage.settings.name) for stage in task.all_stages if not stage.price]
    if max_cost is not None and (unpriced or not task.stages):
        raise Error(
            f"max_cost (--max-cost) needs every price, and {(unpriced or ['the task'])[0]} has "
            "none. Give it a `price`."
        )
    return Limits(max_calls, max_cost)


class FileRun:
    """A task at work on the examples in a store. `collect` and every batch are one."""

    def __init__(
        self, task: BaseTask, store: StoreThread[Store], limits: Limits, min_readable: float
    ) -> None:
        self.task, self.store = task, store
        self.account = Account(task.throttle(), limits=limits, resumes=True)
        self.progress = Progress(self.account.meter, currency=task.record().currency)
        self.readability = Readability(task, limits, min_readable)
        self._has_worked, self._failures_in_a_row = False, 0
        self._fatal: Exception | None = None
        self._rejected: list[str] = []

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        task: BaseTask,
        store: AbstractContextManager[Store],
        limits: Limits,
        min_readable: float,
        watch: Watch | None,
        examples: int | None = None,
    ) -> AsyncIterator[Self]:
        """Open the store on its thread. `examples` is how many of those in it are this run's."""
        run = cls(task, StoreThread(store), limits, min_readable)
        try:
            await run.store.do(partial(run._start, examples))
            await adopt_old_follow_ups(task, run.store)
            if watch:
                watch(run.progress)
            yield run
        finally:
            with anyio.CancelScope(shield=True):
                await run.store.close()
                await task.close()

    def _start(self, examples: int | None, store: Store) -> None:
        self.progress.pending = store.count(done=False)
        self.progress.examples = examples or self.progress.pending + store.count(done=True)
        self.account.models.by_role = store.get("served_by") or {}
        self.account.models.remember = lambda models: self.store.submit(
            lambda store: store.set("served_by", models)
        )
        # A task with a seed collects the same samples in any store. A log always draws afresh.
        is_salted = not self.task.seeded or store.get("log")
        if is_salted and store.get("salt") is None:
            store.set("salt", secrets.token_hex(8))
        self.salt = str(store.get("salt")) if is_salted else ""

    def calls_for(self, question: Question, store: Store) -> Calls:
        """Load an example's stored calls, and have its new ones committed as they return."""

        async def commit(results: Results) -> None:
            await self.store.do(lambda store: store.add_calls(question, results))

        return Calls(self.account, f"{self.salt}/{question.id}", store.calls(question), commit)

    async def execute_all(
        self,
        questions: Callable[[Store], Iterable[Question]],
        plan_for: Callable[[Question, Calls], Plan | Answered],
        seen: Callable[[Question, Outcome], object] | None = None,
    ) -> None:
        """Execute each question, and store those that are answered. A plan may be an answer."""

        async def finish(job: tuple[Question, Calls]) -> None:
            question, calls = job
            plan = plan_for(*job)
            outcome = (
                await execute(self.task, question.fields, plan, calls)
                if isinstance(plan, Plan)
                else plan
            )
            if seen:
                seen(question, outcome)
            error = outcome.error if isinstance(outcome, Failed) else None
            if isinstance(error, TooLong) or (isinstance(error, CallFailed) and error.is_rejection):
                self._rejected.append(f"{question.id} ({str(question.fields['input'])[:60]!r})")
            answer = outcome.result()
            assert isinstance(outcome, Answered)
            items = (
                outcome.items if isinstance(plan, Plan) and not plan.sequence else answer.logged()
            )
            await self.store.do(lambda store: store.finish(question, items, judge, outcome.labels))
            self.progress.pending -= 1
            self.progress.unreadable += sum(label is None for label in outcome.labels.values())
            self.readability.see(outcome.items, calls.readings)

        judge = await self.store.do(lambda store: store.judge)
        await self.each(
            lambda store: ((asked, self.calls_for(asked, store)) for asked in questions(store)),
            finish,
        )

    async def each(
        self, jobs: Callable[[Store], Iterable[T]], work: Callable[[T], Awaitable[None]]
    ) -> None:
        """Work through the jobs. One that fails is noted, and the others go on while that helps.

        However it ends, no further call starts, and those in flight are stored first.
        """
        rest = await self.store.do(lambda store: iter(jobs(store)))
        working, ended = anyio.CancelScope(shield=True), anyio.Event()

        async def worker(alone: bool = False) -> None:
            while not (self.account.limits.halted or (alone and self._has_worked)):
                try:
                    if (job := await self.store.do(lambda _: next(rest, None))) is None:
                        return
                    await work(job)
                    self._has_worked, self._failures_in_a_row = True, 0
                except LimitReached:
                    return
                except Exception as error:
                    self._note_failure(error)

        async def everyone() -> None:
            with working:
                # Until one has worked they go alone, so a task that cannot costs next to nothing.
                await worker(alone=True)
                if self._has_worked:
                    await loop.side_by_side([worker] * self.account.throttle.concurrency)
            ended.set()

        async with anyio.create_task_group() as group:
            group.start_soon(everyone)
            try:
                await ended.wait()
            except BaseException:
                self.account.limits.halted = True
                with anyio.move_on_after(loop.GRACE, shield=True):
                    await ended.wait()
                raise
            finally:
                working.cancel()
        if fatal := self._fatal:
            cause = None if isinstance(fatal, Error) else fatal
            raise self._failure(str(self.progress.error)) from cause

    def check(self, *, readable: bool = True) -> None:
        """Raise if failures have left the run unfinished, or if its replies are of no use."""
        progress = self.progress
        if readable and (complaint := self.readability.complaint):
            raise self._failure(complaint)
        if progress.failed and (progress.pending or progress.unjudged):
            message = (
                f"{progress.failed:,} of {progress.examples:,} examples failed, and stay pending "
                f"until the same is run again. The last fault: {progress.error}"
            )
            if self._rejected:
                more = f", and {len(self._rejected) - _NAMED:,} more" * (
                    len(self._rejected) > _NAMED
                )
                message += (
                    f"\nThese inputs were rejected, and probably will be again: "
                    f"{', '.join(self._rejected[:_NAMED])}{more}. Correct each or take it out of "
                    "the file (for `collect`, add --withdraw), and run again. What is paid is kept."
                )
            raise self._failure(message)

    def _failure(self, message: str) -> CallFailed:
        failure = CallFailed(message)
        failure.progress = self.progress
        return failure

    def _note_failure(self, error: Exception) -> None:
        progress = self.progress
        progress.failed += 1
        if self._fatal:
            return
        progress.error = (
            str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        )
        proven = self._has_worked or progress.pending < progress.examples
        self._failures_in_a_row += not (proven and isinstance(error, TooLong))
        if (
            isinstance(error, Unusable | Unwritable)
            or (isinstance(error, Suspect) and not proven)
            or self._failures_in_a_row >= (FAILURES_IN_A_ROW if proven else FAILURES_AT_FIRST)
        ):
            self._fatal, self.account.limits.halted = error, True
