"""One process on live traffic: what it has learnt and counted, and how that is stored."""

import asyncio
import math
import random
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from confgen import loop
from confgen.completions import Reply
from confgen.core.guarantees import Guarantee
from confgen.core.policy import Policy
from confgen.core.rules import Vote
from confgen.credentials import HIDDEN, shown_setting
from confgen.errors import Error, Unreachable
from confgen.formats.live_store import FullRun, LiveStore
from confgen.formats.store import Item
from confgen.formats.store_file import as_json
from confgen.models.calls import Account
from confgen.models.failures import without_text
from confgen.models.served import ServedModels
from confgen.online.agreement import Agreement, ByAnswer
from confgen.online.allowance import Allowance
from confgen.online.costs import DirectCost
from confgen.online.credit import Credit
from confgen.online.examples import Examples
from confgen.online.figures import Figures
from confgen.online.full_runs import FullRuns
from confgen.online.learner import FIRST_EXAMPLES, Learner, Route
from confgen.online.matching import MatchingFields, Repeats
from confgen.online.plans import Plans
from confgen.online.sample import PlainSample
from confgen.run.execute import LOGGER, Answered, Outcome, Plan
from confgen.task.base import Fields
from confgen.task.task import Task

OTHER = "other"
"""The key of the process that all requests beyond the limit share."""
_MOST_MODELS = 100
_STRETCH, _RISE = 1000, 1.7
"""It is an event if so many requests cost this many times as much as those before them."""
_SAVE_AFTER = 0.1
_SENT_ONCE = ", or the first alone at temperature 0, and while answers do not repeat"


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
    allowance: Allowance = field(default_factory=Allowance)

    def opening(self) -> Credit:
        return Credit.opening(float(self.guarantee.gamma), self.confidence)


