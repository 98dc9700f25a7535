"""A student or a router in a batch.

It learns on some of the rows. A random sample of the others then shows how many it may answer.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial

import numpy as np

from confgen import loop
from confgen.core.data import Array
from confgen.core.guarantees.batch import OfBatch
from confgen.core.production import Only
from confgen.formats.live_store import FullRun
from confgen.formats.store import Question, Store, paid_for
from confgen.functions import digest
from confgen.models.calls import Calls
from confgen.online.examples import Examples
from confgen.online.full_runs import FullRuns
from confgen.online.learned.answers import students_answer
from confgen.online.learned.features import Features, reading_threads
from confgen.online.learned.gates import Gate, untied
from confgen.online.learned.lessons import MOST_LESSONS, Lesson, do_repeat
from confgen.online.learned.reading import shown_prompt
from confgen.online.learned.router import FIRST_LESSONS, Router
from confgen.online.learned.student import Guess, Student
from confgen.online.learned.templates import Read, Templates
from confgen.online.learner import FIRST_EXAMPLES
from confgen.online.misses import first_is_miss
from confgen.online.plans import WORTHWHILE, cheapest_plans, nearest
from confgen.run.execute import Answered, Outcome, Plan
from confgen.run.file_run import FileRun

_POOL, _FIRST_ROWS, _ENOUGH_TO_TELL, _GROWTH = 20_000, 100, 300, 0.15
"""A student chooses its lessons among so many rows, and adds this share to them at a time."""
_GOES_ON, _CHOICE = 1.5, 3
"""It learns on while it is unsure of so many rows for each lesson, and draws each further lesson
from so many of the least sure. The very least sure are often mere noise."""
_BEFORE_A_CHEAP_STAGE = 0.15
"""The most of the rows that teach a student, if a cheap model could have answered them."""
_TAUGHT_BY = "taught by"


class Halted(Exception):
    """The run was stopped, or has reached its limit."""


@dataclass
class GatedBatch:
    """Each step answers some of the open `rows`, and uses up some of the misses that γ allows."""

    run: FileRun
    full_runs: FullRuns
    rows: list[Question]
    spare: Fraction
    confidence: float | None
    """For each step."""
    steps: list[tuple[OfBatch, int]] = field(default_factory=list)
    """What each has promised, and the size of its sample."""
    unchecked: int = 0
    """The rows that were answered early with no sample, so that each counts as a miss."""
    full_costs: list[float] = field(default_factory=list)
    is_barren: bool = False
    _reads: dict[str, Read | None] = field(default_factory=dict)
    _features: dict[str, Features] = field(default_factory=dict)

    def promise(self, spare: Fraction) -> OfBatch:
        """Allow so many misses among the open rows."""
        rows = len(self.rows)
        return OfBatch(rows, rows, self.confidence, gamma=max(1 - spare / rows, Fraction(1, 10**6)))

    async def by_student(self) -> None:
        """Have the rows that the student is least sure of answered first, and it the surest."""
        task, lessons = self.full_runs.task, list[Lesson]()
        is_alone = task.budget == 1
        spare = self.spare if is_alone else self.spare / 2
        most = min(len(self.rows) * (1 if is_alone else _BEFORE_A_CHEAP_STAGE), MOST_LESSONS)
        await self._read()
        pool = [row for row in self._shuffled("pool") if self._application(row)][:_POOL]
        taught = dict.fromkeys(await self.run.store.do(lambda log: log.get(_TAUGHT_BY)) or ())
        by_id, student = {row.id: row for row in pool}, None
        rows = [by_id[id] for id in taught if id in by_id] or pool[: min(_FIRST_ROWS, int(most))]
        while rows:
            taught |= dict.fromkeys(row.id for row in rows)
            await self.run.store.do(partial(Store.set, key=_TAUGHT_BY, value=[*taught]))
            lessons += await self._lessons(rows)
            pool = [row for row in pool if row.id not in taught]
            outputs = [(lesson.output, lesson.features.input) for lesson in lessons]
            self.is_barren = not do_repeat(outputs)
            if not lessons or (self.is_barren and len(lessons) >= _ENOUGH_TO_TELL):
                return
            student = await loop.call(Student, lessons, np.ones(len(lessons)), task.encoder)
            risks = np.array([guess.risk for guess in await self._guesses(student, pool)])
            # Rows beyond its misses must be paid for anyway, so they may as well teach it.
            order = np.argsort(risks, kind="stable")
            allowed = float(spare) * len(pool) / max(len(self.rows), 1)
            beyond = np.count_nonzero((risks[order].cumsum() > allowed) | (risks[order] >= 1))
            size = int(min(max(_GROWTH * len(lessons), 25), most - len(lessons)))
            order = np.sort(order[::-1][: _CHOICE * size]) if student else np.arange(len(pool))
            rows = (
                [pool[place] for place in order[:size]] if beyond > _GOES_ON * len(lessons) else []
            )
        if not student or not self.rows:
            return
        guesses = dict(
            zip((row.id for row in self.rows), await self._guesses(student, self.rows), strict=True)
        )

        async def missed(rows: list[Question]) -> list[bool]:
            full = await self._answered(rows, alone=True)
            answers = (
                digest(full[row.id].answer.compared) if row.id in full else "" for row in rows
            )
            return [own != guesses[row.id].answer for row, own in zip(rows, answers, strict=True)]

        def answer(row: Question, calls: Calls) -> Plan | Answered:
            return self._unless_paid(calls, students_answer(task, guesses[row.id], calls, ""))

        risks = np.array([guess.risk for guess in guesses.values()])
        await self._answer(await self._calibrated(risks, spare, missed, 0), answer)

    async def by_router(self) -> bool:
        """Send the safest rows to the cheap stage. False if a score of its replies saves more."""
        await self._read()
        total, alpha = len(self.rows), min(float(self.spare) / len(self.rows), 1)
        lessons, runs, router, gate = list[Lesson](), list[FullRun](), None, None
        wanted, pool = (
            FIRST_LESSONS * float(self.spare >= 5 * FIRST_LESSONS),
            self._shuffled("pool"),
        )
        while rows := pool[: max(int(wanted) - len(lessons), 0)]:
            pool, pairs = pool[len(rows) :], await self._answered(rows, alone=False)
            await self._encode(rows := [row for row in rows if row.id in pairs])
            lessons += [self._pair(row, pairs[row.id]) for row in rows]
            runs += [FullRun.of(pairs[row.id].items, pairs[row.id].labels) for row in rows]
            if not rows:
                break
            router = await loop.call(Router, lessons, np.ones(len(lessons)))
            gate = Gate.before(router.frontier, None, min(alpha, 0.5))
            # Learning may cost half of what it looks like saving.
            saving = max(1 - gate.costs[nearest(gate.rates, alpha)], alpha) * total
            wanted = min(2 * len(lessons), saving / 2 / router.probe_cost, total / 4)
            wanted = min(wanted, router.lessons_wanted(0 if gate.is_unchecked else total))
        await self._encode(self.rows if router else [])
        features = [self._features[row.id] for row in self.rows] if router else []
        risks = await loop.call(router, features) if router else np.full(len(self.rows), 0.5)
        risks = np.where([self._reads[row.id] is None for row in self.rows], 1, risks)
        sure = int(self.spare)  # So many may go unchecked, even if every one is a miss.
        if router and router.frontier.break_even <= 0:
            return True

        async def missed(rows: list[Question]) -> list[bool]:
            pairs = await self._answered(rows, alone=False)
            return [row.id not in pairs or first_is_miss(pairs[row.id]) for row in rows]

        if router:
            by_replies = await loop.call(self._saving_by_replies, runs, alpha)
            if by_replies * WORTHWHILE > _saving(router, alpha):
                return False
            promise, dearer = self.promise(self.spare), router.probe_cost
            sample = promise.sample_size(dearer)
            # With a confidence, a small sample allows far fewer misses than γ does.
            allowed = replace(promise, rest=promise.rows - sample).misses(sample)
            saving = _saving(router, (allowed + 1) / (sample + 1))
            if saving * (len(self.rows) - sample) - sample * dearer > sure:
                sure = 0
                rows = await self._calibrated(risks, self.spare, missed, dearer)
        if sure or not router:
            order = np.argsort(self._untied(risks))[:sure]
            rows = [self.rows[place] for place in order if risks[place] < 1]
            self.unchecked += len(rows)
        selector, source = self.full_runs.rule.selector, self.full_runs.source

        def cheap(_: Question, calls: Calls) -> Plan | Answered:
            return self._unless_paid(calls, Plan(Only(selector, source, 0), "", False, True))

        await self._answer(rows, cheap)
        return True

    async def in_full(self) -> None:
        await self._answered(self.rows, alone=True)

    def _unless_paid(self, calls: Calls, early: Plan | Answered) -> Plan | Answered:
        """Prefer a full run that an earlier try at this file has paid for."""
        last = self.full_runs.task.stage
        is_paid = last.key(last.steps.start) in calls.results
        return self.full_runs.plan(alone=True) if is_paid else early

    async def _calibrated(
        self,
        risks: Array,
        spare: Fraction,
        missed: Callable[[list[Question]], Awaitable[list[bool]]],
        dearer: float,
    ) -> list[Question]:
        """Run a random sample in full, and return the other rows that may be answered early."""
        risk = dict(zip((row.id for row in self.rows), self._untied(risks).tolist(), strict=True))
        others, self.rows = self.rows, [row for row in self.rows if risk[row.id] < 1]
        if len(usable := self.rows) <= spare:
            self.rows, self.spare = others, self.spare - len(usable)
            self.unchecked += len(usable)
            return usable
        promise = self.promise(spare)
        size = promise.sample_size(dearer)
        sample, promise = (
            self._shuffled("sample")[:size],
            replace(promise, rest=promise.rows - size),
        )
        self.rows, self.spare = others, self.spare - spare
        verdicts = zip(sample, await missed(sample), strict=True)
        misses = [0, *sorted(risk[row.id] for row, is_miss in verdicts if is_miss)]
        # With m misses allowed in the sample, the next one shows where to stop.
        threshold = [*misses, 1][min(promise.misses(size) + 1, len(misses))]
        self.steps.append((promise, size))
        return [row for row in self.rows if risk[row.id] < threshold]

    def _saving_by_replies(self, runs: Sequence[FullRun], alpha: float) -> float:
        task = self.full_runs.task
        if len(runs) < FIRST_EXAMPLES or not task.scores_replies:
            return 0
        examples = Examples(task.stage.steps, self.full_runs.stages)
        for run in runs:
            examples.add(run, 0)
        draws = np.random.default_rng(0).random(len(examples))
        plans = cheapest_plans(self.full_runs.rule, *examples.weighted(0, 0, None), draws, alpha, 0)
        return 0 if plans.at(alpha).is_unseen else 1 - plans.costs[nearest(plans.rates, alpha)]

    async def _read(self) -> None:
        def read() -> dict[str, Read | None]:
            templates, task = Templates(), self.full_runs.task
            rows = self._shuffled("templates")
            for row in rows[:_POOL]:  # The first rows' templates are known only later.
                templates.read(shown_prompt(task, row.fields), "")
            return {row.id: templates.read(shown_prompt(task, row.fields), "") for row in rows}

        self._reads = self._reads or await loop.call(read)

    async def _encode(self, rows: Sequence[Question]) -> None:
        encoder, rows = self.full_runs.task.encoder, [r for r in rows if r.id not in self._features]
        for start in range(0, len(rows), 200):  # In parts, so that Ctrl-C need not wait.
            some = rows[start : start + 200]
            texts = [(self._reads[row.id] or Read(None, "")).text for row in some]
            made = reading_threads().map(Features.of, texts, [encoder] * len(texts))
            self._features |= zip(
                (row.id for row in some), await loop.call(list, made), strict=True
            )

    async def _lessons(self, rows: list[Question]) -> list[Lesson]:
        full = await self._answered(rows, alone=True)
        await self._encode(rows)
        return [
            Lesson.of_reply(
                self._features[row.id],
                self._application(row),
                full[row.id].answer.compared,
                full[row.id].answer.replies[0],
                1,
            )
            for row in rows
            if row.id in full
        ]

    async def _guesses(self, student: Student, rows: Sequence[Question]) -> list[Guess]:
        await self._encode(
            known := [row for row in rows if self._application(row) in student.applications]
        )
        found: dict[str, Guess] = {}
        for application in Counter(map(self._application, known)):
            own = [row.id for row in known if self._application(row) == application]
            guesses = await loop.call(student, application, [self._features[id] for id in own])
            found |= zip(own, guesses, strict=True)
        return [found.get(row.id, Guess()) for row in rows]

    def _pair(self, row: Question, whole: Answered) -> Lesson:
        task, costs = self.full_runs.task, [item.columns["cost"] for item in whole.items]
        cheap = (
            costs[0] if whole.fell_back else task.stages[0].paid(task.replies(whole.calls, [0])[0])
        )
        costs = [cheap, costs[1], paid_for(whole.items)]
        return Lesson(self._features[row.id], missed=first_is_miss(whole), costs=costs)

    async def _answered(self, rows: Sequence[Question], *, alone: bool) -> dict[str, Answered]:
        """Run rows in full, and return by their ids those that did not fail."""
        done: dict[str, Answered] = {}

        def keep(row: Question, outcome: Outcome) -> None:
            if isinstance(outcome, Answered):
                self.full_costs.append(self.full_runs.cost(FullRun.of(outcome.items)))
                done.update({row.id: outcome} if len(rows) <= _POOL else {})

        await self._answer(rows, lambda *_: self.full_runs.plan(alone=alone), keep)
        return done

    async def _answer(
        self,
        rows: Sequence[Question],
        plan: Callable[[Question, Calls], Plan | Answered],
        seen: Callable[[Question, Outcome], object] | None = None,
    ) -> None:
        await self.run.execute_all(lambda _: rows, plan, seen)
        if not self.run.account.limits.allow(self.run.account.meter) and self.run.progress.pending:
            raise Halted
        closed = {row.id for row in rows}
        self.rows = [row for row in self.rows if row.id not in closed]

    def _application(self, row: Question) -> str:
        return (self._reads[row.id] or Read(None, "")).application or ""

    def _shuffled(self, purpose: str) -> list[Question]:
        """Put the open rows in a random order, which is another for each purpose."""
        return sorted(self.rows, key=lambda row: digest(self.run.salt, purpose, row.id))

    def _untied(self, risks: Array) -> Array:
        draws = [int(digest(self.run.salt, "tie", row.id)[:12], 16) / 16**12 for row in self.rows]
        return untied(risks, np.array(draws))


def _saving(router: Router, rate: float) -> float:
    """Estimate the share of the bill that a router saves at this rate of misses."""
    return float(router.frontier.within(np.array(rate))[1]) * (1 - router.frontier.cost)
