"""A student: it gives one of the outputs that the last stage has often given, and its risk."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from confgen.completions import Reply
from confgen.core.data import Array
from confgen.online.learned.features import Features
from confgen.online.learned.gates import Frontier
from confgen.online.learned.lessons import INPUTS_TO_REPEAT, Lesson
from confgen.online.learned.regression import Ridge, RiskCurve
from confgen.task.settings import STUDENT

_PENALTY, _DOUBT, _FEWEST, _MOST_ANSWERS = 0.35, 4, 20, 500
_RISK_OF_A_REPEAT = 0.005


class Guess(NamedTuple):
    risk: float = 1
    """The chance that the last stage would answer otherwise."""
    answer: str | None = None
    """A digest, as in a lesson."""
    reply: Reply | None = None


class Student:
    """Has a classifier for each application, so that none gets another's outputs."""

    def __init__(
        self, lessons: Sequence[Lesson], weights: Array, encoder: str | None = None
    ) -> None:
        places = defaultdict[str, list[int]](list)
        for place, lesson in enumerate(lessons):
            places[lesson.application].append(place)
        self._classifiers: dict[str, _Classifier] = {}
        risks, missed = np.ones((2, len(lessons)))
        for application, own in places.items():
            some = [lessons[place] for place in own]
            if len(own) >= _FEWEST and (replies := _repeated(some)):
                fitted = self._classifiers[application] = _Classifier(
                    some, replies, weights[own], encoder
                )
                risks[own], missed[own] = fitted.risks, fitted.missed
        self.applications = self._classifiers.keys()
        self.frontier = Frontier.of(STUDENT, risks, missed, weights)

    def __bool__(self) -> bool:
        """Whether it has any output to give."""
        return bool(self._classifiers)

    def __call__(self, application: str | None, features: Sequence[Features]) -> list[Guess]:
        classifier = self._classifiers.get(application or "-")
        return classifier(features) if classifier else [Guess()] * len(features)

    def recall(self, application: str, answers: set[str | None], guess: Guess) -> Guess:
        """Correct a guess by the answers that this very input has had."""
        if not answers or not (classifier := self._classifiers.get(application)):
            return guess
        known = (own for own in classifier.guesses if own.reply and {own.answer} == answers)
        risk = min(guess.risk if {guess.answer} == answers else 1, _RISK_OF_A_REPEAT)
        return next((own._replace(risk=risk) for own in known), Guess())


class _Classifier:
    def __init__(
        self,
        lessons: Sequence[Lesson],
        replies: dict[str, Reply],
        weights: Array,
        encoder: str | None,
    ) -> None:
        # An answer that it may not give yet still competes. The last column has all the rare ones.
        counts = Counter(lesson.answer for lesson in lessons if lesson.answer)
        answers = [answer for answer, n in counts.most_common(_MOST_ANSWERS) if n > 1]
        columns = {answer: place for place, answer in enumerate(answers)}
        truth = np.array([columns.get(lesson.answer or "", len(answers)) for lesson in lessons])
        self.guesses = [*(Guess(1, own, replies.get(own)) for own in answers), Guess()]
        self._may_give = np.array([guess.reply is not None for guess in self.guesses])
        # An output's own words, such as "lost card", are one more example of it.
        named = np.flatnonzero(self._may_give & bool(encoder))
        features = [Features.of(replies[answers[column]].output, encoder) for column in named]
        targets = np.eye(len(answers) + 1, dtype=np.float32)[np.append(truth, named)]
        self._ridge = Ridge([*(own.features for own in lessons), *features], targets, _PENALTY)
        best, margins = _leading(self._ridge.held_out[: len(lessons)])
        self.missed, given = best != truth, self._may_give[best]
        given = given if given.any() else ~given
        # At the same margin, some answers are missed more often than others.
        self._plain = RiskCurve.of(margins[given], self.missed[given], np.ones(given.sum()))
        expected = self._plain(margins)
        own = expected - self.missed, expected * (1 - expected)
        spared, spread = (np.bincount(best, part, len(answers) + 1) for part in own)
        self._bonus = spared / (spread + _DOUBT)
        scores = (spared[best] - own[0]) / (
            spread[best] - own[1] + _DOUBT
        ) - self._plain.slope * margins
        self._curve = RiskCurve.of(scores[given], self.missed[given], weights[given])
        self.risks = self._risks(best, scores)

    def __call__(self, features: Sequence[Features]) -> list[Guess]:
        best, margins = _leading(self._ridge(features))
        risks = self._risks(best, self._bonus[best] - self._plain.slope * margins)
        pairs = zip(best, risks.tolist(), strict=True)
        return [self.guesses[column]._replace(risk=risk) for column, risk in pairs]

    def _risks(self, best: Array, scores: Array) -> Array:
        return np.where(self._may_give[best], self._curve(scores), 1)


def _leading(scores: Array) -> tuple[Array, Array]:
    """Find each row's best column, and how far it leads."""
    second, first = np.partition(scores, -2, axis=1)[:, -2:].T
    return scores.argmax(axis=1), np.sqrt(first - second)


def _repeated(lessons: Sequence[Lesson]) -> dict[str, Reply]:
    """For each answer, find its most frequent output, if enough different inputs have had that."""
    inputs = defaultdict[str | None, set[str]](set)
    for lesson in lessons:
        inputs[lesson.output].add(lesson.features.input)
    known = {lesson.output: lesson for lesson in lessons if lesson.reply}
    return {
        str(lesson.answer): Reply(**lesson.reply)
        for lesson in sorted(known.values(), key=lambda lesson: len(inputs[lesson.output]))
        if lesson.reply and len(inputs[lesson.output]) >= INPUTS_TO_REPEAT
    }
