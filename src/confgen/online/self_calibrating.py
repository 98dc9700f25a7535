"""A task that is called with inputs, and calibrates itself on them."""

import asyncio
import secrets
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self

from confgen import loop
from confgen.core.data import Strata
from confgen.core.guarantees import check_share, guarantee_of
from confgen.core.policy import Policy
from confgen.errors import Error, check_depth
from confgen.files import PathLike, check_output
from confgen.formats.live_store import FullRun, LiveStore
from confgen.formats.store import Item
from confgen.formats.store_file import as_json, locked
from confgen.formats.store_thread import StoreThread
from confgen.functions import digest
from confgen.models.calls import Account, Calls
from confgen.models.settings import LIMITS, Messages
from confgen.online.figures import Figures
from confgen.online.full_runs import FullRuns, against_full_run
from confgen.online.learner import SHARE, Learner, Shared, Ticket, figures_of
from confgen.run.answer import Answer
from confgen.run.execute import Answered, Failed, Outcome, Plan, execute
from confgen.run.stores import OF_THE_ITEMS
from confgen.task.base import BaseTask, Fields
from confgen.task.inputs import normalized
from confgen.task.task import Task

MOST_PROCESSES = 32
_IDLE_LEARNING, _IDLE_SAVING = 3600, 7 * 24 * 3600
"""Seconds without a request, after which a process gives its place to a new one."""


