"""One process's student and router: what they make of a request, and how they learn and are stored.

They are fitted on another thread, and a request uses whichever fit was the last to end.
"""

import asyncio
import random
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from confgen.completions import Reply
from confgen.formats.live_store import FullRun, Parts
from confgen.models.calls import Relay
from confgen.online.learned.conversations import Conversations
from confgen.online.learned.features import Features, fitting_thread, reading_threads
from confgen.online.learned.gates import Frontier, Gate, Offer, gates_before, untied
from confgen.online.learned.lessons import NO_REPEATS, Lesson, Lessons, do_repeat
from confgen.online.learned.reading import shown_prompt, terms_of, why_no_student
from confgen.online.learned.router import FIRST_LESSONS, Router
from confgen.online.learned.student import Guess, Student
from confgen.online.learned.templates import Templates
from confgen.online.ledger import Ledger
from confgen.online.plans import Plans
from confgen.run.execute import LOGGER
from confgen.task.base import Fields
from confgen.task.settings import ROUTER, STUDENT
from confgen.task.task import Task

_MOST_WAITING = 64
"""With more requests waiting for the encoder, the next ones go on without it."""
_RECENT = 300
_TRICKLE, _LEARNING, _MOST_PROBES, _QUICK_LESSONS = 0.005, 0.04, 0.5, 12
"""Shares of the bill, to keep a router up to date and to train it; and the most probes, which only
its first lessons have whatever they cost."""


@dataclass(frozen=True)
class Reading:
    """What is known of a request before any model is called."""

    application: str | None = None
    input: str = ""
    features: Features | None = None
    guess: Guess = field(default_factory=Guess)
    risk: float = 1
    """The router's."""
    was_cheap: bool | None = None


