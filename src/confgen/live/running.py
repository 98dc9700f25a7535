"""A policy on a live model: one item at a time, until the threshold says stop."""

import contextlib
import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from confgen.core.data import provenance
from confgen.core.policy import Policy
from confgen.core.production import Growing
from confgen.core.rules import Selection
from confgen.errors import Error
from confgen.files import PathLike
from confgen.formats.store import Item, Question, Store
from confgen.functions import digest
from confgen.live import threads
from confgen.live.calls import Calls, Meter, Unusable
from confgen.live.process import Fields, Process, refuse_change
from confgen.live.progress import Progress
from confgen.live.questions import read_questions, standard
from confgen.live.readable import MIN_READABLE, Readability
from confgen.live.recorded import recorded_task
from confgen.live.runs import calls_of, locked, salt_of
from confgen.live.task import Task
from confgen.live.templates import column


@dataclass(frozen=True)
class Answer:
    """What a policy returned for one input, and what that took."""

    selection: Selection
    items: tuple[Item, ...]
    """Every item that was generated, with its score; and a blank for each that was skipped."""
    calls: int
    prompt_tokens: int
    completion_tokens: int
    cost: float | None = None
    """In the task's currency, with the scorers' calls; None unless every stage has a price."""

    @property
    def stage(self) -> str | None:
        """The stage of a cascade that gave the answer."""
        return next(
            (self.items[step].columns.get("stage") for step in self.selection.indices), None
        )

    @property
    def outputs(self) -> tuple[Any, ...]:
        return self.selection.outputs or ()

    @property
    def abstained(self) -> bool:
        return self.selection.abstained

    def described(self) -> dict[str, Any]:
        """What it took, as JSON."""
        scores = [None if item.columns.get("skipped") else item.score for item in self.items]
        known = {
            name: one for name in ("stage", "cost") if (one := getattr(self, name)) is not None
        }
        return {"abstained": self.abstained, "scores": scores, "calls": self.calls, **known}

    def logged(self) -> list[Item]:
        """The items, marked with what became of them."""
        chosen = self.selection
        whole = {"used": chosen.used, "abstained": chosen.abstained}
        shown = dict(zip(chosen.indices, self.outputs, strict=True))
        return [
            Item(
                shown.get(step, item.output),
                item.score,
                {**item.columns, "picked": step in shown, **whole},
            )
            for step, item in enumerate(self.items)
        ]


class Runner:
    """Runs a policy on the process that it was calibrated on, and on no other.

    The task comes from the policy. Pass your own `task` if it has functions or a key under another
    name; it must describe the same process. A policy file never makes this import code, nor send a
    key to an address that only the file names: that takes `base_url` or OPENAI_BASE_URL.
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
        self.policy = policy
        self.task = task or recorded_task(recorded, base_url, {Task.kind: Task})
        why = "The policy was calibrated with another {}, so its promise would not hold."
        parts = ["kind", "generator", "scorer", "budget", *["answer"] * ("answer" in recorded)]
        refuse_change(recorded, self.task.describe(), parts, why)
        self.meter = self._meter()
        self._has_old_likelihood = "answer" not in recorded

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
        growing, items = self.policy.start(key=calls.salt, **self.needs(fields)), list[Item]()
        await self._grow(growing, items, fields, calls)
        selection = growing.finish()
        outputs = await self.task.deliver(fields, calls, items, selection.indices)
        return Answer(
            replace(selection, outputs=outputs),
            tuple(items),
            calls.made,
            calls.prompt_tokens,
            calls.completion_tokens,
            calls.cost if self.task.is_priced else None,
        )

    run = threads.waiting(arun)

    async def in_full(self, fields: Fields, calls: Calls) -> list[Item]:
        """An answered input's items, carried on to the full run, or as far as no call fails."""
        growing = self.policy.start(key=calls.salt, **self.needs(fields))
        growing.threshold, items = math.inf, list[Item]()
        with contextlib.suppress(Exception):
            await self._grow(growing, items, fields, calls)
        return items

    async def _grow(
        self, growing: Growing, items: list[Item], fields: Fields, calls: Calls
    ) -> None:
        wanted = None if self.policy.selector.stop_score is None else lambda: growing.wanted
        if growing.wanted:
            async for item in self.task.items(fields, calls, wanted):
                items.append(item)
                if self._has_old_likelihood and {"logprob", "reasoning_tokens"} <= {*item.columns}:
                    raise Unusable(
                        "This policy is from confgen 0.1.0, whose likelihood covered a model's "
                        "reasoning too. Collect into a new store, and calibrate again."
                    )
                if not growing.add((item.output, {**fields, **item.columns, "score": item.score})):
                    break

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
        store, policy = Store(path, create=True), {"policy": digest(self.policy.described())}
        if store.get("log") != policy and (store.count(done=True) or store.count(done=False)):
            store.close()
            raise Error(f"{path} holds another run, or another policy's log. Use a new file.")
        store.set("process", self.task.describe() | {"judged_by": None})
        store.set("served_by", self.meter.served_by)
        store.set("log", policy)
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
        meter, currency = self._meter(max_cost), self.task.currency if self.task.is_priced else None
        with locked(log), self.open_log(log) as store:
            with store.together():
                for question, prompt in inputs:
                    store.add(question.id, question.fields, prompt)
            pending, salt = store.count(done=False), salt_of(store, self.task)
            progress = Progress(meter, pending + store.count(done=True), pending, currency=currency)
            readability = Readability(self.task, progress.meter, min_readable)
            if watch:
                watch(progress)

            async def answer(question: Question) -> None:
                calls = calls_of(store, question, progress.meter, salt)
                given = await self.arun(question.fields, calls)
                store.finish(question, given.logged(), "", {})
                progress.pending -= 1
                readability.see(given.items, calls.readings)

            try:
                await progress.each(store.pending(), answer)
                progress.check(readability.complaint if progress.pending else None)
            finally:
                await self.task.close()
        return progress

    run_all = threads.waiting(arun_all)
