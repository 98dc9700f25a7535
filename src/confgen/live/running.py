"""A policy on a live model: one item at a time, until the threshold says stop."""

import contextlib
import math
import secrets
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from confgen.core.data import provenance
from confgen.core.policy import Policy
from confgen.errors import Error
from confgen.files import PathLike
from confgen.formats.store import Item, Store
from confgen.formats.store_file import locked
from confgen.functions import digest
from confgen.live import threads
from confgen.live.answering import Answer, grown
from confgen.live.batch import Batch, open_log
from confgen.live.calls import Calls, Meter, Unusable
from confgen.live.process import Fields, Process, refuse_change
from confgen.live.progress import Progress
from confgen.live.questions import read_questions, standard
from confgen.live.readable import MIN_READABLE
from confgen.live.recorded import recorded_task
from confgen.live.task import Task
from confgen.live.templates import column


class Runner:
    """Runs a policy on the process that it was calibrated on, and on no other.

    The task comes from the policy. Pass your own `task` if it has functions or a key under another
    name; it must describe the same process. A policy file never makes this import code, nor send a
    key to an address that only the file names: that takes `base_url` or OPENAI_BASE_URL.

    >>> task = confgen.Task(lambda messages: "Paris", budget=5, rule={"select": "vote"})
    >>> questions = [f"Question {number}" for number in range(40)]
    >>> _ = confgen.collect(task, questions, "run.db")
    >>> runner = confgen.Runner(confgen.calibrate(confgen.read("run.db"), 0.9), task)
    >>> runner.run("The capital of France?")
    <Answer ('Paris',), after 1 call>
    >>> runner.close()
    """

    def __init__(
        self, policy: Policy, task: Process | None = None, *, base_url: str | None = None
    ) -> None:
        recorded = policy.process
        if "generator" not in recorded:
            raise Error(
                "This policy was calibrated from a table, so it names no model to run. Calibrate "
                "from a run store, or pass your own generator to `Policy.run`."
            )
        provenance.refuse_stale_scores(recorded)
        if task is not None and base_url is not None:
            raise Error("Give the address either in the task or as base_url, not both.")
        if type(task) is Task and not task.rule and not policy.selector.reads_scores:
            task = task.with_rule(recorded["rule"])  # Which scorer it has may follow from that.
        self.policy, self.promise = policy, policy.promise
        if task is None:
            task = recorded_task(recorded, base_url, {Task.kind: Task})
            weakref.finalize(self, threads.tidy, task.close)  # Nobody else could close it.
        self.task = task.as_recorded(recorded)
        why = "The policy was calibrated with another {}, so its promise would not hold."
        parts = ["kind", "generator", "scorer", "budget", *["answer"] * ("answer" in recorded)]
        refuse_change(recorded, self.task.describe(), parts, why)
        self.meter = self._meter()
        self._has_old_likelihood = "answer" not in recorded

    def __repr__(self) -> str:
        return f"<Runner: {self.policy.rule} at γ = {self.policy.gamma:g}, on {self.task!r}>"

    def _meter(self, max_cost: float | None = None) -> Meter:
        meter, served_by = self.task.meter(max_cost), self.policy.process.get("served_by") or {}
        meter.served_by = {"model": served_by} if isinstance(served_by, str) else dict(served_by)
        return meter

    async def arun(self, question: str | Fields, calls: Calls | None = None) -> Answer:
        """Answer one input: a text, or a dict of the columns that the prompt uses.

        A call that fails raises; it never shortens the answer.
        """
        fields = self.fields_of(question)
        calls = calls or Calls(self.meter, secrets.token_hex(16))
        growing = self.policy.start(key=calls.salt, **self.needs(fields))
        answer = await grown(self.task, growing, fields, calls, [])
        reasoned = ({"logprob", "reasoning_tokens"} <= {*item.columns} for item in answer.items)
        if self._has_old_likelihood and any(reasoned):
            raise Unusable(
                "This policy is from confgen 0.1.0, whose likelihood covered a model's reasoning "
                "too. Collect into a new store, and calibrate again."
            )
        return replace(answer, promise=self.promise)

    run = threads.waiting(arun)

    async def in_full(self, fields: Fields, calls: Calls) -> list[Item]:
        """An answered input's items, carried on to the full run, or as far as no call fails."""
        growing = self.policy.start(key=calls.salt, **self.needs(fields))
        growing.threshold, items = math.inf, list[Item]()
        with contextlib.suppress(Exception):
            await grown(self.task, growing, fields, calls, items)
        return items

    def fields_of(self, question: str | Fields) -> dict[str, Any]:
        given = self.task.fields_of(question) if isinstance(question, str) else question
        return standard(given, self.task)

    def needs(self, fields: Fields) -> dict[str, Any]:
        """The input's group and weight, where the policy takes them."""
        names, given = self.policy.columns, {}
        if names.group:
            given["group"] = column(fields, names.group)
        if names.weight:
            try:
                given["weight"] = float(column(fields, names.weight))
            except ValueError as error:
                raise Error(f"The input needs a number as its {names.weight!r}. {error}") from None
        self.policy.threshold_for(**given)
        return given

    def close(self) -> None:
        """Close the connections of `run`. Asynchronous code awaits `task.close()` instead."""
        threads.blocking(self.task.close())

    def open_log(self, path: PathLike) -> Store:
        """A store for what this policy returns, which `label` and `audit` read."""
        store = open_log(path, self.task, {"policy": digest(self.policy.described())})
        store.set("served_by", self.meter.served_by)
        return store

    async def arun_all(
        self,
        questions: Any,
        log: PathLike,
        watch: Callable[[Progress], None] | None = None,
        *,
        min_readable: float = MIN_READABLE,
        max_cost: float | None = None,
    ) -> Progress:
        """Answer many inputs side by side, into a log. It stops, and resumes, as `collect` does."""
        inputs = list(read_questions(questions, self.task, judged=False))
        for question, _ in inputs:
            self.needs(question.fields)
        meter = self._meter(max_cost)
        with locked(log), self.open_log(log) as store:
            async with Batch(self.task, store, inputs, meter, min_readable, watch) as batch:
                await batch.answer(store.pending(), lambda one, calls: self.arun(one.fields, calls))
        return batch.progress

    run_all = threads.waiting(arun_all)
