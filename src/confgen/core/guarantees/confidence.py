"""γ for this very policy, with a stated probability: the smallest λ whose lower bound reaches γ.

The bound is binomial for 0/1 admissibility, and Hoeffding–Bentkus for clusters. Other fractions get
a betting test (Waudby-Smith and Ramdas 2024). A bettor stakes b on each example's x − mean. If the
true mean is no higher, the wealth Π (1 + b·(x − mean)) has an expectation of at most 1, and so has
an average over several b. By Markov's inequality it reaches 1 / risk with a probability of at most
risk. The stakes are fixed in advance, not learned along the rows, so their order does not matter.

The log of each factor is concave and rising in x. Its linear interpolation on a grid lies below it,
still rises, and is a sum over layers: the tenths of x's range, which add up like any curve.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import lru_cache
from typing import Self

import numpy as np
from scipy.special import logsumexp

from confgen.core.curves import StepFunctions
from confgen.core.curves.sums import ONE, Sums, is_zero_or_one
from confgen.core.data import Array, Strata
from confgen.core.guarantees.bounds import LEVEL_CONFIDENCE, check_share, first_true, p_value
from confgen.core.guarantees.claim import Claim, explain_confidence
from confgen.core.guarantees.guarantee import Guarantee
from confgen.core.rules import Rule, percent
from confgen.errors import Error

_LAYERS = 10
_VARIANCES = np.array([0.7, 0.3, 0.1])
"""The variances that the stakes suit best, as shares of the most that is possible."""
_MOST_AT_STAKE = 0.9


@dataclass(frozen=True)
class Confidence(Guarantee):
    confidence: float = LEVEL_CONFIDENCE
    groups: int = field(default=1, compare=False, repr=False, kw_only=True)
    clustered: bool = field(default=False, compare=False, repr=False, kw_only=True)

    name, has_margin = "confidence", True

    def __post_init__(self) -> None:
        check_share(self.confidence, "confidence")

    def checked(self, rule: Rule, strata: Strata) -> Self:
        super().checked(rule, strata).refuse_irregular(rule)
        return replace(self, groups=len(strata.groups), clustered=strata.clusters is not None)

    @property
    def risk(self) -> float:
        """Shared out, so that the promise holds in all groups at once."""
        return (1 - self.confidence) / self.groups

    def mean(self, sums: Sums) -> float:
        """γ on a scale from the floor to 1."""
        return float((self.gamma - sums.floor) / (1 - sums.floor))

    def needed(self, sums: Sums) -> Fraction:
        if not sums.bounded:
            raise Error(
                f"A promise with {self.name} needs a requirement whose values are at most 1."
            )
        total = _convincing_total(sums.n, self.mean(sums), self.risk, sums.binary)
        return sums.n * sums.floor + total * (1 - sums.floor)

    @staticmethod
    def terms(curves: StepFunctions, values: Array, floor: Fraction) -> Mapping[str, Array]:
        if not floor and is_zero_or_one(values):
            return {}  # Each layer of such a value is the value itself.
        above = curves.enforced(values)[0] - float(floor)
        scaled = above * (_LAYERS / float(1 - floor))
        return {"layered": above} | {
            f"layer {k}": np.clip(scaled - k, 0, 1) for k in range(_LAYERS)
        }

    def threshold(self, sums: Sums) -> float | None:
        if not self._bets(sums):
            return sums.first_reaching(self.needed(sums))
        at, mean = sums.admissibility.at, self.mean(sums)
        logs = np.log1p(self._stakes(sums)[:, None] * (np.linspace(0, 1, _LAYERS + 1) - mean))

        def convinces(k: int) -> bool:
            total = {name: term.value(at[k]) for name, term in sums.terms.items()}
            plain = sums.admissibility.total[k] - total.get("layered", 0)
            layers = np.array([plain + total.get(f"layer {j}", 0) for j in range(_LAYERS)]) / ONE
            wealth = logsumexp(sums.n * logs[:, 0] + np.diff(logs) @ layers) - np.log(len(logs))
            return bool(wealth >= -np.log(self.risk))

        place = first_true(convinces, 0, len(at) - 1)
        return float(at[place]) if place < len(at) else None

    def level(self, sums: Sums) -> float | None:
        if not self._bets(sums):
            return super().level(sums)
        # Any examples that win the bet at its own risk also show this mean at 5%.
        stake, mean = self._stakes(sums).min(), self.mean(sums)
        growth = max(self.risk / (1 - LEVEL_CONFIDENCE), 1) ** (1 / sums.n) - 1
        share = max(float(mean - growth * (1 + stake * (1 - mean)) / stake), 0)
        return float(sums.floor) + float(1 - sums.floor) * share

    def sentences(self, claim: Claim) -> list[str]:
        return [
            f"With {percent(self.confidence)} confidence, {claim.at(float(self.gamma))}.",
            explain_confidence(self.confidence),
        ]

    def _bets(self, sums: Sums) -> bool:
        return sums.bounded and not self.clustered and bool(sums.floor or not sums.zero_or_one)

    def _stakes(self, sums: Sums) -> Array:
        mean = self.mean(sums)
        best = np.sqrt(-2 * np.log(self.risk) / (sums.n * mean * (1 - mean) * _VARIANCES))
        return np.asarray(np.minimum(best, _MOST_AT_STAKE / mean))


@lru_cache(maxsize=4096)
def _convincing_total(n: int, mean: float, risk: float, binary: bool) -> Fraction:
    """The least total whose lower bound is at least `mean`; above n if there is none."""
    unit = 1 if binary else ONE

    def convinces(total: int) -> bool:
        return bool(p_value(total / unit, n, mean, binary=binary) <= risk)

    total = first_true(convinces, 0, n * unit)
    return Fraction(total, unit) if total <= n * unit else Fraction(n + 1)
