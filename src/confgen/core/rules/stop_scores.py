"""Stop scores: what a selector that stops early compares with the threshold after each item."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import repeat
from operator import add
from typing import Any

import numpy as np

from confgen.core.data import Array, Block, Samples, scan
from confgen.core.data.blocks import Newest
from confgen.core.data.columns import Given, as_objects
from confgen.core.rules.segments import from_minus_infinity
from confgen.errors import Error, check_choice
from confgen.functions import function_name

NAMES = ("max", "sum", "mean", "ema", "count", "mix", "max-mix", "record", "auto")


@dataclass
class Seen:
    """One sequence so far, as plain lists. `votes` are as in a `Block`."""

    draw: float
    votes: list[int] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    columns: dict[str, list[Any]] = field(default_factory=dict)
    carried: dict[str, Any] = field(default_factory=dict)
    """What a stop score keeps from one item to the next."""

    def block(self) -> Block:
        return Block(self._samples(0), np.zeros(1, int), len(self.scores), np.array([self.draw]))

    def newest(self) -> Newest:
        step, draws = len(self.scores) - 1, np.array([self.draw])
        return Newest(self._samples(step), np.zeros(1, int), 1, draws, step, self.carried)

    def _samples(self, start: int) -> Samples:
        columns = Given({name: as_objects(own[start:]) for name, own in self.columns.items()})
        scores = np.array(self.scores[start:])
        samples = Samples.from_flat(scores, None, np.array([len(scores)]), columns=columns)
        samples.answers = np.array(self.votes[start:])
        return samples


class StopScore(ABC):
    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def along(self, block: Block) -> Array:
        """The stop score after each item. Row t may depend only on rows up to t."""

    @property
    def random(self) -> bool:
        """Whether it reads `block.draws`."""
        return False

    @property
    def prunes(self) -> bool:
        return False

    @property
    def compares_answers(self) -> bool:
        return False

    def peaks(self, block: Block) -> Array:
        """Its running maximum: item t is the last one while λ is below that."""
        return scan(np.maximum, self.along(block))

    def stops(self, block: Block, thresholds: Array | float) -> Array:
        """Whether each example has stopped by its last item."""
        return np.asarray(self.peaks(block)[-1] > thresholds)

    def latest(self, seen: Seen) -> float:
        """Its value after the newest item of one sequence that has not stopped before.

        It is asked once after each item.
        """
        return float(self.along(seen.block())[-1, 0])

    def peak(self, seen: Seen) -> float:
        """Its highest value so far in one sequence."""
        return float(self.peaks(seen.block())[-1, 0])

    def joins(self, block: Block, thresholds: Array) -> Iterable[Array | bool]:
        """For each step, whether production draws its item in one round with the one before.

        `thresholds` has one column an example. Steps after an example's stop mean nothing.
        """
        return repeat(thresholds == np.inf, block.steps)

    def kept(self, block: Block) -> Array | None:
        """The items that survive pruning; None if all do."""
        return None

    def described(self) -> Any:
        return self.name

    def numbers(self) -> dict[str, Any] | None:
        """What was fitted, for a policy file."""
        return None


class OfAnswers(StopScore):
    """One that compares answers, and can ask for several items at once.

    At +∞ it has ended, whatever the threshold.
    """

    random = compares_answers = True

    @abstractmethod
    def next_steps(self, seen: Seen, threshold: float) -> range:
        """The fewest further items after which it could stop; none if it stops now."""

    def stops(self, block: Block, thresholds: Array | float) -> Array:
        return super().stops(block, np.minimum(thresholds, np.finfo(float).max))


@dataclass(frozen=True)
class Running(StopScore):
    """An accumulator that has a name, such as "max", "mean:3" or "ema:0.2"."""

    kind: str
    parameter: float | None = None

    @classmethod
    def parse(cls, name: str) -> StopScore:
        kind, colon, text = name.strip().lower().partition(":")
        check_choice("accumulator", kind, NAMES)
        if not colon:
            return Auto() if kind == "auto" else cls(kind, 0.5 if kind == "ema" else None)
        try:
            value = float(text)
        except ValueError:
            value = np.nan
        if kind == "mean" and value >= 1 and value.is_integer():
            return cls(kind, int(value))
        if kind == "ema" and 0 < value <= 1:
            return cls(kind, value)
        raise Error(
            f"Cannot read the accumulator {name!r}. Two take a number: mean:W, with a window of "
            "W ≥ 1 items, and ema:A, with the newest score's weight A in (0, 1]."
        )

    @property
    def name(self) -> str:
        return self.kind if self.parameter is None else f"{self.kind}:{self.parameter}"

    @property
    def random(self) -> bool:
        return self.kind in ("mix", "max-mix", "record")

    def peaks(self, block: Block) -> Array:
        return self.along(block) if self.kind == "max" else super().peaks(block)

    def latest(self, seen: Seen) -> float:
        """By the very operations of `along`, on plain floats: arrays take ten times as long."""
        score, count, before = seen.scores[-1], len(seen.scores), seen.carried.get(self.kind)
        match self.kind, self.parameter:
            case "max", _:
                return score
            case "sum" | "mean", None:
                total = seen.carried[self.kind] = score + (before or 0)
                return total / (count if self.kind == "mean" else 1)
            case "mean", int(window):
                return float(reduce(add, seen.scores[: -window - 1 : -1]) / min(count, window))
            case "ema", float(weight):
                smooth = score if before is None else before + weight * (score - before)
                seen.carried[self.kind] = smooth
                return smooth
            case "max-mix", _:
                return float(with_ties_broken(np.array(score), count - seen.draw))
            case "record", _:
                if before is not None and score <= before:
                    return -np.inf
                seen.carried[self.kind] = score
                return float(with_ties_broken(np.array(score), count - seen.draw))
            case _:
                return count - (seen.draw if self.kind == "mix" else 0)

    def along(self, block: Block) -> Array:
        scores = block.scores
        count = np.arange(1.0, block.steps + 1)[:, None]
        match self.kind, self.parameter:
            case "max", _:
                return scan(np.maximum, scores)
            case "sum", _:
                return scan(np.add, scores)
            case "mean", None:
                return np.asarray(scan(np.add, scores) / count)
            case "mean", int(window):
                return np.divide(_window_sums(scores, window), np.minimum(count, window))
            case "ema", float(weight):
                return _smooth(scores, weight)
            case "mix", _:
                return np.asarray(count - block.draws)
            case "max-mix", _:
                return with_ties_broken(scores, count - block.draws)
            case "record", _:
                # An item that only equals the best so far is never the full run's, which takes the
                # earliest. Stopping on it would pull down the enforced curve at every lower λ.
                leads = scores > from_minus_infinity(scan(np.maximum, scores)[:-1])
                return np.where(leads, with_ties_broken(scores, count - block.draws), -np.inf)
            case _:
                return np.broadcast_to(count, scores.shape)


@dataclass(frozen=True)
class Auto(StopScore):
    """Asks `calibrate` to fit the stop score, on examples that it sets aside for that.

    `accumulate="auto"` is `Auto()`, which uses the score alone.

    >>> select = confgen.Prefix(confgen.Auto(answers=True), distinct=True)
    >>> policy = confgen.calibrate(confgen.read("answers.csv"), 0.9, select=select)
    >>> print(policy.rule)
    prefix (auto, distinct), any

    Args:
        features: further score columns to learn from. None of them may depend on later items.
        answers: also learn from how the answers so far repeat.
        cost: a column, such as tokens or money, to minimise instead of the number of items.
        prune: leave unlikely items out of `prefix`'s sets.
    """

    features: Sequence[str] = ()
    answers: bool = False
    cost: str | None = None
    prune: bool = False

    name = "auto"
    random = True

    def __post_init__(self) -> None:
        names = [self.features] if isinstance(self.features, str) else self.features
        object.__setattr__(self, "features", tuple(names))

    @property
    def prunes(self) -> bool:
        return self.prune

    def along(self, block: Block) -> Array:
        raise Error("`auto` has no stop score until `calibrate` has fitted it.")


@dataclass(frozen=True)
class OwnStopScore(StopScore):
    """A user's function of the scores so far."""

    function: Callable[[list[float]], float]

    @property
    def name(self) -> str:
        return function_name(self.function)

    def along(self, block: Block) -> Array:
        values = np.zeros(block.scores.shape)
        for column, scores in enumerate(block.scores.T.tolist()):
            for step in range(block.steps):
                values[step, column] = self.function(scores[: step + 1])
        block.refuse(np.isnan(values), f"gets NaN from the accumulator {self.name}")
        return values

    def latest(self, seen: Seen) -> float:
        value = float(self.function(list(seen.scores)))
        return super().latest(seen) if np.isnan(value) else value  # That refuses it.

    def described(self) -> Any:
        return {"function": self.name}


def with_ties_broken(scores: Array, order: Array | float) -> Array:
    """Each score to single precision, with the bits that this frees given to `order`."""
    rounded = np.minimum(np.maximum(scores, -1e38), 1e38).astype(np.float32)
    gap = np.nextafter(rounded, np.float32(np.inf)).astype(float) - rounded
    return np.asarray(rounded + gap * (order / (order + 1)))


def _window_sums(scores: Array, window: int) -> Array:
    # Differences of a running sum would let items outside the window break ties inside it.
    sums = scores.copy()
    for back in range(1, min(window, len(scores))):
        sums[back:] += scores[:-back]
    return sums


def _smooth(scores: Array, weight: float) -> Array:
    smooth = scores.copy()
    for step in range(1, len(scores)):
        smooth[step] = smooth[step - 1] + weight * (scores[step] - smooth[step - 1])
    return smooth
