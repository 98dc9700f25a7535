"""One process on live traffic: what it has learnt and counted, and how that is stored."""

import math
import random
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from confgen import loop
from confgen.completions import Reply
from confgen.core.guarantees import Guarantee
from confgen.core.rules import Vote
from confgen.errors import Error, Unreachable
from confgen.formats.live_store import FullRun, Parts, Runs
from confgen.formats.store import Item
from confgen.formats.store_file import as_json
from confgen.models.calls import Account
from confgen.models.health import Health
from confgen.models.served import ServedModels
from confgen.online.agreement import ByAnswer
from confgen.online.allowance import Allowance
from confgen.online.cap import Cap
from confgen.online.credit import Credit
from confgen.online.examples import Examples
from confgen.online.figures import Counts, Figures
from confgen.online.forecast import GAMMAS, HORIZON, Evidence, forecast
from confgen.online.full_runs import FullRuns
from confgen.online.learned.router import FIRST_LESSONS
from confgen.online.learned_stages import LearnedStages, Reading
from confgen.online.learner import FIRST_EXAMPLES, SHARE, Learner, Route
from confgen.online.ledger import Ledger
from confgen.online.matching import Repeats
from confgen.online.notes import Notes
from confgen.online.plans import Plans
from confgen.online.sample import ForExport, PlainSample
from confgen.online.spending import Spending
from confgen.run.execute import Answered, Plan
from confgen.task.base import Fields
from confgen.task.settings import ROUTER
from confgen.task.task import Task

OTHER = "other"
"""The key of the process that all requests beyond the limit share."""
_MOST_MODELS, _WHILE_FAILING = 100, 0.02
_WITHDRAWN = FullRun(is_sampled=False)
"""Takes a run out of the plain sample, also in other replicas."""
_WAITING = " They come slowly, since cheap stages may waste only 1% of the bill."
_SENT_ONCE = ", or the first alone at temperature 0, and while answers do not repeat"


@dataclass(frozen=True)
class Shared:
    """What all of a store's processes share."""

    guarantee: Guarantee
    confidence: float | None
    share: float
    keep_text: bool
    ledger: Ledger
    health: Health
    shadow: bool
    cap: Cap | None
    judge: str = ""
    """That of `as-good`, as the promise names it."""
    running: loop.Background = field(default_factory=loop.Background)
    allowance: Allowance = field(default_factory=Allowance)

    def opening(self) -> Credit:
        return Credit.opening(float(self.guarantee.gamma), self.confidence)


