"""What the user asks for, and the smallest λ that gives it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np

from confgen.core import answered, betting
from confgen.core.bounds import (
    LEVEL_CONFIDENCE,
    check_share,
    first_true,
    interval,
    lower_bound,
    p_value,
    typed,
)
from confgen.core.curves import ONE, Curve, Sums
from confgen.core.traces import Rule
from confgen.errors import Error


@dataclass(frozen=True)
class Target:
    """The promise to be kept."""

    gamma: Fraction
    confidence: float | None = None
    among_answered: bool = False
    max_abstain: float | None = None

    @classmethod
    def of(
        cls, gamma: float, confidence: float | None, among_answered: bool, max_abstain: float | None
    ) -> Target:
        if among_answered and confidence is None:
            confidence = LEVEL_CONFIDENCE
        if confidence is not None:
            check_share(confidence, "confidence")
        if max_abstain is not None:
            check_share(max_abstain, "max_abstain")
            if not among_answered:
                raise Error("max_abstain (--max-abstain) needs among_answered (--among-answered).")
        return cls(typed(gamma, "gamma"), confidence, among_answered, max_abstain)

    @property
    def bets(self) -> bool:
        """Whether fractional admissibility is bounded by `betting`, which takes layered sums."""
        return self.confidence is not None and not self.among_answered

    def check(self, rule: Rule, *, clusters: bool, weights: bool) -> None:
        """Refuse a γ that makes no sense, and options that have no proof together."""
        kind = rule.requirement.kind
        if self.confidence is not None or kind in ("any", "all", "at-least", "recall", "precision"):
            check_share(self.gamma, "gamma")
        if self.gamma <= rule.floor:
            raise Error(f"gamma must be above the floor of {float(rule.floor):g}.")
        asked = {
            "among_answered": self.among_answered,
            "confidence": self.confidence is not None,
            "weights": weights,
            "clusters": clusters,
            "the requirement sum": kind == "sum",
            f"monotone='{rule.monotone}'": rule.monotone != "enforce",
        }
        *_, unbounded, unenforced = asked
        unproved = {
            "among_answered": ("weights", "clusters", unbounded, unenforced),
            "confidence": ("weights", unbounded, unenforced),
            "weights": ("clusters", unbounded, unenforced),
        }
        for option, others in unproved.items():
            for other in others:
                if asked[option] and asked[other]:
                    raise Error(f"No proof covers {option} together with {other}. Leave one out.")
        selector = rule.selector
        # The cap's proof needs abstentions that only grow with λ.
        irregular = not selector.vectorised or getattr(selector.stop_score, "prune", False)
        if self.max_abstain is not None and irregular:
            raise Error(
                "No proof covers max_abstain with pruning, post-processing or your own selector."
            )
        if self.among_answered and not (
            selector.abstains or selector.name in ("filter", "custom") or selector.post
        ):
            raise Error(
                "among_answered needs a selector that can decline to answer: prefix or first with "
                "exhausted='abstain', or filter."
            )


@dataclass(frozen=True)
class Search:
    """One target against one set of summed curves.

    `groups` is the number of thresholds that must hold at once. `aside` is the answer rate of the
    examples that were set aside to fix the thresholds that `among_answered` tests.
    """

    sums: Sums
    rule: Rule
    target: Target
    groups: int = 1
    aside: Curve | None = None

    @property
    def binary(self) -> bool:
        """Whether each unit adds 0 or 1, so that the binomial bounds are exact."""
        shape = self.sums.low.shape
        return shape.binary and shape.whole and self.bounded and self.rule.floor == 0

    @property
    def bounded(self) -> bool:
        return self.sums.high.shape.top <= 1 and self.rule.requirement.kind != "sum"

    @property
    def slack(self) -> int:
        """The most by which rounding can have lowered a sum."""
        return 0 if self.sums.low.shape.whole else self.sums.examples

    @property
    def risk(self) -> float:
        assert self.target.confidence is not None
        return (1 - self.target.confidence) / self.groups

    @property
    def mean(self) -> float:
        """γ on a scale from the floor to 1."""
        return float((self.target.gamma - self.rule.floor) / (1 - self.rule.floor))

    @property
    def bets(self) -> bool:
        return self.target.bets and self.bounded and bool(self.sums.low.layers)

    @property
    def needed(self) -> Fraction:
        """What Σ (A_i − floor) must reach."""
        n, floor = self.sums.n, self.rule.floor
        if self.target.confidence is None:
            return (n + 1) * (self.target.gamma - floor)
        if not self.bounded:
            raise Error("A promise with confidence needs admissibilities of at most 1.")
        return _convincing_total(n, self.mean, self.risk, self.binary) * (1 - floor)

    @property
    def bar(self) -> int:
        """`needed` in fixed point, less what rounding can have taken from a sum."""
        return math.ceil(self.needed * ONE) - self.slack

    def crossing(self, curve: Curve) -> float | None:
        """The threshold on `curve`, or None if no λ reaches the target."""
        if self.target.among_answered:
            return answered.least_certified(self, curve)
        if self.bets:
            place = first_true(
                lambda k: betting.convinces(curve, curve.at[k], self.sums.n, self.mean, self.risk),
                0,
                len(curve.at) - 1,
            )
            return float(curve.at[place]) if place < len(curve.at) else None
        reach = curve.reach(self.rule.monotone)
        bar = self.bar
        if bar > int(reach[-1]):
            return None
        return float(curve.at[reach.searchsorted(bar)])

    def threshold(self) -> float | None:
        """The threshold of a policy, or None if there is none that ever answers."""
        threshold = self.crossing(self.sums.low)
        if threshold is None or not self.sums.answered.value(threshold):
            return None
        cap = self.target.max_abstain
        return threshold if cap is None or self.abstention_bound(threshold) <= cap else None

    def abstention(self, threshold: float) -> float:
        silent = self.sums.n * ONE - int(self.sums.answered.value(threshold))
        return silent / ONE / self.sums.n if silent > self.sums.examples else 0.0  # Else rounding.

    def abstention_bound(self, threshold: float) -> float:
        shown = int(self.sums.answered.value(threshold)) / ONE
        return 1 - lower_bound(shown, self.sums.n, 1 - self.risk, binary=True)

    def weight_limits(self, curve: Curve) -> tuple[np.ndarray, np.ndarray]:
        """Rising thresholds, and the largest new weight (as a share) that each one serves."""
        mass = (curve.total + self.sums.examples) / ONE / float(self.target.gamma - self.rule.floor)
        rises = np.append(True, np.diff(curve.total) > 0) & (mass >= self.sums.n)
        return curve.at[rises], mass[rises] - self.sums.n

    def level(self) -> float | None:
        """The admissibility that holds for this calibration set with 95% confidence."""
        if self.target.among_answered:
            return float(self.target.gamma) if self.risk <= 1 - LEVEL_CONFIDENCE else None
        if not self.bounded or not (
            self.sums.low.shape.monotone or self.rule.monotone == "enforce"
        ):
            return None
        if self.bets:
            share = betting.level(self.sums.n, self.mean, self.risk, 1 - LEVEL_CONFIDENCE)
            return float(self.rule.floor) + float(1 - self.rule.floor) * share
        return self._bound(math.ceil(self.needed) if self.binary else self.needed, self.sums.n)

    def ceiling(self) -> float:
        """The mean admissibility at the most cautious λ at which some example gets an answer.

        Beyond that λ no policy is made, so the admissibility there, 1, is not within reach.
        """
        return float(self.rule.floor) + self._ceiling_total(self.sums.low) / ONE / self.sums.n

    def ceiling_interval(self, effective_n: int | None = None) -> tuple[float, float]:
        """With 95% confidence, whatever the missing labels are."""
        n, floor = effective_n or self.sums.n, float(self.rule.floor)
        height = self.sums.high.shape.top - floor
        least, most = (
            self._ceiling_total(curve) / ONE / height * (n / self.sums.n)
            for curve in (self.sums.low, self.sums.high)
        )
        low, high = interval(least, most, n, binary=self.binary)
        return floor + height * low, floor + height * high

    def _ceiling_total(self, curve: Curve) -> int:
        shown = self.sums.answered
        if shown.total[-1] or not shown.total.any():
            return int(curve.total[-1])
        silent_from = shown.at[np.flatnonzero(shown.total)[-1] + 1]
        return int(curve.total[curve.at.searchsorted(silent_from) - 1])

    def _bound(self, total: Fraction | int, n: int) -> float:
        floor = float(self.rule.floor)
        height = self.sums.low.shape.top - floor
        share = lower_bound(float(total) / height, n, LEVEL_CONFIDENCE, binary=self.binary)
        return floor + height * share


@lru_cache(maxsize=4096)
def _convincing_total(n: int, mean: float, risk: float, binary: bool) -> Fraction:
    """The least total whose lower bound is at least `mean`; above n if there is none."""
    unit = 1 if binary else ONE

    def convinces(total: int) -> bool:
        return bool(p_value(total / unit, n, mean, binary=binary) <= risk)

    total = first_true(convinces, 0, n * unit)
    return Fraction(total, unit) if total <= n * unit else Fraction(n + 1)
