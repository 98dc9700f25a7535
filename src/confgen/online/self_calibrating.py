"""A task that is called with inputs, and calibrates itself on them."""

import asyncio
import secrets
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

from confgen.core.data import Strata
from confgen.core.guarantees import check_share, guarantee_of
from confgen.core.policy import Policy
from confgen.errors import CallFailed, Error, check_depth
from confgen.files import PathLike, check_output
from confgen.formats.live_store import FullRun, LiveStore
from confgen.formats.store import Item
from confgen.formats.store_file import LIVE, as_json, locked
from confgen.functions import digest
from confgen.live import threads
from confgen.live.answering import Answer, grown
from confgen.live.calls import Calls, Meter
from confgen.live.process import Fields, Process, refuse_change
from confgen.live.questions import standard
from confgen.live.settings import LIMITS, Messages
from confgen.live.task import Task
from confgen.online.figures import Figures
from confgen.online.full_runs import IN_FULL, FullRuns, against_full_run
from confgen.online.learner import LOGGER, SHARE, Learner, Setting, Ticket, figures_of

MOST_PROCESSES = 32
_IDLE_LEARNING, _IDLE_SAVING = 3600, 7 * 24 * 3600
"""Seconds without a request, after which a process gives its place to a new one."""
OF_THE_PROCESS = ["generator", "scorer", "budget", "answer"]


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
        task: Process,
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
        with ExitStack() as stack:
            stack.enter_context(locked(store))
            opened = stack.enter_context(LiveStore(store, create=True))
            described = self.task.describe()
            why = f"{store} was calibrated with another {{}}. Use a new store."
            refuse_change(opened.get(LIVE) or described, described, [*OF_THE_PROCESS, "rule"], why)
            opened.prepare(described)
            reviews = stack.enter_context(ThreadPoolExecutor(1, "confgen"))
            self._setting = Setting(
                guarantee, opened, lambda work: reviews.submit(work).add_done_callback(_seen), share
            )
            self._stored, self._learners = opened.processes(), dict[str, Learner]()
            self._beyond = replace(Figures.of(self.task), name="All other requests", stages=[])
            self._beyond.why = f"Only {max_processes} processes are calibrated."
            self._meter = Meter()
            self._running, self._is_closed = threads.Background(), False
            if not self.task.template.passthrough or _key(self.task) in self._stored:
                self._learner(self.task, _key(self.task)).review()
            self._let_go = stack.pop_all().close

    def __repr__(self) -> str:
        return f"<SelfCalibrating at γ = {float(self._setting.guarantee.gamma):g}: {self.task!r}>"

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
        task = self.task.varied(settings) if settings else self.task
        if isinstance(question, str):
            question = task.fields_of(question)
        fields = standard({"messages": question} if isinstance(question, list) else question, task)
        task.prompt(fields)
        if (learner := self._learner_for(task)) is None:
            return await self._uncalibrated(task, fields)
        ticket = learner.admit()
        if ticket.number is None:
            return await self._answer(learner, ticket, fields)
        return await asyncio.shield(self._running.start(self._answer(learner, ticket, fields)))

    __call__ = threads.waiting(acall)

    @property
    def policy(self) -> Policy | None:
        """The one in force, for the busiest process. It can be saved, and run, like any other."""
        with self._setting.lock:
            learners = sorted(self._learners.values(), key=lambda one: one.figures.totals.requests)
        return learners[-1].published if learners else None

    def status(self) -> dict[str, Any]:
        """For each process: learning or saving, the promise, the savings and any alarms."""
        with self._setting.lock:
            figures = self._figures()
            figures |= {"other": self._beyond} if self._beyond.totals.requests else {}
            processes = [{"id": key, **one.described()} for key, one in figures.items()]
        processes.sort(key=lambda one: -one["requests"])
        return {"gamma": float(self._setting.guarantee.gamma), "processes": processes}

    async def aclose(self) -> None:
        """Give the full runs in flight a few seconds, and close the connections and the store."""
        self._is_closed = True
        await self._running.wind_up()
        await self.task.close()
        self._let_go()

    close = threads.waiting(aclose)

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
        with self._setting.changing():
            if key in self._learners:
                return self._learners[key]
            if key not in self._stored and not self._has_room():
                return None
            self._setting.defer((learner := self._learner(task, key)).review)
        return learner

    def _learner(self, task: Task, key: str) -> Learner:
        stored = self._stored.pop(key, None)
        return self._learners.setdefault(key, Learner(key, FullRuns(task), self._setting, stored))

    def _has_room(self) -> bool:
        if len(figures := self._figures()) < self.max_processes:
            return True
        for key, one in sorted(figures.items(), key=lambda pair: pair[1].totals.time):
            has_answered = one.totals.requests > one.totals.unanswered
            patience = _IDLE_SAVING if one.promise else _IDLE_LEARNING * has_answered
            is_busy = key in self._learners and self._learners[key].open
            if time.time() - one.totals.time >= patience and not is_busy:
                self._setting.store.remove(key)
                self._stored.pop(key, None)
                if learner := self._learners.pop(key, None):
                    learner.is_retired = True
                return True
        return False

    def _figures(self) -> dict[str, Figures]:
        stored = {key: figures_of(one) for key, one in self._stored.items()}
        return stored | {key: learner.figures for key, learner in self._learners.items()}

    async def _answer(self, learner: Learner, ticket: Ticket, fields: Fields) -> Answer:
        full_runs, task, items = learner.full_runs, learner.full_runs.task, list[Item]()
        calls, in_force = Calls(learner.meter, secrets.token_hex(16)), ticket.in_force
        run: FullRun | None = FullRun()
        full_cost, stopped_early = None, False
        try:
            if in_force and ticket.number is None:
                growing = in_force.policy.start()
                try:
                    answer = await grown(task, growing, fields, calls, items)
                finally:
                    steps = max(len(items), growing.wanted.stop)
                    learner.stopped(ticket, int(growing.selector.generates(steps).sum()))
                # Otherwise the promise was withdrawn while this was under way.
                if ticket.start == learner.start:
                    full_cost, stopped_early = in_force.full_cost, True
                    return replace(answer, promise=in_force.promise, in_full=False)
            answer = await grown(task, full_runs.start(), fields, calls, items := [])
            full_cost = full_runs.price(run := full_runs.record(items))
            return replace(answer, promise=IN_FULL, in_full=True)
        except CallFailed as error:
            run = FullRun() if calls.results else None
            if len(items) >= task.stage.steps.start:
                raise
            LOGGER.warning("The last stage answers alone, since an earlier one failed: %r", error)
            alone = full_runs.start(last_stage_alone=True)
            answer = await grown(task, alone, fields, calls, items := [])
            full_cost = full_runs.price(full_runs.record(items))
            return replace(answer, promise=IN_FULL, in_full=True)
        finally:
            if ticket.number is not None:
                learner.ran(ticket, run, self.keep_text and _text(fields, items))
            learner.count(items, calls, full_cost, full_cost is not None and not stopped_early)

    async def _uncalibrated(self, task: Task, fields: Fields) -> Answer:
        calls, full_runs = Calls(self._meter, secrets.token_hex(16)), FullRuns(task)
        answer = await grown(task, full_runs.start(last_stage_alone=True), fields, calls, [])
        with self._setting.lock:
            full_cost = full_runs.price(full_runs.record(answer.items))
            self._beyond.totals.add(task, answer.items, full_cost, True, calls)
            self._beyond.noted()
        return replace(answer, promise=IN_FULL, in_full=True)


def _text(fields: Fields, items: list[Item]) -> dict[str, Any]:
    messages, asked = fields.get("messages"), fields["input"]
    if not isinstance(asked, str) or (isinstance(messages, list) and len(messages) > 1):
        asked = as_json(messages or asked)
    return {"input": asked, "outputs": [item.output for item in items]}


def _seen(review: Future[None]) -> None:
    """The executor logs what a callback raises, and nothing else."""
    review.result()


def _key(task: Task) -> str:
    """Under either name, a token limit is the same."""
    stages = [
        (one.settings.name, one.sampling.limit, one.sampling.sent() | dict.fromkeys(LIMITS))
        for one in task.stages
    ]
    return digest(stages)[:12]
