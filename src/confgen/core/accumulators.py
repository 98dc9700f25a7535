"""Stop scores: what `prefix` and `first` compare with the threshold after each item."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from confgen.core.blocks import Block, scan
from confgen.core.samples import Array
from confgen.errors import Error, check_choice
from confgen.functions import function_name

NAMES = ("max", "sum", "mean", "ema", "count", "mix", "max-mix", "auto")


@runtime_checkable
class Accumulator(Protocol):
    """Row t of `along(block)` may depend only on rows up to t."""

    @property
    def name(self) -> str: ...

    @property
    def random(self) -> bool:
        """Whether it reads `block.draws`."""

    def along(self, block: Block) -> Array: ...


@dataclass(frozen=True)
class Builtin:
    """An accumulator that has a name, such as "max", "mean:3" or "ema:0.2"."""

    kind: str
    parameter: float | None = None

    @classmethod
    def parse(cls, name: str) -> Builtin | Auto:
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
        return self.kind in ("mix", "max-mix")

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
                return _with_ties_broken(scores, count - block.draws)
            case _:
                return np.broadcast_to(count, scores.shape)


@dataclass(frozen=True)
class Auto:
    """Asks `calibrate` to fit the stop score, on examples that it sets aside for that.

    `accumulate="auto"` is `Auto()`, which uses the score alone.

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

    def along(self, block: Block) -> Array:
        raise Error("`auto` has no stop score until `calibrate` has fitted it.")


@dataclass(frozen=True)
class OwnAccumulator:
    """A user's function of the scores so far."""

    function: Callable[[list[float]], float]
    random = False

    @property
    def name(self) -> str:
        return function_name(self.function)

    def along(self, block: Block, since: int = 0) -> Array:
        values = np.zeros(block.scores.shape)
        for column, scores in enumerate(block.scores.T.tolist()):
            for step in range(since, block.steps):
                values[step, column] = self.function(scores[: step + 1])
        block.refuse(np.isnan(values), f"gets NaN from the accumulator {self.name}")
        return values


def latest(accumulator: Accumulator, block: Block) -> float:
    """The stop score after the last item of a single sequence."""
    if isinstance(accumulator, OwnAccumulator):
        return float(accumulator.along(block, since=block.steps - 1)[-1, 0])
    return float(accumulator.along(block)[-1, 0])


def _with_ties_broken(scores: Array, order: Array) -> Array:
    """Each score to single precision, with the bits that this frees given to `order`."""
    rounded = scores.clip(-1e38, 1e38).astype(np.float32)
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
