"""One live request: it runs as its process's `Learner` decides, and is checked and counted."""

import asyncio
import math
from collections.abc import Coroutine, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from confgen.core.production import Growing, Only
from confgen.formats.live_store import FullRun
from confgen.models.calls import Calls
from confgen.models.failures import BrokenReply, Down
from confgen.online.process import Process
from confgen.run.answer import Answer
from confgen.run.execute import IN_FULL, Answered, Cancelled, Failed, Outcome, Plan, execute
from confgen.task.base import Fields
from confgen.task.task import Task

SENT_ONCE = "This is the model's own reply, from one call."


class LiveRequest:
    def __init__(
        self,
        process: Process,
        task: Task,
        fields: Fields,
        settings: Mapping[str, Any],
        calls: Calls,
    ) -> None:
        self.process, self.task, self.fields, self.calls = process, task, fields, calls
        self.learner, self.plans = process.learner, process.learner.plans
        self._settings, self._is_cascade = settings, len(task.stages) > 1
        self._number: int | None = None
        self._has_left = self._is_single = self._goes_on = False
        self._ending = ExitStack()

    async def answer(self) -> Outcome:
        """Run it. A check that stands for other requests goes on if its client leaves."""
        process, cap = self.process, self.process.shared.cap
        self._hold(process, "in_flight", 1)
        try:
            if process.is_sent_once(self.task, self._settings):
                return self._counted(await self._once())
            if cap:
                held = cap.room_for(process.shared.ledger, self.task, self.task.prompt(self.fields))
                if held is None:
                    process.counts.totals.capped += 1
                    return self._counted(await self._once())
                self._hold(cap, "held", held)
            return await (self._in_shadow() if process.shared.shadow else self._under_promise())
        finally:
            self._has_left = True
            if not self._goes_on:
                self._ending.close()

    def _hold(self, holder: object, name: str, amount: float) -> None:
        """Add to a count of what is in flight, until this request ends."""

        def add(more: float) -> None:
            setattr(holder, name, getattr(holder, name) + more)

        add(amount)
        self._ending.callback(add, -amount)

    def _begin_sample(self) -> None:
        self._number = self.process.begin_sample(self._settings)
        for allowance in self.process.spending.allowances:
            self._hold(allowance, "probes", self._is_cascade)

    async def _once(self) -> Outcome:
        """Make the one call that the client would have made without us."""
        self._is_single = True
        plan = Plan(self._only(self.task.stage.steps.start), SENT_ONCE, in_full=True)
        return await self._execute(plan)

    async def _in_shadow(self) -> Outcome:
        if weight := self.process.shadow_weight():
            self._begin_sample()
        outcome = await self._once()
        if not (weight and isinstance(outcome, Answered)):
            return self._ended(outcome, None)

        async def study() -> Outcome:
            full = await self._execute(self.process.plan_whole(self.plans, self._number))
            return self._ended(full if isinstance(full, Answered) else outcome, full, weight)

        await self._deliver(outcome)
        self._apart(study())
        return outcome

    async def _under_promise(self) -> Outcome:
        process = self.process
        route = self._route = process.route()
        if route.is_sampled:
            self._begin_sample()
        chance = self._stop_early(None) if route.is_unseen and not route.is_paid else None
        if route.is_paid:
            process.counts.agreement.requests += 1
            process.counts.agreement.misses += 1
        if route.is_unseen and not chance:
            work = self._first_item()
        elif route.is_unseen or route.threshold is None:
            work = self._in_full(chance)
        else:
            work = self._by_score(route.threshold)
        is_check = (route.is_sampled or chance) and (chance or route.floor) < 1
        return await (asyncio.shield(self._apart(work)) if is_check else work)

    async def _first_item(self) -> Outcome:
        outcome = await self._unseen()
        has_begun = self.calls.relay and self.calls.relay.has_begun
        is_blank = isinstance(outcome, Answered) and _picked(outcome.answer) is None
        if self._is_cascade and is_blank and not has_begun:
            outcome = await self._execute(self.process.plan_alone())
        return self._ended(outcome, None)

    async def _in_full(self, chance: float | None) -> Outcome:
        """Answer with the full run. Any cheap stages come after that, so no client waits."""
        process, route = self.process, self._route
        outcome = full = await self._execute(process.plan_alone())
        missed = True if isinstance(full, Cancelled) else None
        if isinstance(full, Answered):
            await self._deliver(full)
            if self._is_cascade and (route.is_sampled or chance):
                outcome = await self._execute(process.plan_whole(self.plans, self._number))
            if chance:
                missed = _first_is_miss(outcome)
            else:
                self._count_in_full(full.answer)
        if chance:
            self._settle(chance, missed, outcome if isinstance(outcome, Answered) else full)
        if chance and isinstance(full, Failed):
            early = await self._unseen(falls_back=False)
            return self._ended(early if isinstance(early, Answered) else full, full)
        if self._is_cascade and not (route.is_sampled or chance):
            return self._ended(outcome, None)
        return self._ended(
            outcome, outcome, 1 / (chance or (route.floor if self._is_cascade else 1))
        )

    async def _by_score(self, threshold: float) -> Outcome:
        assert self.plans is not None
        selector, route, chance = self.plans.rule.selector, self._route, None
        draws = np.array([self.learner.rng.random()])
        sequence = Growing(selector, self.process.full_runs.source, threshold, draws)
        first = await self._execute(Plan(sequence, self.process.promise, False, falls_back=True))
        if not isinstance(first, Answered):
            return self._ended(first, first)
        stop_score = math.inf if first.answer.in_full else sequence.peak()
        if stop_score == math.inf:
            first = replace(first, answer=replace(first.answer, in_full=True, promise=IN_FULL))
        # Had its coin fallen otherwise, one whose client has left would have ended there.
        if not self._has_left and first.answer.in_full:
            self._count_in_full(first.answer)
        elif not self._has_left:
            chance = self._stop_early(stop_score)
        is_whole = first.answer.in_full and not any("skipped" in one.columns for one in first.items)
        if route.is_sampled and not (is_whole or first.fell_back):
            return await self._check(first, chance)
        if chance:
            return await asyncio.shield(self._apart(self._check(first, chance)))
        return self._ended(first, first if first.answer.in_full else None)

    async def _check(self, early: Answered, chance: float | None) -> Outcome:
        """Go on to the full run. With no chance, that is for the plain sample alone."""
        if early.answer.in_full:
            await self._deliver(early)
        full = await self._execute(self.process.plan_whole(self.plans, self._number))
        missed = True if isinstance(full, Cancelled) else None
        if isinstance(full, Answered):
            missed = not _is_same(early.answer, full.answer)
        if chance:
            self._settle(chance, missed, full)
        outcome = full if isinstance(full, Answered | Cancelled) else early
        return self._ended(outcome, full, 1 / (chance or 1))

    async def _unseen(self, falls_back: bool = True) -> Outcome:
        return await self._execute(Plan(self._only(0), self.process.promise, False, falls_back))

    def _only(self, step: int) -> Only:
        full_runs = self.process.full_runs
        return Only(full_runs.rule.selector, full_runs.source, step)

    async def _execute(self, plan: Plan) -> Outcome:
        return await execute(self.task, self.fields, plan, self.calls)

    async def _deliver(self, outcome: Outcome) -> None:
        if self.calls.relay:
            await self.calls.relay.deliver(outcome)

    def _apart(self, work: Coroutine[Any, Any, Outcome]) -> asyncio.Task[Outcome]:
        """Do the rest of the request whether or not its client waits."""
        self._goes_on, task = True, self.process.shared.running.start(work)
        task.add_done_callback(lambda _: self._ending.close())
        return task

    def _stop_early(self, stop_score: float | None) -> float | None:
        agreement = self.process.counts.agreement
        agreement.requests += 1
        if not (chance := self.learner.stop_early(self._route, stop_score)):
            agreement.least_chance = min(agreement.least_chance, self._route.floor)
        return chance

    def _count_in_full(self, answer: Answer) -> None:
        self.process.counts.agreement.requests += 1
        self.learner.credit.earn()
        self.process.count_answer(_picked(answer), self.fields, 1, missed=False)

    def _settle(self, chance: float, missed: bool | None, full: Outcome) -> None:
        self.learner.credit.settle(chance, missed)
        self.process.counts.count_check(chance, missed)
        if isinstance(full, Answered):
            self.process.count_answer(_picked(full.answer), self.fields, chance, bool(missed))
            self.process.spending.correct(self.task, full, chance)

    def _ended(self, outcome: Outcome, full: Outcome | None, weight: float = 1) -> Outcome:
        """Count it, and learn from its full run if it had one."""
        process, task, number = self.process, self.task, self._number
        run = None
        if isinstance(full, Answered) and not full.fell_back:
            run = replace(
                process.studied(task, full, self.fields, weight),
                weight=weight,
                is_sampled=bool(number),
            )
        elif number and (isinstance(full, Cancelled) or self._first_stage_replied):
            run = FullRun()
        process.keep(number, run, full and run and run.votes and (self.fields, full.items))
        error = outcome.fell_back if isinstance(outcome, Answered) else None
        if error and not isinstance(error, Down):  # It shows what the stage is worth on the like.
            costs = [item.columns.get("cost", 0) for item in outcome.items]
            costs[0] = max(self.calls.meter.cost - sum(costs), 0)
            process.learn(replace(FullRun.of(outcome.items), costs=costs, weight=weight))
        return self._counted(outcome)

    def _counted(self, outcome: Outcome) -> Outcome:
        self._ending.close()
        kind = {"is_probe": bool(self._number), "is_single": self._is_single}
        self.process.spending.count(self.task, outcome, self.fields, **kind)
        self.process.show_state()
        return outcome

    @property
    def _first_stage_replied(self) -> bool:
        first = self.task.stages[0]
        return any(first.key(step) in self.calls.results for step in first.steps)


def _picked(answer: Answer) -> str | None:
    return next((answer.items[step].columns["answer"] for step in answer.selection.indices), None)


def _is_same(early: Answer, full: Answer) -> bool:
    """Two replies with no answer are the same only if they are one reply."""
    is_one_reply = early.selection.indices == full.selection.indices
    return is_one_reply or (_picked(early) is not None and _picked(early) == _picked(full))


def _first_is_miss(whole: Outcome) -> bool:
    """Say whether the first item, had it gone out unseen, would have been a miss."""
    if not isinstance(whole, Answered):
        return True
    if whole.fell_back:
        return isinstance(whole.fell_back, BrokenReply)
    first = replace(whole.answer.selection, indices=(0,))
    return not _is_same(replace(whole.answer, selection=first), whole.answer)
