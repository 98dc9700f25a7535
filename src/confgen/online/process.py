"""One process on live traffic: it answers as its `Learner` decides, and keeps what it learns."""

import asyncio
import math
import random
import secrets
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from confgen import loop
from confgen.core.guarantees import Guarantee
from confgen.core.policy import Policy
from confgen.core.production import Growing, draws_for
from confgen.errors import Error, Unreachable
from confgen.formats.live_store import FullRun, LiveStore
from confgen.formats.store import Item
from confgen.formats.store_file import as_json
from confgen.models.calls import Account, Calls
from confgen.models.served import ServedModels
from confgen.online.agreement import Agreement, ByAnswer
from confgen.online.credit import Credit
from confgen.online.examples import Examples
from confgen.online.figures import Figures
from confgen.online.full_runs import FullRuns
from confgen.online.learner import FIRST_EXAMPLES, Learner, Route
from confgen.online.plans import Plans
from confgen.online.sample import PlainSample
from confgen.run.answer import Answer
from confgen.run.execute import IN_FULL, LOGGER, Answered, Cancelled, Outcome, Plan, execute
from confgen.task.base import Fields
from confgen.task.task import Task

OTHER = "other"
"""The key of the process that all requests beyond the limit share."""
_MOST_MODELS = 100
_REPLY_TOKEN = 4
"""Its usual price, in tokens of the prompt."""
_STRETCH, _RISE = 1000, 1.7
"""It is an event if so many requests cost this many times as much as those before them."""


@dataclass(frozen=True)
class Shared:
    """What all of a store's processes share."""

    guarantee: Guarantee
    confidence: float | None
    share: float
    keep_text: bool
    write: Callable[[Callable[[LiveStore], None]], object]
    """Has the store changed later, in order. No request waits for that, or fails with it."""
    running: loop.Background = field(default_factory=loop.Background)

    def opening(self) -> Credit:
        return Credit.opening(float(self.guarantee.gamma), self.confidence)


@dataclass
class _Request:
    task: Task
    fields: Fields
    calls: Calls
    route: Route
    plans: Plans | None
    number: int | None = None
    """Its place in the plain sample."""
    has_left: bool = False


