"""What every kind of promise says of itself."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import ClassVar, Self

import numpy as np

from confgen.core.curves import Curves, StepFunctions, Sums
from confgen.core.data import Array, Strata
from confgen.core.guarantees.bounds import LEVEL_CONFIDENCE, check_share, interval, lower_bound
from confgen.core.guarantees.claim import Claim
from confgen.core.rules import Rule
from confgen.errors import Error


@dataclass(frozen=True, eq=False)
class ByWeight:
    """`thresholds[k]` serves weights up to `limits[k]`; both rise. Above them, there is none."""

    limits: Array
    thresholds: Array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByWeight) and self.pairs == other.pairs

    def __hash__(self) -> int:
        return hash(self.limits.tobytes())

    @property
    def pairs(self) -> list[list[float]]:
        return list(np.column_stack([self.limits, self.thresholds]).tolist())


Threshold = float | ByWeight


def for_weights(
    threshold: Threshold | None, weights: Array | None, members: Array | int
) -> Array | float:
    """The threshold of the examples at `members`; NaN where there is none."""
    if not isinstance(threshold, ByWeight):
        return np.nan if threshold is None else threshold
    assert weights is not None
    places = np.searchsorted(threshold.limits, weights[members])
    return np.asarray(np.append(threshold.thresholds, np.nan)[places])


@dataclass(frozen=True)
class Guarantee(ABC):
    """Fields that are not compared belong to one calibration, and are not saved."""

    gamma: Fraction = field(default=Fraction(0), kw_only=True)

    name: ClassVar[str]
    takes_weights: ClassVar[bool] = False
    answers_only: ClassVar[bool] = False
    """Whether the promise leaves out the examples that get nothing back."""
    has_margin: ClassVar[bool] = False
    """Whether γ holds for the policy itself, not only on average."""
    scope: ClassVar[str] = "if new examples are like the calibration examples"
    """To follow "The promise holds only"."""

    @abstractmethod
    def needed(self, sums: Sums) -> Fraction:
        """What Σ A_i(λ) must reach."""

    @abstractmethod
    def threshold(self, sums: Sums) -> Threshold | None:
        """The least cautious threshold that keeps the promise, if there is one."""

    @abstractmethod
    def sentences(self, claim: Claim) -> list[str]:
        """Word what holds, in one sentence that can stand alone, and then any details."""

    def checked(self, rule: Rule, strata: Strata) -> Self:
        """Itself, for these strata. Refuses a γ that makes no sense, and what has no proof."""
        if rule.requirement.top == 1 or self.has_margin:
            check_share(self.gamma, "gamma")
        if self.gamma <= rule.floor:
            raise Error(f"gamma must be above the floor of {float(rule.floor):g}.")
        self.refuse("weights", strata.weights is not None and not self.takes_weights)
        return self

    def refuse(self, other: str, is_asked: bool) -> None:
        if is_asked:
            raise Error(f"No proof covers {self.name} together with {other}. Leave one out.")

    def refuse_irregular(self, rule: Rule) -> None:
        """For a proof that needs bounded curves that rise."""
        self.refuse(f"the requirement {rule.requirement.name}", rule.requirement.top == np.inf)
        self.refuse(f"monotone='{rule.monotone}'", rule.monotone != "enforce")

    def prepared(
        self, curves: Curves, members: Array, rng: np.random.Generator
    ) -> tuple[Self, Array]:
        """Itself with all that it fixes before the test, and the examples left for the test."""
        return self, members

    @staticmethod
    def terms(curves: StepFunctions, values: Array, floor: Fraction) -> Mapping[str, Array]:
        """What it needs summed besides the admissibility, or in its place."""
        return {}

    def objection(self, sums: Sums, threshold: Threshold) -> tuple[str, str] | None:
        """Why a threshold is still refused, to follow "cannot be reached", and the ways out."""
        return None

    @property
    def cap(self) -> str:
        """What it promises of the abstention rate, to follow the rate in calibration."""
        return ""

    def level(self, sums: Sums) -> float | None:
        """The admissibility that holds for this calibration set with 95% confidence."""
        if not sums.bounded or not (sums.rising or sums.monotone == "enforce"):
            return None
        total, floor = self.needed(sums) - sums.n * sums.floor, float(sums.floor)
        reached = float(math.ceil(total) if sums.binary else total) / (1 - floor)
        share = lower_bound(reached, sums.n, LEVEL_CONFIDENCE, binary=sums.binary)
        return floor + (1 - floor) * share

    def ceiling_interval(self, sums: Sums) -> tuple[float, float]:
        """With 95% confidence, whatever the missing labels are."""
        n, floor = self.effective_n(sums), float(sums.floor)
        height, best = sums.top - floor, sums.best or sums
        least, most = (one.ceiling_total / height * (n / sums.n) for one in (sums, best))
        low, high = interval(least, most, n, binary=sums.binary)
        return floor + height * low, floor + height * high

    def effective_n(self, sums: Sums) -> int:
        return sums.n