class Process:
    """Its methods run on the loop. A `LiveRequest` calls them."""

    def __init__(self, key: str, task: Task, traits: Sequence[str], shared: Shared) -> None:
        self.key, self.shared, self.full_runs = key, shared, FullRuns(task)
        self._ledger, stored = shared.ledger, shared.ledger.current().get(key, {})
        self.figures = Figures.of(task, traits)
        """Only what is not counted: the ledger has the rest."""
        self.export = ForExport(stored, shared.keep_text)
        self.system_prompt: str | None = stored.get("system prompt")
        """The kind that recurred first. Requests with another kind get a process of their own."""
        self.in_flight, self.spending = 0, Spending(key, shared.ledger, shared.allowance)
        self.by_answer = ByAnswer(shared.keep_text)
        examples = Examples(task.stage.steps, self.full_runs.stages)
        self.learner = Learner(self._credit(), examples, shared.share, random.Random())
        self._sample, self._numbers = (
            PlainSample(shared.guarantee),
            deque[int](maxlen=examples.size),
        )
        self._rule, self._latest = self.full_runs.rule, FullRun()
        self._is_cascade, self._is_vote = len(task.stages) > 1, type(self._rule.selector) is Vote
        self._is_vote &= task.budget > 1
        self._is_routed, self._learns = task.is_routed, task.is_routed or task.has_student
        self._has_scores = task.scores_replies
        self.learned = LearnedStages(key, task, shared.ledger, stored)
        self._is_reviewing = False
        self._shadowed = self._forecast_at = self._started_over = 0
        self._repeats, self._notes = Repeats(), Notes(self.learner.credit.alpha)
        self._served_by: dict[str, str] = dict(stored.get("served_by", {}))
        self._models = set(self._served_by.items())
        watched = ServedModels(self._served_by, self._note_models, self._model_changed)
        self.account = Account(health=shared.health)
        self.account.models = self.account.models if key == OTHER else watched
        self.figures.full_run = self.full_runs.wording + _SENT_ONCE * self._is_vote
        credits = Figures.stored(
            self._ledger.current().get(key, {}), self._ledger.terms
        ).agreement.credits
        terms = self.figures.full_run, max(credits - 1, 0), shared.judge
        self.promise = self.learner.credit.promise(*terms)
        self._take(self._ledger.unread.pop(key, {}))
        self._ledger.followers[key] = self._hear
        self._save()

    @property
    def counts(self) -> Counts:
        return self._ledger.new.counts[self.key]

    @property
    def is_busy(self) -> bool:
        return bool(self.in_flight or self._is_reviewing)

    def is_sent_once(self, task: Task, settings: Mapping[str, Any]) -> bool:
        """Say whether a request is for a cheap model itself, or has nothing to vote on."""
        if self._is_cascade:
            return task.names_cheap_model
        is_greedy = settings.get("temperature", task.stage.sampling.temperature) == 0
        is_barren = self._repeats.are_absent and not is_greedy and not self._repeats.is_due()
        return self._is_vote and (is_greedy or is_barren) and not task.has_student

    def route(self, reading: Reading, streams: bool) -> Route:
        offers = self.learned.offers(reading, streams)
        if self._is_routed:
            may_try = self.spending.may_try and reading.features is not None
            return self.learner.route(may_try, offers, self._probe_chance())
        if self._is_cascade:
            return self.learner.route(self.spending.may_try, offers)
        is_barren = self._is_vote and self._repeats.are_absent
        return self.learner.route(self.full_runs.task.budget > 1 and not is_barren, offers)

    def _probe_chance(self) -> float:
        chance = self.learned.probe_chance(self.learner.requests, self.spending.probes)
        return min(chance, _WHILE_FAILING) if self._is_judge_failing else chance

    @property
    def _is_judge_failing(self) -> bool:
        judge = self.full_runs.task.judge if self.shared.judge else None
        return bool(judge and judge.stage and self.shared.health.has_just_failed(judge.stage.role))

    def wants_second_run(self) -> bool:
        """Choose whether a judged pair is followed by two full runs. They get ever rarer."""
        pairs = self.learned.lessons[ROUTER].count
        return self.spending.may_try and self.learner.rng.random() ** 2 * max(pairs, 9) < 1

    def shadow_weight(self, reading: Reading) -> float:
        """Choose whether a request in shadow mode runs in full. If so, say for how many."""
        learner, is_free = self.learner, self._is_cascade and self.spending.may_try
        is_free &= not self._is_judge_failing or learner.rng.random() < _WHILE_FAILING
        if not self.is_left_by_student(reading):
            return 0
        learner.requests += 1
        # A judge is too dear for the usual share.
        is_dear = self.shared.judge and self.shared.share <= SHARE
        share = self.shared.share * (self.full_runs.task.budget > 1 and not is_dear)
        if not is_free and learner.rng.random() >= share:
            return 0
        self._shadowed += 1
        return learner.requests / self._shadowed

    def plan_alone(self) -> Plan:
        """Plan the full run with no cheap stage."""
        plan = self.full_runs.plan(alone=True, like=self._latest)
        # Until a run has shown what the prompt costs, a second round might cost more.
        return plan if self._latest.votes else replace(plan, at_once=True)

    def plan_whole(self, plans: Plans | None, number: int | None) -> Plan:
        """Plan the full run after the stages in use, or after all for the plain sample."""
        rule = plans.rule if plans and number is None else None
        return self.full_runs.plan(like=self._latest, rule=rule)

    def begin_sample(self, settings: Mapping[str, Any]) -> int:
        """Give a request its place in the plain sample, and note the settings that all share."""
        self.export.see(settings)
        self._keep(number := self._ledger.next_number(), None)
        return number

    def studied(self, task: Task, full: Answered, fields: Fields, weight: float) -> FullRun:
        """Note what a full run shows of costs, scores and fields, and keep only its numbers."""
        self.spending.direct_cost.add(task, full, weight)
        first, run = task.stages[0], FullRun.of(full.items, full.labels)
        if (reply := full.calls.results.get(first.key(0))) is None:
            return run
        self._notes.see(task, full, fields, first_cost := first.cost(Reply(**reply)).alone)
        return replace(run, first_cost=first_cost)

    def keep(self, number: int | None, run: FullRun | None, text: Any) -> None:
        """Store a request's full run and learn from it. `text` is its input and its items."""
        if run and not number:
            is_shown = self.shared.judge and self.shared.keep_text and text
            self._keep(self._ledger.next_number(), run, is_shown and _text(*text))
        elif number and number in self._sample.runs:
            # With no run, no call returned, and so no policy could have answered either.
            self._keep(number, run or _WITHDRAWN, text and self.shared.keep_text and _text(*text))
        self.learn(run)
        if run or number or self._learns:
            self.shared.running.start(self.review())

    def learn(self, run: FullRun | None) -> None:
        if run and run.votes:
            self.learner.add(run)
            self._repeats.add(run)
            self._latest = run

    def count_answer(self, answer: str | None, fields: Fields, chance: float, missed: bool) -> None:
        if answer is not None:
            self.by_answer.add(answer, hash(str(fields["input"])), chance, missed)

    async def review(self) -> None:
        """Calibrate, fit and find new plans, as far as that is due, off the loop."""
        if self._is_reviewing:
            return
        self._is_reviewing = True
        try:
            while True:
                if runs := self._sample.due():
                    await self._calibrate(runs)
                is_new = await self.learned.refit()
                if refit := self.learner.refit(self._rule, self._judging):
                    self._follow(await loop.call(refit) if self._has_scores else None)
                elif is_new:
                    self._follow(self.learner.plans)
                else:
                    break
                if self.shared.shadow and self._examples_ever >= self._forecast_at:
                    await self._forecast()
        finally:
            self._is_reviewing = False

    async def settle(self) -> None:
        """Fit on all the lessons so far, whether or not that is due."""
        await self.shared.running.wind_up(math.inf)
        await self.learned.refit(now=True)
        self._follow(self.learner.plans)

    def is_left_by_student(self, reading: Reading) -> bool:
        """Say whether a request would get past the student, if that had half of the misses."""
        if not (student := self.learned.student):
            return True
        return bool(
            reading.guess.risk > student.frontier.within(np.array(self.learner.credit.alpha / 2))[0]
        )

    def evidence(self, streams: bool = False, horizon: int = HORIZON) -> Evidence:
        """Copy all that a forecast goes by. Under a router, streams wait for no reply's score."""
        examples, learned, weighted = self.learner.examples, self.learned, None
        if (
            len(examples) >= FIRST_EXAMPLES
            and self._has_scores
            and not (streams and self._is_routed)
        ):
            # All the examples count alike, as if no request had come since them.
            weighted = examples.weighted(0, 0, np.random.default_rng(0) if self._is_vote else None)
        probes = learned.usual_probes(horizon // 2) if self._is_routed else None
        return Evidence(self._rule, weighted, learned.frontiers, self._judging, probes)

    @property
    def _judging(self) -> float:
        return self.learned.router.frontier.check - 1 if self.learned.router else 0

    @property
    def _examples_ever(self) -> int:
        return max(self.learner.examples.count, self.learned.count)

    def close(self) -> None:
        """Leave the credit to the next program. Any check that is still in flight is a miss."""
        credit, self.learner.credit = self.learner.credit, self.shared.opening()
        if not self.shared.shadow:
            left = {"balance": credit.balance - credit.held, "requests": credit.requests}
            self._ledger.credits[self.key] = left

    def _keep(self, number: int, run: FullRun | None, text: Any = None) -> None:
        self._place(number, run)
        self._ledger.keep(self.key, number, run, text)

    def _place(self, number: int, run: FullRun | None) -> None:
        if run is None or run.is_sampled:
            self._sample.add(number, run)
        elif not run.votes:
            self._sample.runs.pop(number, None)
        if run and run.votes:
            self._numbers.append(number)

    def _take(self, runs: Runs) -> None:
        for number, run in runs.items():
            if run and run.teaches and number > self._started_over:
                self.learned.take(number, run.teaches)
            elif number > self._started_over:
                self._place(number, run)
                self.learn(run)

    def _hear(self, parts: Parts, runs: Runs) -> None:
        """Learn from what other replicas have stored."""
        theirs = parts.get("served_by", {})
        is_new = (
            pair[0] in self._served_by and pair not in self._models for pair in theirs.items()
        )
        if any(is_new):
            self._start_over()
        self._models.update(theirs.items())
        self.system_prompt = parts.get("system prompt") or self.system_prompt
        self.learned.templates.take(parts.get("templates", {}))
        self.export.narrow(parts.get("settings"))
        self._take(runs)
        self.shared.running.start(self.review())

    async def _forecast(self) -> None:
        shared, count = self.shared, self._examples_ever
        self._forecast_at = count + min(count // 3, self.learner.examples.size // 2)
        gammas = sorted({*GAMMAS, float(shared.guarantee.gamma)})
        credits = [Credit.opening(gamma, shared.confidence) for gamma in gammas]
        evidence = self.evidence(self.learned.streaming > 0.5)
        savings = await loop.call(forecast, evidence, credits, shared.share)
        rows = zip(gammas, savings, strict=True)
        self.figures.forecast = [{"gamma": gamma, "saving": saving} for gamma, saving in rows]
        self.show_state()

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
        self._notes.export = why
        if policy and self.key != OTHER and not self._learns:
            self._notes.export = self.export.publish(full_runs, policy, self._served_by)
        if policy:
            before, self._rule = self._rule.selector, policy.rule
            budget = full_runs.task.budget
            if (before.generates(budget) != policy.selector.generates(budget)).any():
                # Only the plain sample has all the stages.
                self.learner.examples.fade(1)
                for run in runs:
                    self.learn(replace(run, weight=1))
        self._save()

    def _follow(self, plans: Plans | None) -> None:
        self.learner.plans, numbers = plans, self._numbers
        self.learned.follow(plans, self.learner.credit.alpha)
        if len(numbers) == numbers.maxlen:
            self._ledger.forget(self.key, numbers[0], next(iter(self._sample.runs), numbers[0]))
        self._save()

    def _note_models(self, served_by: dict[str, str]) -> None:
        self._models.update(served_by.items())
        self._ledger.new.parts[self.key]["served_by"] = dict(served_by)

    def _model_changed(self, change: str) -> None:
        """Note a model that is new. Those that take turns are one mix."""
        if self._models.issuperset(self._served_by.items()) or len(self._models) > _MOST_MODELS:
            return
        self._start_over()
        self._ledger.forget(self.key, self._started_over, self._started_over)
        reason = f"{change} The promise holds, and the plan is learnt again."
        self._ledger.add_event(self.key, reason, "model")
        self._note_models(self._served_by)
        self._save()

    def _start_over(self) -> None:
        self.learner.fade()
        self.learned.start_over()
        self._sample, self.export.policy = PlainSample(self.shared.guarantee), None
        self._started_over, self._forecast_at = self._ledger.next_number(), 0
        self.spending.start_over()

    def _credit(self) -> Credit:
        """Go on with a credit that an orderly end has left, or open one. Shadow mode uses none."""
        if self.shared.shadow:
            return self.shared.opening()
        left = self._ledger.credits.pop(self.key, {})
        self.counts.agreement.credits += not left
        return replace(self.shared.opening(), **left)

    def show_state(self) -> None:
        figures, learned = self.figures, self.learned
        self._notes.student, figures.why = learned.note, self._why_learning()
        figures.examples = max([len(self.learner.examples), *map(len, learned.lessons.values())])
        figures.note = str(self._notes)
        figures.advice = self._notes.has_advice or (self._is_vote and self._repeats.are_absent)
        own = {"figures": figures.part(), "system prompt": self.system_prompt}
        self._ledger.new.parts[self.key] |= own

    def _why_learning(self) -> str:
        if self._is_vote and self._repeats.are_absent:
            return "No answer came twice, so there is nothing to vote on. Requests are sent once."
        if self.learner.plans or self.learned.frontiers:
            lead_in = not self.shared.shadow and self.learner.credit.lead_in
            return f"The confidence takes {lead_in:,} more requests." if lead_in else ""
        if self.full_runs.task.budget == 1:
            return "" if self.learned.note else "The student waits for outputs that repeat."
        needed = (
            f"{FIRST_LESSONS} pairs of replies"
            if self._is_routed
            else f"{FIRST_EXAMPLES} full runs"
        )
        return f"The first plan takes {needed}." + _WAITING * (
            self._is_cascade and not self.spending.may_try
        )

    def _save(self) -> None:
        self.show_state()
        self._ledger.new.parts[self.key] |= self.export.described()


def _text(fields: Fields, items: list[Item]) -> dict[str, Any]:
    messages, asked = fields.get("messages"), fields["input"]
    if not isinstance(asked, str) or (isinstance(messages, list) and len(messages) > 1):
        asked = as_json(messages or asked)
    return {"input": asked, "outputs": [item.output for item in items]}