class Process:
    """All its methods but `described` run on the loop."""

    def __init__(self, key: str, task: Task, shared: Shared, stored: Mapping[str, Any]) -> None:
        self.key, self.shared, self.full_runs = key, shared, FullRuns(task)
        self.figures = Figures.stored(stored) if stored else Figures.of(task)
        self.policy: Policy | None = None
        """The one for export."""
        self._in_flight = 0
        examples = Examples(task.stage.steps, self.full_runs.stages)
        self.learner = Learner(self._credit(stored), examples, shared.share, random.Random())
        self._sample, self._by_answer = PlainSample(shared.guarantee), ByAnswer(shared.keep_text)
        self._rule, self._latest = self.full_runs.rule, FullRun()
        self._numbered, self._is_reviewing = 0, False
        self._spending = deque[tuple[float, float]](maxlen=3)
        self._served_by: dict[str, str] = dict(stored.get("served_by", {}))
        self._models = set(self._served_by.items())
        watched = ServedModels(self._served_by, self._note_models, self._model_changed)
        self._account = Account() if key == OTHER else Account(models=watched)
        for self._numbered, run, _ in stored.get("runs", ()):
            if run is None or run.is_sampled:
                self._sample.add(self._numbered, run or FullRun())
            self._learn(run)
        self._show_state()
        self._save()

    @property
    def is_busy(self) -> bool:
        return bool(self._in_flight or self._is_reviewing)

    async def answer(self, task: Task, fields: Fields) -> Outcome:
        """Run a request. One of the plain sample, or a check, goes on if its client leaves."""
        calls = Calls(self._account, secrets.token_hex(16))
        request = _Request(task, fields, calls, self.learner.route(), self.learner.plans)
        self._in_flight += 1
        if not request.route.is_sampled:
            return await self._run(request)
        self._numbered = request.number = self._numbered + 1
        self._keep(request.number, None)
        try:
            return await asyncio.shield(self.shared.running.start(self._run(request)))
        finally:
            request.has_left = True

    async def review(self) -> None:
        """Calibrate the policy and find new plans, if that is due, off the loop."""
        if self._is_reviewing:
            return
        self._is_reviewing = True
        try:
            while True:
                if runs := self._sample.due():
                    await self._calibrate(runs)
                if not (refit := self.learner.refit(self._rule)):
                    break
                self._follow(await loop.call(refit))
        finally:
            self._is_reviewing = False

    def close(self) -> None:
        """Store the credit for the next program. Any check that is still in flight is a miss."""
        credit, self.learner.credit = self.learner.credit, self.shared.opening()
        self._save()
        self._write(credit={"balance": credit.balance - credit.held, "requests": credit.requests})

    def described(self) -> dict[str, Any]:
        answers = self._by_answer.described(self.figures.agreement.least_chance)
        return self.figures.described() | {"answers": answers}

    async def _run(self, request: _Request) -> Outcome:
        plan, chance, route = self._plan(request), None, request.route
        first = await execute(request.task, request.fields, plan, request.calls)
        if not isinstance(first, Answered):
            return self._ended(request, first, first)
        assert plan.sequence is not None
        stop_score = math.inf if first.answer.in_full else plan.sequence.peak()
        if stop_score == math.inf:
            first = replace(first, answer=replace(first.answer, in_full=True, promise=IN_FULL))
        # Had its coin fallen otherwise, one whose client has left would have ended there.
        if not request.has_left:
            agreement = self.figures.agreement
            agreement.requests += 1
            if first.answer.in_full:
                self.learner.credit.earn()
                self._count_answer(request, first.answer, 1, missed=False)
            else:
                chance = self.learner.stop_early(route, stop_score)
                if not chance:
                    agreement.least_chance = min(agreement.least_chance, route.floor)
        is_whole = first.answer.in_full and not any("skipped" in one.columns for one in first.items)
        if route.is_sampled and not (is_whole or first.fell_back):
            return await self._check(request, first, chance)
        if chance:
            return await asyncio.shield(
                self.shared.running.start(self._check(request, first, chance))
            )
        return self._ended(request, first, first if first.answer.in_full else None)

    def _plan(self, request: _Request) -> Plan:
        route = request.route
        if request.plans is None or route.threshold is None:
            alone = not route.is_sampled
            plan = self.full_runs.plan(alone=alone, like=self._latest)
            # Until a run has shown what the prompt costs, a second round might cost more.
            return plan if self._latest.votes else replace(plan, at_once=True)
        selector, source = request.plans.rule.selector, self.full_runs.source
        sequence = Growing(selector, source, route.threshold, draws_for(selector, 1, None))
        return Plan(sequence, self._promise, in_full=False, falls_back=True)

    async def _check(self, request: _Request, early: Answered, chance: float | None) -> Outcome:
        """Go on to the full run. With no chance, that is for the plain sample alone."""
        credit, figures = self.learner.credit, self.figures
        rule = request.plans.rule if request.plans and request.number is None else None
        plan = self.full_runs.plan(like=self._latest, rule=rule)
        full = await execute(request.task, request.fields, plan, request.calls)
        missed = True if isinstance(full, Cancelled) else None
        if isinstance(full, Answered):
            missed = not _is_same(early.answer, full.answer)
        if chance:
            credit.settle(chance, missed)
            figures.count_check(chance, missed)
        if chance and isinstance(full, Answered):
            self._count_answer(request, full.answer, chance, missed=bool(missed))
        outcome = full if isinstance(full, Answered | Cancelled) else early
        return self._ended(request, outcome, full, 1 / (chance or 1))

    def _ended(
        self, request: _Request, outcome: Outcome, full: Outcome | None, weight: float = 1
    ) -> Outcome:
        """Count a request, and learn from its full run if it had one."""
        self._in_flight -= 1
        run, number, first = None, request.number, request.task.stages[0]
        skipped_stages = request.route.threshold is None and len(request.task.stages) > 1
        if isinstance(full, Answered) and not full.fell_back and (number or not skipped_stages):
            run = replace(_full_run(request.task, full), weight=weight, is_sampled=bool(number))
        elif number and any(first.key(step) in request.calls.results for step in first.steps):
            run = FullRun()
        if run and not number:
            self._numbered = number = self._numbered + 1
            self._keep(number, run)
        elif number in self._sample.runs:
            assert number is not None
            self._keep(number, run, full and run and run.votes and self._text(request, full.items))
            if run is None:  # No call returned, so no policy could have answered either.
                del self._sample.runs[number]
                self.shared.write(lambda store: store.forget(self.key, number, number))
        self._learn(run)
        if isinstance(full, Answered) and full.fell_back and not self.learner.plans:
            # A stage that never works must not be paid for without end.
            self._learn(FullRun.of(full.items))
            self.figures.note = "An earlier stage failed. The server's output says why."
        if run or number:
            self.shared.running.start(self.review())
        self._show_state()
        routed = request.plans if request.route.threshold is not None else None
        if self.figures.count(request.task, outcome, routed.full_cost if routed else 0):
            self._save()
        else:
            self._write(totals=vars(self.figures.totals), agreement=vars(self.figures.agreement))
        if self.figures.totals.requests % _STRETCH == 0:
            self._note_spending()
        return outcome

    def _keep(self, number: int, run: FullRun | None, text: Any = None) -> None:
        if run is None or run.is_sampled:
            self._sample.add(number, run)
        self.shared.write(lambda store: store.keep(self.key, number, run, text))

    def _learn(self, run: FullRun | None) -> None:
        if run and run.votes:
            self.learner.add(run)
            self._latest = run

    def _count_answer(self, request: _Request, full: Answer, chance: float, missed: bool) -> None:
        if (answer := _picked(full)) is not None:
            self._by_answer.add(answer, hash(str(request.fields)), chance, missed)

    def _text(self, request: _Request, items: list[Item]) -> dict[str, Any] | None:
        messages, asked = request.fields.get("messages"), request.fields["input"]
        if not self.shared.keep_text:
            return None
        if not isinstance(asked, str) or (isinstance(messages, list) and len(messages) > 1):
            asked = as_json(messages or asked)
        return {"input": asked, "outputs": [item.output for item in items]}

    async def _calibrate(self, runs: list[FullRun]) -> None:
        sample, full_runs, guarantee = self._sample, self.full_runs, self.shared.guarantee
        policy, why = None, ""
        try:
            policy = await loop.call(
                lambda: full_runs.calibrated(full_runs.samples(runs), guarantee)
            )
        except Error as error:
            why = "" if isinstance(error, Unreachable) else f"There is no policy to export. {error}"
        if sample is not self._sample:
            return
        self.figures.note = why
        if policy and self.key != OTHER:
            self.policy = full_runs.published(policy, self._served_by)
        if policy:
            before, self._rule = self._rule.selector, policy.rule
            budget = full_runs.task.budget
            if (before.generates(budget) != policy.selector.generates(budget)).any():
                # Only the plain sample has all the stages.
                self.learner.examples.fade(1)
                for run in runs:
                    self._learn(replace(run, weight=1))
        self._save()

    def _follow(self, plans: Plans) -> None:
        self.learner.plans, examples = plans, self.learner.examples
        oldest = self._numbered - examples.size, next(iter(self._sample.runs), self._numbered)
        self.shared.write(lambda store: store.forget_before(self.key, *oldest))
        self._show_state()
        self._save()

    def _note_spending(self) -> None:
        totals = self.figures.totals
        now = (totals.cost, totals.full_cost) if totals.cost else (totals.calls, totals.full_calls)
        self._spending.append(now)
        shares = [(b[0] - a[0]) / (b[1] - a[1]) for a, b in pairwise(self._spending) if b[1] > a[1]]
        if len(shares) == 2 and shares[1] > _RISE * shares[0] > 0:
            self._event(
                f"The latest {_STRETCH:,} requests cost {shares[1] / shares[0]:.1f} times as much "
                "as those before. The traffic may have got harder, or the credit short."
            )

    def _note_models(self, served_by: dict[str, str]) -> None:
        self._models.update(served_by.items())
        self._save()

    def _model_changed(self, change: str) -> None:
        """Note a model that is new. Those that take turns are one mix."""
        if self._models.issuperset(self._served_by.items()) or len(self._models) > _MOST_MODELS:
            return
        self.learner.fade()
        self._sample, self.policy = PlainSample(self.shared.guarantee), None
        self.shared.write(lambda store: store.forget(self.key, 0, math.inf))
        self._event(change)
        self._note_models(self._served_by)

    def _event(self, reason: str) -> None:
        LOGGER.warning("%s", reason)
        self.figures.add_event(reason)

    def _credit(self, stored: Mapping[str, Any]) -> Credit:
        """Go on with the stored credit, which is there only after an orderly end."""
        figures, terms = self.figures, [float(self.shared.guarantee.gamma), self.shared.confidence]
        if figures.terms != terms:
            figures.terms, figures.crashes, figures.agreement = terms, 0, Agreement()
        elif stored.get("credit"):
            return replace(self.shared.opening(), **stored["credit"])
        else:
            figures.crashes += 1
            self._event("The program was killed, or not closed. Its credit starts again.")
        return self.shared.opening()

    def _show_state(self) -> None:
        figures, credit = self.figures, self.learner.credit
        figures.examples = len(self.learner.examples)
        self._promise = credit.promise(self.full_runs.rule.selector.full_run, figures.crashes)
        if self.learner.plans is None:
            figures.promise, figures.why = None, f"The first plan takes {FIRST_EXAMPLES} full runs."
        elif lead_in := credit.lead_in:
            figures.promise, figures.why = None, f"The confidence takes {lead_in:,} more requests."
        else:
            figures.promise, figures.why = self._promise, ""

    def _save(self) -> None:
        policy = self.policy and self.policy.described()
        self._write(**self.figures.parts(), served_by=self._served_by, policy=policy)

    def _write(self, **parts: Any) -> None:
        texts = {name: as_json(value) for name, value in parts.items()}
        self.shared.write(lambda store: store.save(self.key, texts))


def _full_run(task: Task, full: Answered) -> FullRun:
    """Without a price, cost a vote by its tokens, if its samples share their prompt."""
    run, meter, count = FullRun.of(full.items), full.calls.meter, len(full.items)
    if task.is_priced or len(task.stages) > 1 or not 0 < meter.calls < count:
        return run
    prompt = meter.prompt_tokens / meter.calls
    cost = prompt + _REPLY_TOKEN * meter.completion_tokens / count
    return replace(run, costs=[cost] * count, prompt_costs=[prompt] * count)


def _picked(answer: Answer) -> str | None:
    return next((answer.items[step].columns["answer"] for step in answer.selection.indices), None)


def _is_same(early: Answer, full: Answer) -> bool:
    """Two replies with no answer are the same only if they are one reply."""
    is_one_reply = early.selection.indices == full.selection.indices
    return is_one_reply or (_picked(early) is not None and _picked(early) == _picked(full))
