"""One live request: it runs as its process's `Learner` decides, and is checked and counted."""

import asyncio
import math
from collections.abc import Coroutine, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from confgen.core.production import Growing, Only
from confgen.errors import CallFailed
from confgen.formats.live_store import FullRun
from confgen.functions import digest
from confgen.models.calls import Calls
from confgen.models.failures import Down, Suspect, Unusable
from confgen.online.allowance import Allowance
from confgen.online.cap import Cap
from confgen.online.learned.answers import students_answer
from confgen.online.misses import first_is_miss, is_miss
from confgen.online.process import Process
from confgen.online.teaching import Teaching
from confgen.run.answer import Answer
from confgen.run.execute import IN_FULL, Answered, Cancelled, Failed, Outcome, Plan, execute
from confgen.task.base import Fields
from confgen.task.settings import STUDENT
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
        self._ending, self._teaching = ExitStack(), Teaching(process, task, fields, calls)
        self._is_probe, self._chance = False, 1.0
        """The chance that it had of reaching the last stage."""
        self._reply: asyncio.Future[Outcome] = asyncio.Future()

    async def answer(self) -> Outcome:
        """Run it. A check that stands for other requests goes on if its client leaves."""
        process, cap = self.process, self.process.shared.cap
        self._ending.enter_context(_in_flight(process))
        try:
            if process.is_sent_once(self.task, self._settings):
                return self._counted(await self._once())
            if cap:
                held = cap.room_for(process.shared.ledger, self.task, self.task.prompt(self.fields))
                if held is None:
                    process.counts.totals.capped += 1
                    return self._counted(await self._once())
                self._ending.enter_context(_money_held(cap, held))
            if self.task.encoder or self.task.is_routed:
                given = self.task, self.fields, self._settings, self.calls.relay
                self._teaching.reading = await process.learned.read(*given)
            return await (self._in_shadow() if process.shared.shadow else self._under_promise())
        finally:
            self._has_left = True
            if not self._goes_on:
                self._ending.close()

    def _begin_sample(self) -> None:
        self._is_probe = True
        if not self.task.is_routed:  # Which requests a router learns from is no plain sample.
            self._number = self.process.begin_sample(self._settings)
        for allowance in self.process.spending.allowances if self._is_cascade else ():
            self._ending.enter_context(_probing(allowance))

    async def _once(self) -> Outcome:
        """Make the one call that the client would have made without us."""
        self._is_single = True
        plan = Plan(self._only(self.task.stage.steps.start), SENT_ONCE, in_full=True)
        return await self._execute(plan)

    async def _in_shadow(self) -> Outcome:
        if weight := self.process.shadow_weight(self._teaching.reading):
            self._begin_sample()
        outcome = await self._once()
        if not (weight and isinstance(outcome, Answered)):
            return self._ended(outcome, None)

        async def study() -> Outcome:
            full = await self._whole()
            return self._ended(full if isinstance(full, Answered) else outcome, full, weight)

        await self._deliver(outcome)
        self._apart(study())
        return outcome

    async def _under_promise(self) -> Outcome:
        process = self.process
        streams = bool(self.calls.relay and self.calls.relay.streams)
        route = self._route = process.route(self._teaching.reading, streams)
        if route.is_sampled:
            self._begin_sample()
        chance = self._stop_early(None) if route.is_unseen and not route.is_paid else None
        if route.is_paid:
            process.counts.agreement.requests += 1
            process.counts.agreement.misses += 1
        if route.gate == STUDENT:
            work = self._by_student(chance)
        elif route.is_unseen and not chance:
            work = self._first_item()
        elif route.is_unseen or route.threshold is None:
            work = self._in_full(chance)
        else:
            work = self._by_score(route.threshold)
        is_check = (route.is_sampled or chance) and (chance or route.floor) < 1
        is_paired = (route.is_sampled or chance) and self.task.is_routed
        return await (self._shielded(work) if is_check or is_paired else work)

    async def _by_student(self, chance: float | None) -> Outcome:
        guess = self._teaching.reading.guess
        early = students_answer(self.task, guess, self.calls, self.process.promise)
        if not chance:
            return self._counted(early)
        full = await self._execute(self.process.plan_alone())
        missed = True if isinstance(full, Cancelled) else None
        if isinstance(full, Answered):
            missed = digest(full.answer.compared) != guess.answer
        self._settle(chance, missed, full)
        return self._ended(early if self._is_outage(full) else full, None)

    def _is_outage(self, full: Outcome) -> bool:
        """A client must hear that its key or its request is refused, and not get a stand-in."""
        if not (isinstance(full, Failed) and isinstance(error := full.error, CallFailed)):
            return False
        if relay := self.calls.relay:
            return isinstance(error, Down) and relay.has_good_key and not relay.has_begun
        return not (error.is_rejection or isinstance(error, Unusable | Suspect))

    async def _first_item(self) -> Outcome:
        outcome = await self._unseen()
        has_begun = self.calls.relay and self.calls.relay.has_begun
        is_blank = isinstance(outcome, Answered) and outcome.answer.compared is None
        if self._is_cascade and is_blank and not has_begun:
            outcome = await self._execute(self.process.plan_alone())
        return self._ended(outcome, None)

    async def _in_full(self, chance: float | None) -> Outcome:
        """Answer with the full run. Any cheap stages come after that, so no client waits."""
        process, route = self.process, self._route
        whole = full = await self._execute(process.plan_alone())
        missed = True if isinstance(full, Cancelled) else None
        if isinstance(full, Answered):
            await self._deliver(full)
            if self._is_cascade and (route.is_sampled or chance):
                whole = await self._whole()
            if chance:
                missed = first_is_miss(whole)
            else:
                self._count_in_full(full.answer)
        outcome = whole if isinstance(whole, Answered) else full
        if chance:
            self._settle(chance, missed, outcome)
        if chance and isinstance(full, Failed):
            early = await self._unseen(falls_back=False)
            return self._ended(early if isinstance(early, Answered) else full, full)
        if self.task.budget == 1 or (self._is_cascade and not (route.is_sampled or chance)):
            return self._ended(outcome, None)
        return self._ended(
            outcome, whole, 1 / (chance or (route.sample_chance if self._is_cascade else 1))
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
        if self.task.is_routed:  # A pair is an example only once it has been judged.
            is_wanted = route.is_sampled and is_whole
        else:
            is_wanted = route.is_sampled and not (is_whole or first.fell_back)
        if route.is_sampled and (is_wanted or chance):
            return await self._check(first, chance)
        if chance:
            return await self._shielded(self._check(first, chance))
        is_example = first.answer.in_full and not self.task.is_routed
        return self._ended(first, first if is_example else None)

    async def _check(self, early: Answered, chance: float | None) -> Outcome:
        """Go on to the full run. With no chance, that is for the plain sample alone."""
        plan, task = self.process.plan_whole(self.plans, self._number), self.task
        if early.answer.in_full:
            await self._deliver(early)
        outcome = whole = await self._execute(replace(plan, judged=False))
        missed = True if isinstance(whole, Cancelled) else None
        if isinstance(whole, Answered) and task.is_judged_in_pairs:
            await self._deliver(whole)
            whole, missed = await self._whole(), True  # If the judge fails, that is a miss.
        if isinstance(whole, Answered):
            outcome, missed = whole, is_miss(early.answer, whole)
        if chance:
            self._settle(chance, missed, outcome)
        outcome = outcome if isinstance(outcome, Answered | Cancelled) else early
        weight = 1 / (chance or (self._route.sample_chance if task.is_routed else 1))
        return self._ended(outcome, whole, weight)

    async def _whole(self) -> Outcome:
        """Run every stage, and any judge."""
        return await self._execute(self.process.plan_whole(self.plans, self._number))

    async def _unseen(self, falls_back: bool = True) -> Outcome:
        return await self._execute(Plan(self._only(0), self.process.promise, False, falls_back))

    def _only(self, step: int) -> Only:
        full_runs = self.process.full_runs
        return Only(full_runs.rule.selector, full_runs.source, step)

    async def _execute(self, plan: Plan) -> Outcome:
        outcome = await execute(self.task, self.fields, plan, self.calls)
        self._teaching.price_lost_cache()
        return outcome

    async def _deliver(self, outcome: Outcome) -> None:
        self._note_turn(outcome)
        if self.calls.relay:
            await self.calls.relay.deliver(outcome)
        if self.task.is_judged_in_pairs and not self._reply.done():
            self._reply.set_result(outcome)

    def _note_turn(self, outcome: Outcome) -> None:
        """A checked cheap reply counts as cheap, or each check would move its conversation."""
        if isinstance(outcome, Answered):
            is_checked = self._chance < 1 and self._route.gate != STUDENT
            self._teaching.note_turn(is_checked or not outcome.answer.in_full)

    async def _shielded(self, work: Coroutine[Any, Any, Outcome]) -> Outcome:
        """Await work that goes on if the client leaves, but only until a judge takes over."""
        task = self._apart(work)
        await asyncio.wait([task, self._reply], return_when=asyncio.FIRST_COMPLETED)
        return self._reply.result() if self._reply.done() else task.result()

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
        self._chance = chance or 1
        return chance

    def _count_in_full(self, answer: Answer) -> None:
        self.process.counts.agreement.requests += 1
        self.learner.credit.earn()
        self.process.count_answer(answer.compared, self.fields, 1, missed=False)

    def _settle(self, chance: float, missed: bool | None, full: Outcome) -> None:
        self.learner.credit.settle(chance, missed)
        self.process.counts.count_check(chance, missed)
        if isinstance(full, Answered):
            self.process.count_answer(full.answer.compared, self.fields, chance, bool(missed))
        if isinstance(full, Answered) and self._route.gate != STUDENT:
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
        if isinstance(outcome, Answered):
            self._teaching.teach_student(outcome.answer, 1 / self._chance)
        self._teaching.teach_router(full, weight, self._ending)
        self._note_turn(outcome)
        process.keep(number, run, full and run and run.votes and (self.fields, full.items))
        error = outcome.fell_back if isinstance(outcome, Answered) else None
        if error and not isinstance(error, Down):  # It shows what the stage is worth on the like.
            costs = [item.columns.get("cost", 0) for item in outcome.items]
            costs[0] = max(self.calls.meter.cost - sum(costs), 0)
            process.learn(replace(FullRun.of(outcome.items), costs=costs, weight=weight))
        return self._counted(outcome)

    def _counted(self, outcome: Outcome) -> Outcome:
        self._ending.close()
        kind = {"is_probe": self._is_probe, "is_single": self._is_single}
        self.process.spending.count(self.task, outcome, self.fields, **kind)
        self.process.show_state()
        return outcome

    @property
    def _first_stage_replied(self) -> bool:
        first = self.task.stages[0]
        return any(first.key(step) in self.calls.results for step in first.steps)


@contextmanager
def _in_flight(process: Process) -> Iterator[None]:
    process.in_flight += 1
    yield
    process.in_flight -= 1


@contextmanager
def _money_held(cap: Cap, amount: float) -> Iterator[None]:
    cap.held += amount
    yield
    cap.held -= amount


@contextmanager
def _probing(allowance: Allowance) -> Iterator[None]:
    allowance.probes += 1
    yield
    allowance.probes -= 1
