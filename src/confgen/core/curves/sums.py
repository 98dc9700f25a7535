"""The sum of the examples' curves, exactly.

Each example's admissibility is rounded once, to a multiple of 2⁻³², and all sums are of integers.
So nothing drifts, and nothing depends on the order of the examples.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from confgen.core.curves.step_functions import StepFunctions
from confgen.core.data import Array
from confgen.core.rules import Rule
from confgen.errors import Error

ONE = 1 << 32
ADMISSIBILITY = "admissibility"
_CHUNK = 1 << 18

Terms = Callable[[StepFunctions, Array, Fraction], Mapping[str, Array]]
"""From curves, their values and the floor, to what else a guarantee needs summed, by name."""


@dataclass(frozen=True)
class Sum:
    """A step function that is `total[k]` / ONE from `at[k]` until `at[k + 1]`; `at[0]` is −∞."""

    at: Array
    total: Array

    def value(self, at: float | Array) -> Array:
        return np.asarray(self.total[np.searchsorted(self.at, at, side="right") - 1])


@dataclass(frozen=True)
class Sums:
    """All that a guarantee needs of a set of examples, with missing labels at their worst."""

    terms: Mapping[str, Sum]
    answered: Sum
    """How many examples get something back."""
    n: int
    """The exchangeable units: examples, or clusters."""
    examples: int
    floor: Fraction
    monotone: str
    unbounded: bool
    """Whether the requirement allows values above 1."""
    top: float
    """No value is higher."""
    whole: bool
    """Every value is a whole number, so none was rounded."""
    zero_or_one: bool
    """Every example's own admissibility is 0 or 1, before any share is applied."""
    rising: bool
    """No example's curve falls."""
    best: Sums | None = None
    """The same with missing labels at their best, if that makes a difference."""

    @property
    def admissibility(self) -> Sum:
        """Σ (A_i(λ) − floor)."""
        return self.terms[ADMISSIBILITY]

    def first_reaching(self, total: Fraction) -> float | None:
        """The smallest λ with Σ A_i(λ) ≥ `total`, if there is one."""
        if (bar := self.bar(total)) > int(self._reach[-1]):
            return None
        return float(self.admissibility.at[self._reach.searchsorted(bar)])

    def bar(self, total: Fraction) -> int:
        """A total on the scale of `admissibility`, less what rounding can have taken from a sum."""
        return math.ceil((total - self.n * self.floor) * ONE) - self.slack

    @cached_property
    def _reach(self) -> Array:
        """A rising curve whose first crossing of a bar is the threshold under `monotone`."""
        total = self.admissibility.total
        if self.rising or self.monotone == "enforce":
            return total
        if self.monotone == "assume":
            return np.maximum.accumulate(total)
        return np.minimum.accumulate(total[::-1])[::-1].copy()

    @property
    def slack(self) -> int:
        return 0 if self.whole else self.examples

    @property
    def bounded(self) -> bool:
        return self.top <= 1 and not self.unbounded

    @property
    def binary(self) -> bool:
        """Whether each unit adds 0 or 1, so that the binomial bounds are exact."""
        return self.zero_or_one and self.whole and self.bounded and self.floor == 0

    def abstention(self, at: float) -> float:
        silent = self.n * ONE - int(self.answered.value(at))
        return silent / ONE / self.n if silent > self.examples else 0.0  # Else it is rounding.

    @property
    def ceiling(self) -> float:
        """The mean admissibility at the most cautious λ at which some example gets an answer.

        Beyond that λ no policy is made, so the admissibility there, 1, is not within reach.
        """
        return float(self.floor) + self.ceiling_total / self.n

    @property
    def ceiling_total(self) -> float:
        shown, at = self.answered, np.inf
        if not shown.total[-1] and shown.total.any():
            at = np.nextafter(shown.at[np.flatnonzero(shown.total)[-1] + 1], -np.inf)
        return int(self.admissibility.value(at)) / ONE


