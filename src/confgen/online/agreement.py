"""Estimates of how often requests got their full run's answer: in all, and for each answer."""

import re
from dataclasses import dataclass, field
from typing import Any

from scipy.special import gammaincinv

_MOST_ANSWERS, _SHOWN, _LONGEST_NAME = 200, 12, 160
_INPUTS_TO_LIST, _INPUTS_TO_NAME = 2, 5
_LABEL, _OF_JSON = re.compile(r"(?:[^\W\d]|-){0,30}|\d\d?"), re.compile(r'[{}\[\]"]|[:,] ?')
"""An answer of single words that so many different inputs share is no user's own text."""


@dataclass
class Agreement:
    """A missed check that had the chance p stands for (1 − p) / p misses that went out."""

    requests: float = 0
    misses: float = 0
    variance: float = 0
    least_chance: float = 1
    """Of a check, among the requests that went unchecked."""
    credits: int = 0
    """How many have been opened, by replicas or after crashes. Each has its own overdraft."""

    def add_miss(self, chance: float) -> None:
        self.misses += (1 - chance) / chance
        self.variance += (1 - chance) / chance**2

    @property
    def estimate(self) -> float | None:
        return self._without(self.misses) if self.requests >= 1 else None

    def interval(self, least_chance: float) -> list[float] | None:
        """Return the 95% interval of Fay and Feuer (1997), which allows for one more miss."""
        if self.requests < 1:
            return None
        unseen = (1 - least_chance) / least_chance
        most = _quantile(self.misses + unseen, self.variance + unseen**2, 0.975)
        return [self._without(most), self._without(_quantile(self.misses, self.variance, 0.025))]

    def _without(self, misses: float) -> float:
        return max(1 - misses / self.requests, 0)


@dataclass
class _OfAnswer(Agreement):
    name: str = ""
    inputs: set[int] = field(default_factory=set)

    @property
    def is_label(self) -> bool:
        words = _OF_JSON.split(self.name) if self.name.startswith("{") else [self.name]
        return len(self.inputs) >= _INPUTS_TO_NAME and all(map(_LABEL.fullmatch, words))


class ByAnswer:
    """The agreement among the requests whose full run has each answer. It is never stored."""

    def __init__(self, names_all: bool) -> None:
        self._names_all = names_all
        self._answers: dict[int, _OfAnswer] = {}

    def add(self, answer: str, input_hash: int, chance: float, missed: bool) -> None:
        if (key := hash(answer)) not in self._answers and len(self._answers) >= _MOST_ANSWERS:
            self._answers = dict(self._most_frequent()[: _MOST_ANSWERS // 2])
        own = self._answers.setdefault(key, _OfAnswer(name=answer[:_LONGEST_NAME]))
        own.requests += 1 / chance
        if len(own.inputs) < _INPUTS_TO_NAME:
            own.inputs.add(input_hash)
        if missed:
            own.add_miss(chance)

    def described(self, least_chance: float) -> list[dict[str, Any]]:
        """List the answers that have the most misses, and then the most requests."""
        listed = [own for _, own in self._most_frequent() if len(own.inputs) >= _INPUTS_TO_LIST]
        return [
            {
                "answer": own.name if self._names_all or own.is_label else None,
                "requests": round(own.requests),
                "agreement": own.estimate,
                "interval": own.interval(least_chance),
            }
            for own in sorted(listed, key=lambda own: -own.misses)[:_SHOWN]
        ]

    def _most_frequent(self) -> list[tuple[int, _OfAnswer]]:
        answers = self._answers.copy().items()
        return sorted(answers, key=lambda pair: (-len(pair[1].inputs), -pair[1].requests))


def _quantile(mean: float, variance: float, level: float) -> float:
    """Find it for the gamma distribution that has this mean and variance."""
    return float(gammaincinv(mean**2 / variance, level)) * variance / mean if variance else mean