class LearnedStages:
    def __init__(self, key: str, task: Task, ledger: Ledger, stored: Parts) -> None:
        self._key, self._ledger, self._encoder = key, ledger, task.encoder
        names = [STUDENT] * task.has_student + [ROUTER] * task.is_routed
        self.lessons = {name: Lessons() for name in names}
        self.student: Student | None = None
        self.router: Router | None = None
        self.templates, self.conversations = Templates(stored.get("templates")), Conversations()
        self._due = {STUDENT: 20, ROUTER: FIRST_LESSONS}
        self._gates: dict[bool, list[Gate]] = {False: [], True: []}
        """For a client that does not stream, and for one that does."""
        self._outputs = deque[tuple[str | None, str]](maxlen=_RECENT)
        self._barred = deque[str | None](maxlen=_RECENT)
        self._is_barren, self._waiting = False, 0
        self.streaming = 0.0
        """The share of the recent requests that stream."""

    @property
    def frontiers(self) -> list[Frontier]:
        return [own.frontier for own in (self.student, self.router) if own]

    @property
    def count(self) -> int:
        return sum(lessons.count for lessons in self.lessons.values())

    @property
    def note(self) -> str:
        """Why the student answers little, if more requests would not change that."""
        if self._is_barren and not any(output for output, _ in self._outputs):
            return "The student cannot help: no reply is whole and has an answer under [answer]."
        if self._is_barren:
            return NO_REPEATS
        why, count = Counter(self._barred).most_common(1)[0] if self._barred else (None, 0)
        is_usual = why and count > _RECENT / 2
        return f"The student cannot answer most requests, since {why}." if is_usual else ""

    async def read(
        self, task: Task, fields: Fields, settings: Mapping[str, Any], relay: Relay | None
    ) -> Reading:
        """Read a request. Whatever fails in that, the request goes on as if nothing were known."""
        self.streaming += (bool(relay and relay.streams) - self.streaming) / 20
        why = why_no_student(settings) or (relay and relay.why_no_student) or None
        try:
            messages = shown_prompt(task, fields)
            terms = terms_of({**settings, "model": task.stage.settings.name}, _caller(relay))
            if (read := self.templates.read(messages, terms)) is None:
                why = "they hold images or files, or are very long"
                return Reading()
            application = read.application if task.has_student and not why else None
            why = why or (None if application else "their system prompts or templates do not recur")
            was_cheap = self.conversations.was_cheap(messages) if task.is_routed else None
            reading = Reading(application, str(hash(read.text)), was_cheap=was_cheap)
            is_wanted = task.is_routed or (application and not self._is_barren)
            if is_wanted and self._waiting < _MOST_WAITING:
                reading = await self._scored(reading, read.text)
        except Exception as error:
            LOGGER.warning("A request could not be read: %s", type(error).__name__)
            return Reading()
        finally:
            self._barred.extend([why] * task.has_student)
        return reading if not relay or relay.has_good_key else replace(reading, guess=Guess())

    def offers(self, reading: Reading, streams: bool) -> list[Offer]:
        risks = {STUDENT: reading.guess.risk, ROUTER: reading.risk}
        return [
            Offer(
                gate,
                float(untied(risks[name := gate.frontier.name], random.random())),
                reading.was_cheap if name == ROUTER else None,
            )
            for gate in self._gates[streams]
        ]

    def probe_chance(self, requests: int, in_flight: int) -> float:
        """Choose how often a request for the last stage is also to teach the router."""
        have = len(self.lessons[ROUTER]) + in_flight
        if not self.router:
            return float(have < FIRST_LESSONS)
        return _MOST_PROBES if have < _QUICK_LESSONS else self.usual_probes(requests)

    def usual_probes(self, requests: int) -> float:
        """Choose that chance for a router that has seen so many requests, and expects as many."""
        if not (router := self.router):
            return 0
        is_useless = any(gate.is_unchecked for gate in self._gates[True])
        wanted = router.lessons_wanted(0 if is_useless else 2 * requests)
        share = _LEARNING if len(self.lessons[ROUTER]) < wanted else _TRICKLE
        return min(share / router.probe_cost, _MOST_PROBES)

    def teach_student(
        self, reading: Reading, answer: str | None, reply: Reply, weight: float
    ) -> None:
        if not reading.application:
            return
        features = reading.features or Features.of("", None)
        lesson = Lesson.of_reply(features, reading.application, answer, reply, weight)
        self._outputs.append((lesson.output, reading.input))
        if len(self._outputs) == _RECENT:
            self._is_barren = not (self.student or do_repeat(self._outputs))
        if self._is_barren:
            self._ledger.drop(self._key, self.lessons[STUDENT].clear())
        elif reading.features:
            self._keep(STUDENT, lesson)

    def teach_router(
        self, reading: Reading, missed: bool, costs: list[float], weight: float
    ) -> None:
        if reading.features:
            self._keep(ROUTER, Lesson(reading.features, weight, missed=missed, costs=costs))

    def take(self, number: int, stored: Mapping[str, Any]) -> None:
        """Add a lesson from the store."""
        lesson = Lesson.stored(stored["lesson"])
        self._ledger.drop(self._key, self.lessons[stored["of"]].add(number, lesson)[1])

    def start_over(self) -> None:
        """Forget it all, since another model now answers."""
        self.student = self.router = None
        self._gates, self._due = {False: [], True: []}, {STUDENT: 20, ROUTER: FIRST_LESSONS}
        for name, lessons in self.lessons.items():
            self._ledger.drop(self._key, lessons.clear())
            self.lessons[name] = Lessons()

    async def refit(self, now: bool = False) -> bool:
        """Fit what is due, or with `now` what has any lessons, and say whether anything was."""
        is_new = False
        for name, lessons in [*self.lessons.items()]:
            if len(lessons) < FIRST_LESSONS or (lessons.count < self._due[name] and not now):
                continue
            self._due[name] = lessons.count + max(len(lessons) // 12, 3 if name == ROUTER else 10)
            fit = partial(Student, encoder=self._encoder) if name == STUDENT else Router
            work = partial(fit, *lessons.weighted())
            try:
                fitted = await asyncio.wrap_future(fitting_thread().submit(work))
            except Exception as error:
                LOGGER.warning("The %s could not be fitted: %s", name, type(error).__name__)
                continue
            if is_new := lessons is self.lessons[name]:
                self.student = fitted if isinstance(fitted, Student) else self.student
                self.router = fitted if isinstance(fitted, Router) else self.router
        if is_new and self.student:
            templates = self.templates.described(self.student.applications)
            self._ledger.new.parts[self._key]["templates"] = templates
        return is_new

    def follow(self, plans: Plans | None, alpha: float) -> None:
        """Put the gates before the plans. Under a router, those are for clients that wait."""
        frontiers, is_routed = self.frontiers, ROUTER in self.lessons
        self._gates[False] = gates = gates_before(frontiers, plans, alpha)
        self._gates[True] = gates_before(frontiers, None, alpha) if is_routed and plans else gates

    async def _scored(self, reading: Reading, text: str) -> Reading:
        student, router = self.student, self.router

        def work() -> Reading:
            features = Features.of(text, self._encoder)
            guess = student(reading.application, [features])[0] if student else Guess()
            risk = float(router([features])[0]) if router else 1
            return replace(reading, features=features, guess=guess, risk=risk)

        self._waiting += 1
        try:
            scored = await asyncio.wrap_future(reading_threads().submit(work))
        finally:
            self._waiting -= 1
        if not (student and scored.application and scored.features):
            return scored
        answers = self.lessons[STUDENT].answers_to(scored.application, scored.features)
        return replace(scored, guess=student.recall(scored.application, answers, scored.guess))

    def _keep(self, name: str, lesson: Lesson) -> None:
        lessons, number = self.lessons[name], self._ledger.next_number()
        lesson, gone = lessons.add(number, lessons.with_weight_of_replaced(lesson))
        stored = {"of": name, "lesson": lesson.described()}
        self._ledger.keep(self._key, number, FullRun(is_sampled=False, teaches=stored))
        self._ledger.drop(self._key, gone)


def _caller(relay: Relay | None) -> str:
    return relay.caller if relay else ""