class Steps:
    """The steps of many step functions, which are summed in one sort.

    `shares` says what each example counts for. Steps that are `reusable` remember their examples
    instead, and so serve any shares. The others are used up by their one sum.
    """

    def __init__(self, shares: Array | None = None, reusable: bool = False) -> None:
        self.shares, self.reusable, self.whole = shares, reusable, True
        self.initial = 0
        self.parts: list[tuple[Array, ...]] = []

    def add(self, start: Array, values: Array, examples: Array) -> None:
        """Add the functions that take `values` from `start` on; one column stands for all."""
        width = len(examples)
        changes = values[1:] != values[:-1]
        moves = np.flatnonzero(np.broadcast_to(changes, start[1:].shape) if changes.any() else [])
        rows = moves if values.shape[1] == width else moves // width
        at, before, after = start[1:].take(moves), values.take(rows), values[1:].take(rows)
        first = np.broadcast_to(values[0], width)
        if self.reusable:
            self.parts += [(at, examples[moves % width], before, after)]
            self.parts += [(start[0], examples, np.zeros(width), first)]
            return
        share = None if self.shares is None else self.shares[examples]
        self.initial += int(self._rise(np.zeros(width), first, share).sum())
        own = share if share is None else share[moves % width]
        self.parts.append((at, self._rise(before, after, own)))

    def sum(self, shares: Array | None = None) -> Sum:
        if shares is None:
            self.parts.append((np.array([-np.inf]), np.array([self.initial])))
            at, rise = _sorted(self.parts)
        else:
            at, example, before, after = self._sorted
            inside, self.whole = np.flatnonzero((shares > 0)[example]), True
            rise = np.append(0, self._rise(before[inside], after[inside], shares[example[inside]]))
            at = np.append(-np.inf, at[inside])
        np.cumsum(rise, out=rise)
        # Steps at one λ take effect together, so a sum counts only after the last of them.
        last = np.append(at[:-1] != at[1:], True)
        at = at[last]
        at += 0.0  # −0.0 becomes 0.0.
        return Sum(at, rise[last])

    @cached_property
    def _sorted(self) -> list[Array]:
        return _sorted(self.parts)

    def _rise(self, before: Array, after: Array, share: Array | None) -> Array:
        scale = float(ONE) if share is None else share * ONE
        rise = (np.rint(after * scale) - np.rint(before * scale)).astype(np.int64)
        self.whole = self.whole and not (rise & (ONE - 1)).any()
        return np.asarray(rise)


def _sorted(parts: list[tuple[Array, ...]]) -> list[Array]:
    """The parts' columns in order of the first. Steps can outweigh the input, so they are freed."""
    pieces = list(zip(*parts, strict=True))
    parts.clear()
    at, *others, last = [np.concatenate(pieces.pop(0)) for _ in range(len(pieces))]
    order = np.argsort(at)
    at.sort()
    others = [column[order] for column in others]
    if last.dtype != order.dtype:
        return [at, *others, last[order]]
    for start in range(0, len(order), _CHUNK):
        order[start : start + _CHUNK] = last[order[start : start + _CHUNK]]
    return [at, *others, order]


class Summands:
    """The steps of every term, with missing labels at their worst and at their best."""

    def __init__(
        self, blocks: Iterable[StepFunctions], rule: Rule, terms: Terms, steps: Callable[[], Steps]
    ) -> None:
        self.rule, self.answered = rule, steps()
        self.sides, self.rising = [defaultdict[str, Steps](steps)], [True, True]
        self.top, self.zero_or_one = 1.0, True
        for curves in blocks:
            if len(self.sides) == 1 and curves.high is not curves.low:
                self.sides.append(deepcopy(self.sides[0], {id(steps): steps}))
                self.rising[1] = self.rising[0]
            for side, values in enumerate((curves.low, curves.high)[: len(self.sides)]):
                self.top = max(self.top, float(values.max()))
                check_room(self.top - float(rule.floor), len(curves.block.samples))
                least, rising = curves.enforced(values)
                self.rising[side] &= rising
                counted = least if rising or rule.monotone == "enforce" else values
                own = {ADMISSIBILITY: counted - float(rule.floor) if rule.floor else counted}
                for name, term in {**own, **terms(curves, values, rule.floor)}.items():
                    self.sides[side][name].add(curves.start, term, curves.block.examples)
            self.answered.add(curves.start, curves.size > 0, curves.block.examples)
            self.zero_or_one = self.zero_or_one and is_zero_or_one(curves.low)

    def sums(self, n: int, examples: int, shares: Array | None = None) -> Sums:
        worst, *best = ({k: v.sum(shares) for k, v in side.items()} for side in self.sides)
        rule = self.rule
        sums = Sums(
            worst,
            self.answered.sum(shares),
            n,
            examples,
            rule.floor,
            rule.monotone,
            rule.requirement.top == np.inf,
            self.top,
            self.sides[0][ADMISSIBILITY].whole,
            self.zero_or_one,
            self.rising[0],
        )
        if not best:
            return sums
        return replace(sums, best=replace(sums, terms=best[0], rising=self.rising[1]))


def is_zero_or_one(values: Array) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def check_room(height: float, examples: int) -> None:
    if height * examples >= 2**31:
        raise Error(
            f"Admissibilities of up to {height:g} above the floor, over {examples:,} examples, "
            "are too large to add exactly. Scale them so that the product stays below 2³¹."
        )
