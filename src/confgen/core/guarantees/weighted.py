"""γ under a known covariate shift: Σ w_i·A_i(λ) ≥ γ·(Σ w_i + w) for a new example of weight w."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from confgen.core.curves import ONE, Curves, Sums
from confgen.core.data import Array, Strata
from confgen.core.guarantees.average import Average
from confgen.core.guarantees.guarantee import ByWeight
from confgen.core.rules import Rule
from confgen.errors import Error


@dataclass(frozen=True)
class Weighted(Average):
    weights: Array = field(default_factory=lambda: np.ones(1), compare=False, repr=False)

    name, takes_weights = "weights", True
    scope = "if that traffic differs from the calibration examples just as the weights say"

    def checked(self, rule: Rule, strata: Strata) -> Self:
        if strata.weights is None:
            raise Error("A promise with weights needs their column: weight= (--weight).")
        self.refuse("clusters", strata.clusters is not None)
        self.refuse_irregular(rule)
        return super().checked(rule, strata)

    def prepared(
        self, curves: Curves, members: Array, rng: np.random.Generator
    ) -> tuple[Self, Array]:
        assert curves.strata.weights is not None
        return replace(self, weights=curves.strata.weights[members]), members

    def threshold(self, sums: Sums) -> ByWeight | None:
        if not sums.bounded:
            raise Error("A promise with weights needs a requirement whose values are at most 1.")
        # The sums are of weights over their mean, which add up to n.
        curve = sums.admissibility
        mass = (curve.total + sums.examples) / ONE / float(self.gamma - sums.floor)
        rises = np.append(True, np.diff(curve.total) > 0) & (mass >= sums.n)
        limits = (mass[rises] - sums.n) * self.weights.mean()
        return ByWeight(limits, curve.at[rises]) if rises.any() else None

    def level(self, sums: Sums) -> None:
        return None

    def effective_n(self, sums: Sums) -> int:
        """Kish's: good enough for the ceiling, but no proof of a level."""
        return max(1, int(self.weights.sum() ** 2 / (self.weights**2).sum()))
