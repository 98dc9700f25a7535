"""One rule, calibrated and tested on one split after another."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from confgen.core import answered
from confgen.core.auto import fitting
from confgen.core.curves import ONE
from confgen.core.samples import Array, Samples
from confgen.core.selectors import Stopping
from confgen.core.targets import Search, Target
from confgen.core.traces import Rule, blaming_cuts
from confgen.core.units import Units, random_part, seeded_draws
from confgen.errors import Error, Unreachable
from confgen.evaluation.ledger import Ledger, Outcomes

MEASURES = ("admissibility", "calls", "size", "abstention", "cost")


@dataclass(frozen=True)
class Plan:
    """How the examples are split and counted, the same for every rule."""

    units: Units
    together: Array
    """Examples with the same number fall on the same side of a split."""
    splits: int
    seed: int
    test_share: float
    costs: Array | None = None
    """Each item's cost."""
    report_by: Units | None = None
    times: Array | None = None
    """Each example's place in time, if that is known."""
    in_order: bool = False
    """Whether to test on the latest examples, in place of random ones."""

    def split(self, number: int) -> tuple[Array, np.random.Generator]:
        """A mask of the test examples, and the generator for that split's other choices."""
        rng = np.random.default_rng([self.seed, number + 1])
        if self.in_order and self.times is not None:
            ends = np.zeros(self.unit_count)
            np.maximum.at(ends, self.members, self.times)
            return np.argsort(np.argsort(-ends))[self.members] < self.tested_count, rng
        return rng.permutation(self.unit_count)[self.members] < self.tested_count, rng

    @property
    def tested_count(self) -> int:
        if self.unit_count < 2:
            raise Error("It takes at least two separate examples to make a split.")
        return min(max(int(self.unit_count * self.test_share + 1e-9), 1), self.unit_count - 1)

    @cached_property
    def members(self) -> Array:
        return np.unique(self.together, return_inverse=True)[1]

    @cached_property
    def unit_count(self) -> int:
        return int(self.members.max()) + 1

    @cached_property
    def groups(self) -> list[Array]:
        return [members for _, members in self.units.by_group()]

    @cached_property
    def reported(self) -> dict[str | None, Array]:
        """A mask for each set of examples whose results are given: all, then each group's."""
        masks: dict[str | None, Array] = {None: np.ones(self.units.count, bool)}
        if self.report_by is not None:
            for name, members in self.report_by.by_group():
                masks[name] = np.isin(np.arange(self.units.count), members)
        return masks

    @cached_property
    def shares(self) -> Array:
        shares = self.units.shares()
        return np.ones(self.units.count) if shares is None else shares


