"""One rule, calibrated and tested on one split after another."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

import numpy as np

from confgen.core.calibration import Calibration, Split
from confgen.core.curves import ONE, Curves, Outcomes
from confgen.core.data import Array, Samples, Strata, random_part
from confgen.core.fitting.setting_aside import needs_fitting, stand_in
from confgen.core.guarantees import Guarantee, for_weights
from confgen.core.rules import Rule, spent_in_rounds
from confgen.core.unreachable import blaming_cuts
from confgen.errors import Error, Unreachable, typed
from confgen.tracking import tracked

MEASURES = ("admissibility", "calls", "size", "abstention", "cost", "accuracy")
LARGE = 20_000
"""With more examples, one split or one fit differs little from the next."""
_FITS = 4


class Tested(NamedTuple):
    """What the test examples get, by [γ, example]. A measure that is not known has no columns."""

    outcomes: Outcomes
    cost: Array
    accuracy: Array


@dataclass(frozen=True)
class Plan:
    """How the examples are split and counted, the same for every rule."""

    strata: Strata
    together: Array
    """Numbers from 0 up. Examples with the same one fall on the same side of a split."""
    splits: int
    seed: int
    test_share: float
    report_by: Strata | None = None
    times: Array | None = None
    """Each example's place in time, if that is known."""
    in_order: bool = False
    """Whether to test on the latest examples, in place of random ones."""

    def split(self, number: int) -> tuple[Array, np.random.Generator]:
        """A mask of the test examples, and the generator for that split's other choices."""
        rng = np.random.default_rng([self.seed, number + 1])
        if self.in_order and self.times is not None:
            ends = np.zeros(self.unit_count)
            np.maximum.at(ends, self.together, self.times)
            return np.argsort(np.argsort(-ends))[self.together] < self.tested_count, rng
        return rng.permutation(self.unit_count)[self.together] < self.tested_count, rng

    @property
    def is_large(self) -> bool:
        return self.unit_count > LARGE

    @property
    def tested_count(self) -> int:
        if self.unit_count < 2:
            raise Error("It takes at least two separate examples to make a split.")
        return min(max(int(self.unit_count * self.test_share + 1e-9), 1), self.unit_count - 1)

    @cached_property
    def unit_count(self) -> int:
        return int(self.together.max()) + 1

    @cached_property
    def reported(self) -> dict[str | None, Array]:
        """A mask for each set of examples whose results are given: all, then each group's."""
        everyone = np.arange(self.strata.count)
        groups = {None: everyone, **(self.report_by.groups if self.report_by else {})}
        return {name: np.isin(everyone, members) for name, members in groups.items()}

    @cached_property
    def shares(self) -> Array:
        shares = self.strata.shares(np.arange(self.strata.count))
        return np.ones(self.strata.count) if shares is None else shares


