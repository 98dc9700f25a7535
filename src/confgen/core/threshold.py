"""From curves, a set of examples and a guarantee to a threshold."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from confgen.core.curves import Curves, Sums
from confgen.core.data import Array
from confgen.core.guarantees import ByWeight, Guarantee, Threshold


@dataclass(frozen=True)
class Cutoff:
    """A threshold, with what is known of it. A policy has one, or one for each group."""

    threshold: Threshold
    n: int
    level: float | None
    """The admissibility that holds with 95% confidence, where that is proved."""
    ceiling: float
    ceiling_interval: tuple[float, float] | None
    abstention_rate: float
    """The share of calibration examples that got nothing back."""
    binary: bool
    """Whether every admissibility in calibration was 0 or 1."""
    group: str | None = None


@dataclass(frozen=True)
class Solution:
    """One guarantee on one set of summed curves."""

    guarantee: Guarantee
    sums: Sums
    members: Array
    """The examples that were summed; none if they are too many to hold."""

    @cached_property
    def crossing(self) -> Threshold | None:
        """Where γ is reached, whether or not that is of any use."""
        return self.guarantee.threshold(self.sums)

    @property
    def answers(self) -> bool:
        at = self.crossing.thresholds[0] if isinstance(self.crossing, ByWeight) else self.crossing
        return at is not None and bool(self.sums.answered.value(at))

    @property
    def threshold(self) -> Threshold | None:
        """The threshold of a policy, or None if there is none that ever answers."""
        at = self.crossing
        usable = at is not None and self.answers and not self.guarantee.objection(self.sums, at)
        return at if usable else None

    @property
    def is_settled(self) -> bool:
        """Whether the result is the same however the unknown admissibilities turn out."""
        if (best := self.sums.best) is None:
            return True
        # Nothing limits how high an unknown value of a user's unbounded requirement could be.
        return (best.bounded or best.unbounded) and self.guarantee.threshold(best) == self.crossing

    @property
    def is_out_of_reach(self) -> bool:
        return self.is_settled and self.threshold is None

    def at(self, gamma: Fraction) -> Solution:
        return Solution(replace(self.guarantee, gamma=gamma), self.sums, self.members)

    def cutoff(self, threshold: Threshold, abstention: float, group: str | None = None) -> Cutoff:
        guarantee, sums = self.guarantee, self.sums
        level, ceiling = guarantee.level(sums), (sums.ceiling, guarantee.ceiling_interval(sums))
        return Cutoff(threshold, sums.n, level, *ceiling, abstention, sums.zero_or_one, group)


def solve(
    curves: Curves, members: Array, guarantee: Guarantee, rng: np.random.Generator
) -> Solution | None:
    """The guarantee on the examples at `members`; None if it leaves none of them to test."""
    if len(members):
        guarantee, members = guarantee.prepared(curves, members, rng)
    if not len(members):
        return None
    return Solution(guarantee, curves.sums(members, guarantee.terms), members)