@dataclass(frozen=True)
class Trial:
    samples: Samples
    rule: Rule
    plan: Plan
    among_answered: bool = False
    cut: Array | None = None
    ledgers: dict[Rule, Ledger] = field(default_factory=dict)

    def run(self, targets: Sequence[Target], kept: float = 1.0) -> tuple[Array, Array]:
        """Whether a policy was made, by [split, target], and the results on the test examples.

        Those are by [split, target, reported set, measure].
        Only the share `kept` of the calibration examples is used.
        """
        plan = self.plan
        made = np.zeros((plan.splits, len(targets)), bool)
        results = np.full((*made.shape, len(plan.reported), len(MEASURES)), np.nan)
        for number in range(plan.splits):
            tested, rng = plan.split(number)
            calibrating = ~tested
            if kept < 1:
                units = plan.together[calibrating]
                count = max(1, round(len(np.unique(units)) * kept))
                calibrating[calibrating.copy()] = random_part(units, count, rng)
            for rows, found, outcomes in self.outcomes(targets, calibrating, tested, rng, kept):
                made[number, rows] = found
                results[number, rows] = self._means(outcomes, np.flatnonzero(tested))
        results[~made] = np.nan
        return made, results

    def outcomes(
        self,
        targets: Sequence[Target],
        calibrating: Array,
        tested: Array,
        rng: np.random.Generator,
        kept: float = 1.0,
    ) -> Iterator[tuple[list[int], Array, Outcomes]]:
        """For one split: places in `targets`, whether each has a policy, and the test results."""
        calibrating, rules = self._fit(calibrating, targets, rng, kept)
        for rule in dict.fromkeys(rules):
            rows = [row for row, own in enumerate(rules) if own == rule]
            ledger, test = self.ledger(rule), np.flatnonzero(tested)
            yield rows, *self._test(ledger, calibrating, test, [targets[row] for row in rows], rng)
        if fitting.request_of(self.rule):
            self.ledgers.clear()

    @property
    def in_order(self) -> Trial:
        return replace(self, plan=replace(self.plan, splits=1, in_order=True))

    @cached_property
    def draws(self) -> Array:
        return seeded_draws(self.samples, np.random.default_rng(self.plan.seed))

    @property
    def unfitted_rule(self) -> Rule:
        """The rule, with the running maximum standing in for an `auto` that is not fitted yet."""
        rule = self.rule
        if fitting.request_of(rule) and isinstance(rule.selector, Stopping):
            return replace(rule, selector=replace(rule.selector, accumulate="max"))
        return rule

    def reachable(self) -> list[float]:
        """Round targets from what the least cautious λ gives to a little under the ceiling."""
        rule, count = self.unfitted_rule, len(self.samples)
        sums = self.ledger(rule).sums(np.arange(count))
        floor, shown = float(rule.floor), sums.answered.value(sums.low.at)
        means = floor + sums.low.total / (
            np.maximum(shown, 1) if self.among_answered else ONE * count
        )
        means = means[shown >= min(shown.max(), 0.05 * ONE * count)]
        n = max(1, count * (1 - self.plan.test_share))
        high = floor + (means.max() - floor) * n / (n + 1)
        low = means.min() if means.min() > floor else floor + (high - floor) / 2
        low = min(low, high - 0.05 * (high - floor))
        if high <= floor:
            with blaming_cuts(
                rule, 0 if self.cut is None else int(self.cut.sum()), self.samples.budget
            ):
                raise Unreachable(
                    "no example is admissible at any threshold, so no target is within reach."
                )
        scale = 10.0 ** math.floor(math.log10((high - low) / 12))
        step = next(size * scale for size in (1, 2, 5, 10) if (high - low) / (size * scale) <= 14)
        first, last = math.floor(low / step) + 1, math.ceil(high / step) - 1
        return [round(k * step, 10) for k in range(first, last + 1)]

    def ledger(self, rule: Rule) -> Ledger:
        if rule not in self.ledgers:
            self.ledgers[rule] = Ledger(
                self.samples, rule, self.draws, self.among_answered, cut=self.cut
            )
            self.ledgers[rule].require_labels()
        return self.ledgers[rule]

    def _fit(
        self, calibrating: Array, targets: Sequence[Target], rng: np.random.Generator, kept: float
    ) -> tuple[Array, list[Rule]]:
        if not fitting.request_of(self.rule):
            return calibrating, [self.rule] * len(targets)
        clusters = self.plan.units.clusters
        units = self.samples.ranks if clusters is None else clusters
        aside = np.zeros_like(calibrating)
        whole = round(len(np.unique(units)) * kept)
        aside[calibrating] = fitting.set_aside(units[calibrating], rng, whole)
        rule_for = fitting.fit(self.samples, aside, self.rule, rng)
        return calibrating & ~aside, [rule_for(float(target.gamma)) for target in targets]

    def _test(
        self,
        ledger: Ledger,
        calibrating: Array,
        test: Array,
        targets: list[Target],
        rng: np.random.Generator,
    ) -> tuple[Array, Outcomes]:
        """Calibrate for each target, and look up what the test examples get."""
        units, groups = self.plan.units, self.plan.groups
        made = np.ones(len(targets), bool)
        one_for_all = len(groups) == 1 and units.weights is None
        thresholds = np.full((len(targets), 1 if one_for_all else units.count), np.nan)
        for members in groups:
            used = members[calibrating[members]]
            if len(used) <= self.among_answered:
                made[:] = False
                continue
            search = self._search(ledger, used, targets[0], len(groups), rng)
            for row, target in enumerate(targets):
                own = replace(search, target=target)
                if units.weights is None:
                    threshold = own.threshold()
                    made[row] &= threshold is not None
                    thresholds[row, 0 if one_for_all else members] = threshold
                else:
                    at, limits = own.weight_limits(own.sums.low)
                    places = np.searchsorted(limits * units.weights[used].mean(), units.weights)
                    found = np.append(at, np.nan)[places]
                    made[row] &= bool(own.sums.answered.value(at[:1]).any())
                    thresholds[row, members] = found[members]
        if one_for_all:
            return made, ledger.sweep(test, thresholds[:, 0])
        return made, ledger.look_up(test, thresholds[:, test])

    def _search(
        self, ledger: Ledger, used: Array, target: Target, groups: int, rng: np.random.Generator
    ) -> Search:
        aside = None
        if self.among_answered:
            apart = answered.set_aside(self.samples.ranks[used], rng)
            held, used = used[apart], used[~apart]
            breakpoints = ledger.start[np.isin(ledger.example, held, kind="table")]
            aside = answered.candidates(breakpoints, ledger.sums(held).answered)
        sums = ledger.sums(used, self.plan.units.take(used).shares(), target.bets)
        return Search(sums, ledger.rule, target, groups, aside)

    def _means(self, outcomes: Outcomes, test: Array) -> Array:
        plan = self.plan
        weights = np.stack([mask[test] * plan.shares[test] for mask in plan.reported.values()], 1)
        shown = outcomes.size > 0
        with np.errstate(invalid="ignore"):
            whole = weights.sum(axis=0)
            answering = shown @ weights
            admissibility = (
                (outcomes.admissibility * shown) @ weights / answering
                if self.among_answered
                else outcomes.admissibility @ weights / whole
            )
            cost = np.full_like(answering, np.nan)
            if plan.costs is not None:
                starts = self.samples.offsets[test]
                paid = self._paid[starts + outcomes.used.astype(int)] - self._paid[starts]
                cost = paid @ weights / whole
            calls, size = (one @ weights / whole for one in (outcomes.used, outcomes.size))
            abstention = np.clip(1 - answering / whole, 0, 1)
        return np.stack([admissibility, calls, size, abstention, cost], axis=-1)

    @cached_property
    def _paid(self) -> Array:
        assert self.plan.costs is not None
        return np.append(0, self.plan.costs.cumsum())