class SelfCalibrating:
    """Returns the full run's answer at the rate `gamma`, for less, from its first input on.

    The first inputs run in full, and so does a small random share of the later ones. Those
    calibrate and audit the threshold for the rest. The inputs must come in no particular order;
    for a file, use `run_all`.

    >>> task = confgen.Task(lambda messages: "Paris", budget=9)
    >>> with confgen.SelfCalibrating(task, 0.98, "live.db") as model:
    ...     model("The capital of France?").outputs, model.status()["processes"][0]["state"]
    (('Paris',), 'learning')

    Args:
        store: keeps the calibration and the figures, and none of the inputs or outputs.
        share: the least share of the inputs that run in full.
        keep_text: keep the full runs' inputs and outputs in the store too.
        max_processes: with `passthrough`, how many combinations of settings are calibrated.
    """

    def __init__(
        self,
        task: BaseTask,
        gamma: float,
        store: PathLike,
        *,
        confidence: float | None = None,
        share: float = SHARE,
        keep_text: bool = False,
        max_processes: int = MOST_PROCESSES,
    ) -> None:
        self.task, self.keep_text = against_full_run(task), keep_text
        self.max_processes, full_runs = max_processes, FullRuns(self.task)
        guarantee = guarantee_of(gamma, confidence).checked(full_runs.rule, Strata({}))
        check_share(share, "The share of full runs")
        check_output(store, "run store")
        self._store = StoreThread(self._opened(store))
        self._store.opened.result()
        self._reviews = ThreadPoolExecutor(1, "confgen review")
        self._shared = Shared(
            guarantee,
            self._store.write,
            lambda work: self._reviews.submit(work).add_done_callback(Future.result),
            share,
        )
        self._learners: dict[str, Learner] = {}
        self._beyond = replace(Figures.of(self.task), name="All other requests", stages=[])
        self._beyond.why = f"Only {max_processes} processes are calibrated."
        self._running, self._is_closed = loop.Background(), False
        if not self.task.template.passthrough or _key(self.task) in self._stored:
            self._learner(self.task, _key(self.task)).review()

    @contextmanager
    def _opened(self, path: PathLike) -> Iterator[LiveStore]:
        with locked(path), LiveStore(path, create=True) as store:
            old, new = store.record, self.task.record()
            why = f"{path} was calibrated with another {{}}. Use a new store."
            old.refuse_change(new, [*OF_THE_ITEMS, "rule"] if old.kind else [], why)
            store.prepare(new)
            self._stored = {
                key: parts | {"runs": list(store.runs(key))}
                for key, parts in store.processes().items()
            }
            yield store

    def __repr__(self) -> str:
        return f"<SelfCalibrating at γ = {float(self._shared.guarantee.gamma):g}: {self.task!r}>"

    @loop.on_loop
    async def acall(self, question: str | Fields | Messages, /, **settings: Any) -> Answer:
        """Answer one input: a text, or a dict of the columns that the prompt uses.

        With `passthrough` it may be a list of messages, and `settings` are those of a chat
        request, such as `model` and `tools`. If this is cancelled, a full run still goes on.
        """
        if settings and not self.task.template.passthrough:
            raise Error("Only a task with `passthrough` under [prompt] takes a request's settings.")
        if self._is_closed:
            raise Error("This SelfCalibrating is closed. Make a new one, on the same store.")
        if not isinstance(question, str | list | Mapping):
            raise Error(f"An input is a text, a dict or a list of messages, not {question!r}.")
        check_depth(settings, "The request")
        task = self.task.for_request(settings) if settings else self.task
        if isinstance(question, str):
            question = task.fields_of(question)
        fields = normalized(
            {"messages": question} if isinstance(question, list) else question, task
        )
        task.prompt(fields)
        if (learner := self._learner_for(task)) is None:
            return await self._uncalibrated(task, fields)
        ticket = learner.admit()
        if ticket.number is None:
            return (await self._stopping_early(learner, ticket, fields)).result()
        in_full = self._running.start(self._in_full(learner, ticket, fields))
        return (await asyncio.shield(in_full)).result()

    __call__ = loop.blocking_form(acall)

    @property
    def policy(self) -> Policy | None:
        """The one in force, for the busiest process. It can be saved, and run, like any other."""
        with self._shared.lock:
            learners = sorted(self._learners.values(), key=lambda one: one.figures.totals.requests)
        return learners[-1].published if learners else None

    def status(self) -> dict[str, Any]:
        """For each process: learning or saving, the promise, the savings and any alarms."""
        with self._shared.lock:
            figures = self._figures()
            figures |= {"other": self._beyond} if self._beyond.totals.requests else {}
            processes = [{"id": key, **one.described()} for key, one in figures.items()]
        processes.sort(key=lambda one: -one["requests"])
        return {"gamma": float(self._shared.guarantee.gamma), "processes": processes}

    @loop.on_loop
    async def aclose(self) -> None:
        """Give the full runs in flight a few seconds, and close the connections and the store."""
        if not self._is_closed:
            self._is_closed = True
            await self._running.wind_up()
            await self.task.close()
            await loop.call(self._reviews.shutdown)
            await self._store.close()

    close = loop.blocking_form(aclose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _learner_for(self, task: Task) -> Learner | None:
        key = _key(task)
        with self._shared.lock:
            if key in self._learners:
                return self._learners[key]
            if key not in self._stored and not self._has_room():
                return None
            self._shared.defer((learner := self._learner(task, key)).review)
        return learner

    def _learner(self, task: Task, key: str) -> Learner:
        stored = self._stored.pop(key, None)
        return self._learners.setdefault(key, Learner(key, FullRuns(task), self._shared, stored))

    def _has_room(self) -> bool:
        if len(figures := self._figures()) < self.max_processes:
            return True
        for key, one in sorted(figures.items(), key=lambda pair: pair[1].totals.time):
            has_answered = one.totals.requests > one.totals.unanswered
            patience = _IDLE_SAVING if one.promise else _IDLE_LEARNING * has_answered
            is_busy = key in self._learners and self._learners[key].open
            if time.time() - one.totals.time >= patience and not is_busy:
                self._store.write(partial(LiveStore.remove, process=key))
                self._stored.pop(key, None)
                if learner := self._learners.pop(key, None):
                    learner.is_retired = True
                return True
        return False

    def _figures(self) -> dict[str, Figures]:
        stored = {key: figures_of(one) for key, one in self._stored.items()}
        return stored | {key: learner.figures for key, learner in self._learners.items()}

    async def _stopping_early(self, learner: Learner, ticket: Ticket, fields: Fields) -> Outcome:
        assert ticket.in_force is not None
        in_force, task = ticket.in_force, learner.full_runs.task
        sequence, calls = in_force.policy.start(), Calls(learner.account, secrets.token_hex(16))
        plan = Plan(sequence, in_force.promise, in_full=False, falls_back=True)
        outcome = await execute(task, fields, plan, calls)
        steps = max(len(outcome.items), sequence.wanted.stop)
        made = None if _has_failed(outcome) else int(sequence.selector.generates(steps).sum())
        learner.stopped(ticket, made)
        if isinstance(outcome, Answered) and ticket.restarts != learner.restarts:
            # The promise was withdrawn while this was under way.
            outcome = await execute(task, fields, learner.full_runs.plan(), calls)
        learner.count(outcome, in_force.full_cost)
        return outcome

    async def _in_full(self, learner: Learner, ticket: Ticket, fields: Fields) -> Outcome:
        full_runs, calls = learner.full_runs, Calls(learner.account, secrets.token_hex(16))
        outcome = await execute(full_runs.task, fields, full_runs.plan(), calls)
        run: FullRun | None = FullRun()
        if _has_failed(outcome):
            first = full_runs.task.stages[0]
            run = run if any(first.key(step) in calls.results for step in first.steps) else None
        elif isinstance(outcome, Answered):
            run = FullRun.of(outcome.items)
        learner.ran(ticket, run, self.keep_text and _text(fields, outcome.items))
        learner.count(outcome)
        return outcome

    async def _uncalibrated(self, task: Task, fields: Fields) -> Answer:
        calls = Calls(Account(), secrets.token_hex(16))
        outcome = await execute(task, fields, FullRuns(task).plan(alone=True), calls)
        with self._shared.lock:
            self._beyond.count(task, outcome)
        return outcome.result()


def _has_failed(outcome: Outcome) -> bool:
    return isinstance(outcome, Failed) or (isinstance(outcome, Answered) and outcome.fell_back)


def _text(fields: Fields, items: list[Item]) -> dict[str, Any]:
    messages, asked = fields.get("messages"), fields["input"]
    if not isinstance(asked, str) or (isinstance(messages, list) and len(messages) > 1):
        asked = as_json(messages or asked)
    return {"input": asked, "outputs": [item.output for item in items]}


def _key(task: Task) -> str:
    """Name the process of a request's task. Under either name, a token limit is the same."""
    stages = [
        (stage.settings.name, stage.sampling.limit, stage.sampling.sent() | dict.fromkeys(LIMITS))
        for stage in task.stages
    ]
    return digest(stages)[:12]
