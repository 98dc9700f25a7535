"""Learn-then-Test (Angelopoulos et al. 2021) for "when it answers, it is admissible".

The thresholds come from the scores of examples that are set aside, so they are fixed before any
tested example is seen. They are tested from the most cautious down, by the fallback procedure:
a few starting points share the risk, and a test that passes hands its risk to the next threshold.
A single fixed sequence would end at its first test, where too few examples answer to tell.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Self

import numpy as np

from confgen.core.curves import ADMISSIBILITY, ONE, Curves, StepFunctions, Sum, Sums
from confgen.core.data import Array, Strata, random_part
from confgen.core.guarantees.bounds import LEVEL_CONFIDENCE, check_share, lower_bound, p_value
from confgen.core.guarantees.confidence import Confidence
from confgen.core.guarantees.guarantee import Threshold
from confgen.core.rules import Rule, percent
from confgen.errors import Error

STARTS = 5


@dataclass(frozen=True)
class AmongAnswered(Confidence):
    max_abstain: float | None = None
    candidates: Sum | None = field(default=None, compare=False, repr=False)
    """The thresholds to test, and how many of the examples set aside get an answer at each."""

    name, answers_only = "among_answered", True

    def checked(self, rule: Rule, strata: Strata) -> Self:
        checked, selector = super().checked(rule, strata), rule.selector
        self.refuse("clusters", strata.clusters is not None)
        if self.max_abstain is not None:
            check_share(self.max_abstain, "max_abstain")
            # The cap's proof needs abstentions that only grow with λ.
            if selector.may_be_empty and not selector.shrinks:
                raise Error(
                    "No proof covers max_abstain with pruning, `post` or your own selector."
                )
        if not (selector.abstains or (selector.may_be_empty and not selector.grows)):
            raise Error(
                "among_answered needs a selector that can decline to answer: one with "
                "exhausted='abstain', or filter."
            )
        return checked

    def prepared(
        self, curves: Curves, members: Array, rng: np.random.Generator
    ) -> tuple[Self, Array]:
        """A tenth of the examples, and at most 200, supply the thresholds."""
        count = min(200, max(1, len(members) // 10))
        aside = random_part(curves.samples.ranks[members], count, rng)
        breakpoints = np.unique(curves.breakpoints(members[aside]))
        shown = curves.sums(members[aside], self.terms).answered
        at = np.union1d(np.quantile(breakpoints, np.linspace(0, 1, 100), method="lower"), shown.at)
        return replace(self, candidates=Sum(at + 0.0, shown.value(at))), members[~aside]

    @staticmethod
    def terms(curves: StepFunctions, values: Array, floor: Fraction) -> Mapping[str, Array]:
        tested = curves.may_answer
        return {ADMISSIBILITY: np.where(tested, values - float(floor), 0), "tested": tested}

    def threshold(self, sums: Sums) -> float | None:
        assert self.candidates is not None
        if not sums.bounded:
            raise Error("among_answered needs admissibilities of at most 1.")
        at, mean = self.candidates.at, self.mean(sums)
        total = (sums.admissibility.value(at) + sums.slack) / ONE / float(1 - sums.floor)
        p = p_value(total, sums.terms["tested"].value(at) // ONE, mean, binary=sums.binary)
        risks = self.risk * _starting_shares(self.candidates, sums.n, mean, self.risk)
        certified, carried = None, 0.0
        for threshold, value, own in np.column_stack([at, p, risks])[::-1].tolist():
            carried += own
            if carried and value <= carried:
                certified = threshold
            else:
                carried = 0.0
        return certified

    def objection(self, sums: Sums, threshold: Threshold) -> tuple[str, str] | None:
        if self.max_abstain is None:
            return None
        assert isinstance(threshold, float)
        shown = int(sums.answered.value(threshold)) / ONE
        most = 1 - lower_bound(shown, sums.n, 1 - self.risk, binary=True)
        if most <= self.max_abstain:
            return None
        return (
            f"while abstaining at most {self.max_abstain:.0%} of the time: the policy would "
            f"abstain on {sums.abstention(threshold):.1%} of these examples, and on up to "
            f"{most:.1%} of new ones",
            "raise max_abstain; use a better score",
        )

    def level(self, sums: Sums) -> float | None:
        return float(self.gamma) if self.risk <= 1 - LEVEL_CONFIDENCE else None

    @property
    def cap(self) -> str:
        if self.max_abstain is None:
            return ""
        most = percent(self.max_abstain)
        return f" (with {percent(self.confidence)} confidence, at most {most} of new ones)"


def _starting_shares(aside: Sum, n: int, mean: float, risk: float) -> Array:
    """Each threshold's part of the risk. Starts run from the lowest answer rate that can pass."""
    fewest = math.log(risk / STARTS) / math.log(mean)
    shares = np.zeros(len(aside.at))
    for rate in np.geomspace(min(max(fewest / n, 0.02), 1), 1, STARTS):
        shares[np.flatnonzero(aside.total >= rate * aside.total.max())[-1]] += 1 / STARTS
    return shares