@dataclass(frozen=True)
class Trial:
    calibration: Calibration
    plan: Plan
    at_once: bool = False
    """Whether it knows its number of items beforehand, and so draws them in one request."""
    _done: dict[Guarantee, tuple[Array, Array]] = field(default_factory=dict, init=False)

    @property
    def samples(self) -> Samples:
        return self.calibration.samples

    @property
    def rule(self) -> Rule:
        return self.calibration.rule

    @cached_property
    def in_order(self) -> Trial:
        return replace(self, plan=replace(self.plan, splits=1, in_order=True))

    def with_rule(self, rule: Rule) -> Trial:
        if rule == self.rule:
            return self
        return replace(self, calibration=self.calibration.reusable(rule))

    def run(self, guarantees: Sequence[Guarantee]) -> tuple[Array, Array]:
        """Whether a policy was made, by [split, γ], and the results on the test examples.

        Those are by [split, γ, reported set, measure]. No guarantee is run twice.
        """
        if new := [one for one in guarantees if one not in self._done]:
            made, results = self.run_on_share(new, 1.0)
            self._done.update({one: (made[:, k], results[:, k]) for k, one in enumerate(new)})
        made, results = map(np.stack, zip(*map(self._done.__getitem__, guarantees), strict=True))
        return made.T, results.swapaxes(0, 1)

    def run_on_share(self, guarantees: Sequence[Guarantee], kept: float) -> tuple[Array, Array]:
        """`run`, with only the share `kept` of the calibration examples."""
        plan = self.plan
        made = np.zeros((plan.splits, len(guarantees)), bool)
        results = np.empty((*made.shape, len(plan.reported), len(MEASURES)))
        splits = self.splits(kept)
        for number in tracked(range(plan.splits), f"splits for {self.rule}"):
            test, made[number], found = self.tested(*next(splits), guarantees)
            results[number] = self._means(found, test, guarantees[0].answers_only)
        results[~made] = np.nan
        return made, results

    def splits(self, kept: float = 1.0) -> Iterator[tuple[Array, Split]]:
        """For one split after another: a mask of its test examples, and those to calibrate on.

        With many examples, several splits share one fit, and deal the other examples anew.
        """
        plan = self.plan
        shares_fits = needs_fitting(self.rule) and plan.is_large and not plan.in_order
        each = math.ceil(plan.splits / _FITS) if shares_fits else 1
        for number in range(0, plan.splits, each):
            tested, rng = plan.split(number)
            calibrating = ~tested
            if kept < 1:
                count = max(1, round((plan.unit_count - plan.tested_count) * kept))
                calibrating[~tested] = random_part(plan.together[~tested], count, rng)
            split = Split(calibrating, rng, kept)
            if not shares_fits:
                yield tested, split
                continue
            fit, roles = self.calibration.fitted(split), np.zeros(plan.unit_count, int)
            roles[plan.together] = calibrating + 2 * tested
            free = np.bincount(plan.together, fit.aside) == 0
            for _ in range(each):
                yield roles[plan.together] == 2, Split(roles[plan.together] == 1, rng, kept, fit)
                roles[free] = rng.permutation(roles[free])

    def tested(
        self, tested: Array, split: Split, guarantees: Sequence[Guarantee]
    ) -> tuple[Array, Array, Tested]:
        """A split's test examples and, by γ, whether a policy was made and what they get."""
        test, strata = np.flatnonzero(tested), self.plan.strata
        solved = self.calibration.solved(guarantees, split)
        one_for_all = len(strata.groups) == 1 and strata.weights is None
        thresholds = np.empty((len(guarantees), 1 if one_for_all else strata.count))
        made, own_curves = np.ones(len(guarantees), bool), []
        for row, (curves, solutions) in enumerate(solved):
            own_curves.append(labelled(curves))
            for members, solution in zip(strata.groups.values(), solutions, strict=True):
                threshold = solution.threshold if solution else None
                made[row] &= threshold is not None
                own = for_weights(threshold, strata.weights, members)
                thresholds[row, 0 if one_for_all else members] = own
        thresholds = thresholds if one_for_all else thresholds[:, test]
        if all(curves is own_curves[0] for curves in own_curves):
            return test, made, self._looked_up(own_curves[0], test, thresholds)
        outcomes, *others = zip(
            *map(self._looked_up, own_curves, repeat(test), thresholds[:, None]), strict=True
        )
        joined = Outcomes(*map(np.concatenate, zip(*outcomes, strict=True)))
        return test, made, Tested(joined, *map(np.concatenate, others))

    def swept(self, guarantees: Sequence[Guarantee]) -> list[Guarantee]:
        """Those guarantees and, if they are too few to plot, others across the reachable range."""
        more = self.reachable(guarantees[0]) if len(guarantees) < 5 else []
        others = (replace(guarantees[0], gamma=typed(one, "gamma")) for one in more)
        return sorted({*guarantees, *others}, key=lambda guarantee: guarantee.gamma)

    def reachable(self, guarantee: Guarantee) -> list[float]:
        """Round targets from what the least cautious λ gives to a little under the ceiling."""
        rule, count = stand_in(self.rule), len(self.samples)
        curves = labelled(self.calibration.curves(rule))
        sums = curves.sums(np.arange(count), guarantee.terms)
        floor, shown = float(rule.floor), sums.answered.value(sums.admissibility.at)
        whole = np.maximum(shown, 1) if guarantee.answers_only else ONE * sums.n
        means = floor + sums.admissibility.total / whole
        means = means[shown >= min(shown.max(), 0.05 * ONE * sums.n)]
        n = max(1, count * (1 - self.plan.test_share))
        high = floor + (means.max() - floor) * n / (n + 1)
        low = means.min() if means.min() > floor else floor + (high - floor) / 2
        low = min(low, high - 0.05 * (high - floor))
        if high <= floor:
            with blaming_cuts(rule, int(self.calibration.cut.sum()), self.samples.budget):
                raise Unreachable(
                    "no example succeeds at any threshold, so no target is within reach."
                )
        scale = 10.0 ** math.floor(math.log10((high - low) / 12))
        step = next(size * scale for size in (1, 2, 5, 10) if (high - low) / (size * scale) <= 14)
        first, last = math.floor(low / step) + 1, math.ceil(high / step) - 1
        return [round(k * step, 10) for k in range(first, last + 1)]

    def _looked_up(self, curves: Curves, test: Array, thresholds: Array) -> Tested:
        outcomes, unknown = curves.outcomes.at(test, thresholds), np.zeros((len(thresholds), 0))
        picks = curves.rule.selector, test, outcomes.used, thresholds, curves.draws
        cost = spent_in_rounds(curves.samples, *picks, at_once=self.at_once)
        accuracy = (
            curves.accuracies.at(test, thresholds).admissibility if curves.accuracies else unknown
        )
        return Tested(outcomes, unknown if cost is None else cost, accuracy)

    def _means(self, tested: Tested, test: Array, answers_only: bool) -> Array:
        plan, outcomes = self.plan, tested.outcomes
        weights = np.stack([mask[test] * plan.shares[test] for mask in plan.reported.values()], 1)
        shown = outcomes.may_answer if answers_only else outcomes.size > 0
        with np.errstate(invalid="ignore"):
            whole = weights.sum(axis=0)
            answering = shown @ weights
            values = outcomes.admissibility * shown if answers_only else outcomes.admissibility
            admissibility = values @ weights / (answering if answers_only else whole)
            others = outcomes.used, outcomes.size, tested.cost, tested.accuracy
            calls, size, cost, accuracy = (
                one @ weights / whole if one.size else answering * np.nan for one in others
            )
            abstention = np.clip(1 - answering / whole, 0, 1)
        return np.stack([admissibility, calls, size, abstention, cost, accuracy], axis=-1)


def labelled(curves: Curves) -> Curves:
    if (unknown := curves.outcomes.first_unknown) is not None:
        raise Error(
            "Evaluation tries many thresholds, so it needs the labels that any of them could "
            f"depend on. Some are missing, first in {curves.samples.name(unknown)}."
        )
    return curves
