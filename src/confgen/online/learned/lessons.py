"""What a student or a router learns from: inputs as numbers, each with what its full run showed."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from confgen.completions import Reply
from confgen.core.data import Array
from confgen.functions import digest
from confgen.online.learned.features import Features

MOST_LESSONS = 4000
INPUTS_TO_REPEAT = 5
"""An output that so many different inputs have had is no one user's text."""
NO_REPEATS = (
    "The student cannot help, and is skipped: it gives only outputs that "
    f"{INPUTS_TO_REPEAT} different inputs have had, and these hardly ever repeat."
)
_COPIES, _FEWEST_REPEATS = 3, 0.05
_OF_A_CALL = {"id", "type", "index", "function", "name", "arguments"}


@dataclass(frozen=True)
class Lesson:
    features: Features
    weight: float = 1
    """How many requests it stands for."""
    application: str = ""
    answer: str | None = None
    """For a student: a digest of the last stage's answer; None if it cannot be given again."""
    output: str | None = None
    """A digest of its exact words."""
    reply: dict[str, Any] | None = None
    """Those words, as the fields of a `Reply`."""
    missed: bool = False
    """For a router: whether the cheap stage's reply was a miss."""
    costs: Sequence[float] = ()
    """Those of the cheap reply, of the last stage's, and of all the calls together."""

    @classmethod
    def of_reply(
        cls, features: Features, application: str, answer: str | None, reply: Reply, weight: float
    ) -> Self:
        """Make a student's lesson. Tool calls lose their ids, which differ with every reply."""
        # Its provider would want reasoning or a signature back with the next turn.
        is_signed = reply.reasoning or any(call.keys() - _OF_A_CALL for call in reply.tool_calls)
        if answer is None or reply.ended != "stop" or (reply.tool_calls and is_signed):
            return cls(features, weight, application)
        calls = [
            {name: call.get("function", call).get(name) for name in ("name", "arguments")}
            for call in reply.tool_calls
        ]
        words = json.loads(json.dumps({"text": "" if calls else reply.text, "tool_calls": calls}))
        return cls(features, weight, application, digest(answer), digest(words), words)

    @classmethod
    def stored(cls, stored: dict[str, Any]) -> Self:
        return replace(cls(**stored), features=Features.stored(stored["features"]))

    def described(self) -> dict[str, Any]:
        known = {name: value for name, value in vars(self).items() if value}
        return known | {"features": self.features.described()}


class Lessons:
    """The latest ones, by number. No input has more than a few, however often it comes."""

    def __init__(self) -> None:
        self.count = 0
        """How many were ever added."""
        self._all: dict[int, Lesson] = {}
        self._copies = defaultdict[tuple[str, str], list[int]](list)
        self._inputs = defaultdict[tuple[str, str | None], Counter[str]](Counter)

    def __len__(self) -> int:
        return len(self._all)

    def answers_to(self, application: str, features: Features) -> set[str | None]:
        """Return the answers that this very input has had."""
        copies = self._copies.get((application, features.input), ())
        return {self._all[number].answer for number in copies}

    def with_weight_of_replaced(self, lesson: Lesson) -> Lesson:
        """Let a new lesson also stand for the copy that it will replace. A stored one does."""
        if len(copies := self._copies.get(_input(lesson), [])) < _COPIES:
            return lesson
        return replace(lesson, weight=lesson.weight + self._all[copies[0]].weight)

    def add(self, number: int, lesson: Lesson) -> tuple[Lesson, list[int]]:
        """Return the lesson as it may be stored, and the numbers of those that it replaces."""
        gone = [next(iter(self._all))] if len(self._all) >= MOST_LESSONS else []
        if len(copies := self._copies.get(_input(lesson), [])) >= _COPIES:
            gone = copies[:1]
        for old in gone:
            self._remove(old)
        inputs = self._inputs[lesson.application, lesson.output]
        inputs[lesson.features.input] += 1
        if len(inputs) < INPUTS_TO_REPEAT and lesson.reply:
            lesson = replace(lesson, reply=None)
        self._all[number], self.count = lesson, self.count + 1
        self._copies[_input(lesson)].append(number)
        return lesson, gone

    def clear(self) -> list[int]:
        gone = [*self._all]
        for number in gone:
            self._remove(number)
        return gone

    def weighted(self) -> tuple[list[Lesson], Array]:
        """List them, with weights that fade with the lessons since."""
        lessons = [*self._all.values()]
        ages = np.arange(len(lessons))[::-1] * 2 / MOST_LESSONS
        return lessons, np.array([lesson.weight for lesson in lessons]) * np.exp(-ages)

    def _remove(self, number: int) -> None:
        lesson = self._all.pop(number)
        self._copies[_input(lesson)].remove(number)
        if not self._copies[_input(lesson)]:
            del self._copies[_input(lesson)]
        inputs = self._inputs[key := (lesson.application, lesson.output)]
        inputs[lesson.features.input] -= 1
        if not inputs[lesson.features.input]:
            del inputs[lesson.features.input]
        if not inputs:
            del self._inputs[key]


def do_repeat(outputs: Collection[tuple[str | None, str]]) -> bool:
    """Say whether some of these outputs, each beside its input, came for other inputs too."""
    counts = Counter(output for output, _ in {*outputs} if output)
    return sum(n for n in counts.values() if n > 1) >= _FEWEST_REPEATS * len({*outputs})


def _input(lesson: Lesson) -> tuple[str, str]:
    return lesson.application, lesson.features.input