class Process:
    """All its methods but `described` run on the loop. A `LiveRequest` calls them."""

    def __init__(
        self, key: str, task: Task, traits: Sequence[str], shared: Shared, stored: Mapping[str, Any]
    ) -> None:
        self.key, self.shared, self.full_runs = key, shared, FullRuns(task)
        self.figures = Figures.stored(stored) if stored else Figures.of(task, traits)
        self.policy: Policy | None = None
        """The one for export."""
        self.system_prompt: str | None = stored.get("system prompt")
        """The kind that recurred first. Requests with another kind get a process of their own."""
        self.in_flight = 0
        examples = Examples(task.stage.steps, self.full_runs.stages)
        self.learner = Learner(self._credit(stored), examples, shared.share, random.Random())
        self._sample, self._by_answer = PlainSample(shared.guarantee), ByAnswer(shared.keep_text)
        self._rule, self._latest = self.full_runs.rule, FullRun()
        self._is_cascade, self._is_vote = len(task.stages) > 1, type(self._rule.selector) is Vote
        self._numbered, self._is_reviewing = 0, False
        self._saving: asyncio.TimerHandle | None = None
        self._direct_cost, self._repeats, self._fields = DirectCost(), Repeats(), MatchingFields()
        self._settings: Mapping[str, Any] | None = stored.get("settings", {} if stored else None)
        """Those that all the sampled requests have had. Of a text, only its digest."""
        self._notes = dict.fromkeys(("failure", "scorer", "fields", "export"), "")
        self._spending = deque[tuple[float, float]](maxlen=3)
        self._served_by: dict[str, str] = dict(stored.get("served_by", {}))
        self._models = set(self._served_by.items())
        watched = ServedModels(self._served_by, self._note_models, self._model_changed)
        self.account = Account() if key == OTHER else Account(models=watched)
        full_run = self._rule.selector.full_run + _SENT_ONCE * self._is_vote
        self.promise = self.learner.credit.promise(full_run, self.figures.crashes)
        for self._numbered, run, _ in stored.get("runs", ()):
            if run is None or run.is_sampled:
                self._sample.add(self._numbered, run or FullRun())
            self.learn(run)
        self._save()

    @property
    def is_busy(self) -> bool:
        return bool(self.in_flight or self._is_reviewing)

    def is_sent_once(self, task: Task, settings: Mapping[str, Any]) -> bool:
        """Say whether a request is for a cheap model itself, or has nothing to vote on."""
        if self._is_cascade:
            return task.names_cheap_model
        is_greedy = settings.get("temperature", task.stage.sampling.temperature) == 0
        is_barren = self._repeats.are_absent and not is_greedy and not self._repeats.is_due()
        return self._is_vote and (is_greedy or is_barren)

    def route(self) -> Route:
        if self._is_cascade:
            return self.learner.route(self.shared.allowance.is_open)
        return self.learner.route(not (self._is_vote and self._repeats.are_absent))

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
        if not self.shared.keep_text:
            settings = {name: shown_setting(value) for name, value in settings.items()}
        known = settings if self._settings is None else self._settings
        self._settings = {name: one for name, one in known.items() if settings.get(name) == one}
        self.shared.allowance.probes += self._is_cascade
        self._numbered += 1
        self._keep(self._numbered, None)
        return self._numbered

    def studied(self, task: Task, full: Answered) -> FullRun:
        """Note what a full run shows of costs, scores and fields, and keep only its numbers."""
        self._direct_cost.add(task, full)
        first, self._notes["failure"] = task.stages[0], ""
        if (key := first.key(0)) not in full.calls.results:
            return FullRun.of(full.items)
        if f"{key} again" in full.calls.results:
            self._notes["scorer"] = (
                f"{first.name} gives no log-probabilities for some of these replies, such as tool "
                "calls. Where it pays, a second sample tells how sure it is."
            )
        first_cost = first.cost(Reply(**full.calls.results[key])).alone
        if len(full.items) > 1 and task.answer.kind in ("text", "json") and not task.answer.fields:
            self._fields.add(full.items[0].output or "", full.items[-1].output or "")
            if self.learner.examples.count % 10 == 0:
                saving = 1 - first_cost / (self._direct_cost.of(task, full) or math.inf)
                self._notes["fields"] = self._fields.advice(self.learner.credit.alpha, saving)
        return replace(FullRun.of(full.items), first_cost=first_cost)

    def keep(self, number: int | None, run: FullRun | None, text: Any) -> None:
        """Store a request's full run and learn from it. `text` is its input and its items."""
        if run and not number:
            self._numbered += 1
            self._keep(self._numbered, run)
        elif number and number in self._sample.runs:
            self._keep(number, run, text and self.shared.keep_text and _text(*text))
            if run is None:  # No call returned, so no policy could have answered either.
                del self._sample.runs[number]
                self.shared.write(lambda store: store.forget(self.key, number, number))
        self.learn(run)
        if run or number:
            self.shared.running.start(self.review())

    def learn(self, run: FullRun | None) -> None:
        if run and run.votes:
            self.learner.add(run)
            self._repeats.add(run)
            self._latest = run

    def note_failure(self, error: BaseException) -> None:
        self._notes["failure"] = f"An earlier stage failed: {without_text(error)}"
        self.shared.running.start(self.review())

    def count_answer(self, answer: str | None, fields: Fields, chance: float, missed: bool) -> None:
        if answer is not None:
            self._by_answer.add(answer, hash(str(fields["input"])), chance, missed)

    def count(
        self, task: Task, outcome: Outcome, *, is_probe: bool = False, is_single: bool = False
    ) -> Outcome:
        """Count a request that has ended, with its money."""
        self.in_flight -= 1
        calls, totals, direct = outcome.calls, self.figures.totals, None
        if isinstance(outcome, Answered):
            direct = calls.meter.cost if is_single else self._direct_cost.of(task, outcome)
            totals.full_calls -= is_single * (len(task.stage.steps) - 1)
        if self._is_cascade:
            self.shared.allowance.probes -= is_probe
            self.shared.allowance.count(calls.meter.cost, direct or 0, is_probe)
        calls.late = self._count_late
        self.figures.count(task, outcome, direct)
        if totals.requests % _STRETCH == 0:
            self._note_spending()
        self._show_state()
        self._saving = self._saving or asyncio.get_running_loop().call_later(
            _SAVE_AFTER, self._save
        )
        return outcome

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

    def _count_late(self, cost: float) -> None:
        self.figures.totals.cost += cost
        self.shared.allowance.count(cost, 0)

    def _keep(self, number: int, run: FullRun | None, text: Any = None) -> None:
        if run is None or run.is_sampled:
            self._sample.add(number, run)
        self.shared.write(lambda store: store.keep(self.key, number, run, text))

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
        self._notes["export"] = why
        if policy and self.key != OTHER:
            self._publish(policy)
        if policy:
            before, self._rule = self._rule.selector, policy.rule
            budget = full_runs.task.budget
            if (before.generates(budget) != policy.selector.generates(budget)).any():
                # Only the plain sample has all the stages.
                self.learner.examples.fade(1)
                for run in runs:
                    self.learn(replace(run, weight=1))
        self._save()

    def _publish(self, policy: Policy) -> None:
        """Make the policy for export. It records the settings that all its requests had."""
        settings = self._settings or {}
        if HIDDEN in str(settings):
            self._notes["export"] = (
                "A policy for export would hold these requests' tools, format or other text, so "
                "it takes --keep-text."
            )
            return
        with suppress(Error):  # Settings that only another protocol has.
            self.policy = self.full_runs.published(policy, self._served_by, settings)

    def _follow(self, plans: Plans) -> None:
        self.learner.plans, examples = plans, self.learner.examples
        oldest = self._numbered - examples.size, next(iter(self._sample.runs), self._numbered)
        self.shared.write(lambda store: store.forget_before(self.key, *oldest))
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
        figures, why = self.figures, ""
        if self._is_vote and self._repeats.are_absent:
            why = "No answer came twice, so there is nothing to vote on. Requests are sent once."
        elif self.learner.plans is None:
            why = f"The first plan takes {FIRST_EXAMPLES} full runs."
        elif lead_in := self.learner.credit.lead_in:
            why = f"The confidence takes {lead_in:,} more requests."
        figures.examples, figures.why = len(self.learner.examples), why
        figures.promise = None if why else self.promise
        figures.note = " ".join(filter(None, self._notes.values()))

    def _save(self) -> None:
        if self._saving:
            self._saving.cancel()
        self._saving = None
        self._show_state()
        policy = self.policy and self.policy.described()
        own = {"served_by": self._served_by, "system prompt": self.system_prompt, "policy": policy}
        self._write(**self.figures.parts(), **own, settings=self._settings)

    def _write(self, **parts: Any) -> None:
        texts = {name: as_json(value) for name, value in parts.items()}
        self.shared.write(lambda store: store.save(self.key, texts))


def _text(fields: Fields, items: list[Item]) -> dict[str, Any]:
    messages, asked = fields.get("messages"), fields["input"]
    if not isinstance(asked, str) or (isinstance(messages, list) and len(messages) > 1):
        asked = as_json(messages or asked)
    return {"input": asked, "outputs": [item.output for item in items]}
