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
from typing import Any, Self

import numpy as np

from confgen.core.curves import ADMISSIBILITY, ONE, Curves, StepFunctions, Sum, Sums
from confgen.core.data import Array, Strata, random_part
from confgen.core.guarantees.bounds import (
    LEVEL_CONFIDENCE,
    check_share,
    first_true,
    lower_bound,
    p_value,
)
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
            raise Error("among_answered needs a requirement whose values are at most 1.")
        tests = np.column_stack([self.candidates.at, self._p_values(sums), self._risks(sums)])
        certified, carried = None, 0.0
        for threshold, value, own in tests[::-1].tolist():
            carried += own
            if carried and value <= carried:
                certified = threshold
            else:
                carried = 0.0
        return certified

    def open_test(self, sums: Sums) -> tuple[float, int]:
        """Where missing labels leave the threshold open: the one to test next, and how many of its
        labels that takes at the least.

        It is the first undecided test of the shortest run that could certify the lowest threshold.
        """
        assert self.candidates is not None
        assert sums.best is not None
        at, risks = self.candidates.at, self._risks(sums)
        worst, best = self._p_values(sums), self._p_values(sums.best)
        lowest = int(at.searchsorted(self.threshold(sums.best) or 0.0))
        runs = (np.arange(top, lowest - 1, -1) for top in np.flatnonzero(risks) if top >= lowest)
        run = next(run for run in runs if (best[run] <= risks[run].cumsum()).all())
        carried = risks[run].cumsum()
        place = int((worst[run] > carried).argmax())
        own, risk = at[run[place]], carried[place]
        least, most = (int(one.admissibility.value(own)) // ONE for one in (sums, sums.best))
        passes = first_true(lambda k: self._p_values(sums, own, k * ONE) <= risk, least, most)
        return float(own), max(min(passes - least, most + 1 - passes), 1)

    def _p_values(self, sums: Sums, at: float | None = None, total: int | None = None) -> Any:
        """Of every candidate; or of one, if that were its total."""
        assert self.candidates is not None
        where = self.candidates.at if at is None else at
        totals = sums.admissibility.value(where) if total is None else total
        scaled = (totals + sums.slack) / ONE / float(1 - sums.floor)
        tested = sums.terms["tested"].value(where) // ONE
        return p_value(scaled, tested, self.mean(sums), binary=sums.binary)

    def _risks(self, sums: Sums) -> Array:
        assert self.candidates is not None
        return self.risk * _starting_shares(self.candidates, sums.n, self.mean(sums), self.risk)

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
