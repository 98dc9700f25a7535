"""A policy on a live model: one item at a time, until the threshold says stop."""

import math
import secrets
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from confgen import loop
from confgen.core.data import provenance
from confgen.core.policy import Policy
from confgen.errors import Error
from confgen.files import PathLike
from confgen.formats.store import Question, Store, input_column
from confgen.functions import digest
from confgen.models.calls import Account, Calls
from confgen.models.served import ServedModels
from confgen.run import stores
from confgen.run.answer import Answer
from confgen.run.execute import Plan, execute
from confgen.run.file_run import FileRun, Watch, limits_of
from confgen.run.progress import Progress
from confgen.run.readable import MIN_READABLE
from confgen.task.base import BaseTask, Fields
from confgen.task.inputs import normalized, read_inputs
from confgen.task.recorded import recorded_task
from confgen.task.task import Task
from confgen.task.templates import column


class Runner:
    """Runs a policy on the task that it was calibrated on, and on no other.

    The task comes from the policy. Pass your own `task` if it has functions or a key under another
    name; it must describe the same task. A policy file never makes this import code, nor send a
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
        self, policy: Policy, task: BaseTask | None = None, *, base_url: str | None = None
    ) -> None:
        if (record := policy.record).generator is None:
            raise Error(
                "This policy was calibrated from a table, so it names no model to run. Calibrate "
                "from a run store, or pass your own generator to `Policy.run`."
            )
        provenance.refuse_stale_scores(record)
        if task is not None and base_url is not None:
            raise Error("Give the address either in the task or as base_url, not both.")
        if type(task) is Task and not task.rule and not policy.selector.reads_scores:
            task = task.with_rule(record.rule)  # Which scorer it has may follow from that.
        if task is None:
            task = recorded_task(record, base_url, {Task.kind: Task})
            weakref.finalize(self, loop.finalize, task.close)  # Nobody else could close it.
        self.policy, self.promise, self.task = policy, policy.promise, task.as_recorded(record)
        why = "The policy was calibrated with another {}, so its promise would not hold."
        record.refuse_change(self.task.record(), stores.OF_THE_ITEMS, why)
        self.account = Account(self.task.throttle(), ServedModels(dict(record.served_by)))

    def __repr__(self) -> str:
        return f"<Runner: {self.policy.rule} at γ = {self.policy.gamma:g}, on {self.task!r}>"

    @loop.on_loop
    async def arun(self, question: str | Fields) -> Answer:
        """Answer one input: a text, or a dict of the columns that the prompt uses.

        A call that fails raises; it never shortens the answer.
        """
        fields, calls = self.fields_of(question), Calls(self.account, secrets.token_hex(16))
        return (await execute(self.task, fields, self.plan(fields, calls.key), calls)).result()

    run = loop.blocking_form(arun)

    @loop.on_loop
    async def arun_all(
        self,
        questions: Any,
        log: PathLike,
        watch: Watch | None = None,
        *,
        min_readable: float = MIN_READABLE,
        max_cost: float | None = None,
    ) -> Progress:
        """Answer many inputs side by side, into a log. It stops, and resumes, as `collect` does."""
        inputs, task = await loop.call(self._checked_inputs, questions), self.task
        limits, opening = limits_of(task, None, max_cost), self.open_log(log, inputs)
        async with FileRun.open(task, opening, limits, min_readable, watch, len(inputs)) as run:
            await run.execute_all(
                Store.pending, lambda row, calls: self.plan(row.fields, calls.key)
            )
            run.check(readable=bool(run.progress.pending))
        return run.progress

    run_all = loop.blocking_form(arun_all)

    def close(self) -> None:
        """Close the connections of `run`. Asynchronous code awaits `task.close()` instead."""
        loop.blocking(self.task.close())

    def fields_of(self, question: str | Fields) -> dict[str, Any]:
        given = self.task.fields_of(question) if isinstance(question, str) else question
        return normalized(given, self.task)

    def plan(self, fields: Fields, key: str | None, *, in_full: bool = False) -> Plan:
        """Plan an input under the policy. Refuses one that lacks the group or weight it takes."""
        policy, names = self.policy, self.policy.columns
        columns = {input_column(name): value for name, value in fields.items()} | dict(fields)
        group, weight = names.group and column(columns, names.group), None
        try:
            weight = float(column(columns, names.weight)) if names.weight else None
        except ValueError as error:
            raise Error(f"The input needs a number as its {names.weight!r}. {error}") from None
        sequence = policy.start(group, weight, key)
        sequence.threshold = math.inf if in_full else sequence.threshold
        return Plan(sequence, self.promise, falls_back=self.falls_back)

    @property
    def falls_back(self) -> bool:
        """Whether the promise covers the last stage's answer, where an earlier one fails."""
        rule = self.policy.rule
        # An enforced curve is nowhere above its value at the full run.
        is_covered = rule.requirement.against_full_run or rule.monotone == "enforce"
        return is_covered and not rule.selector.abstains

    def open_log(
        self, path: PathLike, inputs: Sequence[tuple[Question, str]] = ()
    ) -> AbstractContextManager[Store]:
        """Open a store for what this policy returns, which `label` and `audit` read."""
        described = self.policy.described()
        decisive = digest([described.get(part) for part in ("rule", "cutoffs", "fitted")])
        return stores.as_log(self.task, path, decisive, inputs, self.policy.record.served_by)

    def _checked_inputs(self, questions: Any) -> list[tuple[Question, str]]:
        inputs = list(read_inputs(questions, self.task, judged=False))
        for question, _ in (
            inputs if self.policy.columns.group or self.policy.columns.weight else ()
        ):
            self.plan(question.fields, None)
        return inputs
