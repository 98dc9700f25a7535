"""A router: the chance, from an input alone, that the cheap stage's reply will be a miss."""

import math
from collections.abc import Sequence

import numpy as np

from confgen.core.data import Array
from confgen.online.learned.features import Features
from confgen.online.learned.gates import Frontier
from confgen.online.learned.lessons import MOST_LESSONS, Lesson
from confgen.online.learned.regression import Ridge, RiskCurve
from confgen.task.settings import ROUTER

FIRST_LESSONS = 5
_PENALTY, _FEWEST_TO_TELL = 10, 30
_GAIN, _HALFWAY = 0.15, 400
"""A trained router saves about this share of the bill, and half of it after so many lessons."""


class Router:
    """With few lessons, or no encoder, it gives every input the same risk."""

    def __init__(self, lessons: Sequence[Lesson], weights: Array) -> None:
        features = [lesson.features for lesson in lessons]
        missed, scores = np.array([own.missed for own in lessons], float), np.zeros(len(lessons))
        self._ridge: Ridge | None = None
        if len(lessons) >= _FEWEST_TO_TELL and len(features[0].meaning):
            self._ridge = Ridge(features, missed.mean() - missed[:, None], _PENALTY)
            scores = self._ridge.held_out[:, 0]
        # Whether a pair was judged depended on its input alone, so the curve needs no weights.
        self._curve = RiskCurve.of(scores, missed, np.ones(len(lessons)))
        cheap, direct, whole = np.mean([lesson.costs for lesson in lessons], axis=0)
        cheap, whole = (cheap / direct, whole / direct) if direct else (0, 1)
        self.probe_cost = max(float(whole) - 1, 1e-3)
        """What a lesson adds to a request for the last stage, as a share of that."""
        costs = float(cheap), max(float(whole - cheap), 1e-3)
        self.frontier = Frontier.of(ROUTER, self._curve(scores), missed, weights, *costs)

    def __call__(self, features: Sequence[Features]) -> Array:
        return self._curve(self._ridge(features)[:, 0] if self._ridge else np.zeros(len(features)))

    def lessons_wanted(self, requests: int) -> float:
        """Count the lessons after which one more costs more than it saves on so many requests."""
        worth = math.sqrt(_GAIN * _HALFWAY * requests / self.probe_cost) - _HALFWAY
        return min(max(worth, _FEWEST_TO_TELL), MOST_LESSONS)
