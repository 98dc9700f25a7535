"""A closer look at an evaluation's first rule, at one target. Computing only; no drawing."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from confgen.core.curves import ONE, Curves, Outcomes, Sums
from confgen.core.curves.outcomes import OutcomeTable
from confgen.core.data import Array
from confgen.core.fitting.setting_aside import stand_in
from confgen.core.guarantees import Guarantee
from confgen.core.policy import Policy
from confgen.core.rules import MONOTONE, select_all
from confgen.errors import Unreachable, typed
from confgen.evaluation.comparison import OVERALL, Comparison, summarise
from confgen.evaluation.savings import Savings
from confgen.evaluation.trials import Trial

_KEPT = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1.0)


@dataclass(frozen=True)
class Study:
    comparison: Comparison
    asked: float | None = None
    rule: str | None = None
    """The one to look at, if not the first."""

    @property
    def name(self) -> str:
        return self.rule or self.comparison.compared[0]

    @property
    def trial(self) -> Trial:
        return self.comparison.trials[self.name]

    @cached_property
    def gamma(self) -> float:
        """The target asked for; else the highest up to 0.9 that every split reached."""
        if self.asked is not None:
            return self.asked
        rows = self.comparison.table.filter(rule=self.name)
        reached = rows.filter(unreachable=0)["gamma"].to_list() or [rows["gamma"][0]]
        return float(max((one for one in reached if one <= 0.9), default=reached[0]))

    @property
    def guarantee(self) -> Guarantee:
        return self._at(self.gamma)

    def swept(self) -> Study:
        """The same study, on an evaluation that has its target and enough others to plot."""
        guarantees = self.trial.swept(list({*self.comparison.guarantees, self.guarantee}))
        return Study(replace(self.comparison, guarantees=guarantees), self.gamma)

    @cached_property
    def rows(self) -> pl.DataFrame:
        """Every rule's results at the target, in all and by group."""
        return self.comparison.rows.filter(gamma=self.gamma)

    def row(self, rule: str) -> dict[str, Any]:
        return self.rows.filter(OVERALL, rule=rule).row(0, named=True)

    @cached_property
    def policy(self) -> Policy | Unreachable:
        """What calibrating on all the examples gives."""
        plain = copy.copy(self.trial.calibration)
        plain.kept = None  # Kept curves would judge each group's sums by all the examples.
        try:
            return plain.policy(self.guarantee)
        except Unreachable as error:
            return error

    @cached_property
    def curves(self) -> Curves:
        rule = self.policy.rule if isinstance(self.policy, Policy) else stand_in(self.trial.rule)
        return self.trial.calibration.curves(rule)

    def under(self, policy: Policy) -> tuple[Array, Outcomes]:
        """Each example's threshold under that policy, and what it gets there."""
        thresholds = policy.thresholds_in(self.curves.strata)
        return thresholds, self.curves.outcomes.at(np.arange(len(thresholds)), thresholds)

    @cached_property
    def savings(self) -> Savings | None:
        """Of the policy from all the examples, on those examples."""
        return self._savings(None)

    @cached_property
    def tested_savings(self) -> Savings | None:
        """Of the splits' policies, beside the full run on the same test examples."""
        if (savings := self._savings(self._tested)) is None:
            return None
        row, labels = self.row(self.name), self.curves.accuracies
        return replace(
            savings,
            calls=(row["calls"], savings.calls[1]),
            cost=savings.cost and (row["cost"], savings.cost[1]),
            agreement=None,
            accuracy=(row["accuracy"], self.in_full(labels)) if labels else None,
        )

    def in_full(self, outcomes: OutcomeTable) -> float:
        """The mean that the full run achieves on the splits' test examples."""
        found = outcomes.at(np.arange(len(self._tested)), np.array([[np.inf]]))
        return float(np.average(found.admissibility[0], weights=self._tested))

    @cached_property
    def _tested(self) -> Array:
        """Each example's weight in the means over the splits."""
        plan = self.trial.plan
        each = (plan.split(number)[0] * plan.shares for number in range(plan.splits))
        return np.asarray(sum(weights / (weights.sum() or 1) for weights in each))

    def _savings(self, weights: Array | None) -> Savings | None:
        policy, curves = self.policy, self.curves
        if not isinstance(policy, Policy) or policy.selector.stop_score is None:
            return None
        thresholds = policy.thresholds_in(curves.strata)
        chosen = select_all(curves.samples, policy.selector, thresholds, curves.draws)
        return Savings.of(policy, chosen, weights)

    @property
    def alternatives(self) -> pl.DataFrame | None:
        table = self.comparison.alternatives
        return (
            None
            if table is None
            else table.filter(pl.col("gamma").fill_null(self.gamma) == self.gamma).drop("gamma")
        )

    @cached_property
    def sums(self) -> Sums:
        return self.curves.sums(np.arange(len(self.trial.samples)), self.guarantee.terms)

    @cached_property
    def curve(self) -> tuple[Array, Array]:
        """Each λ, and the mean admissibility there as calibration counts it."""
        sums, at, total = self.sums, self.sums.admissibility.at, self.sums.admissibility.total
        whole = np.where(self.guarantee.answers_only, sums.answered.value(at), sums.n * ONE)
        return at[whole > 0], float(sums.floor) + total[whole > 0] / whole[whole > 0]

    @cached_property
    def scores(self) -> tuple[Array, Array] | None:
        """The scores of the admissible items and of the others, if there are both."""
        samples, selector = self.trial.samples, self.trial.rule.selector
        if (
            samples.labels is None
            or not (selector.selects and selector.reads_scores)
            or samples.unscored
        ):
            return None
        scores, labels = samples.scores, samples.labels
        if (requirement := self.trial.rule.requirement).takes_verdicts:
            judged = requirement.labels_read(samples, stand_in(self.trial.rule).selector)
            scores, labels = scores[judged], labels[judged]
        good, bad = scores[labels >= 0.5], scores[labels < 0.5]
        return (good, bad) if len(good) and len(bad) else None

    @cached_property
    def auroc(self) -> float | None:
        """The chance that an admissible item outscores another, with ties counting half."""
        if self.scores is None:
            return None
        good, bad = self.scores[0], np.sort(self.scores[1])
        below = np.searchsorted(bad, good) + np.searchsorted(bad, good, "right")
        return float(below.mean() / 2 / len(bad))

    @cached_property
    def fewer_examples(self) -> pl.DataFrame:
        """The results at the target when only part of the calibration examples is used."""
        plan = replace(
            self.trial.plan,
            splits=min(self.trial.plan.splits, 20 if self.trial.plan.is_large else 100),
        )
        trial = replace(self.trial, plan=plan)
        whole = plan.unit_count - plan.tested_count
        counts = {max(1, round(whole * kept)): kept for kept in _KEPT}
        runs = {}
        for count, kept in counts.items():
            if kept == 1 and not plan.is_large:  # These are the first of the evaluation's splits.
                made, results = self.trial.run([self.guarantee])
                runs[str(count)] = made[: plan.splits], results[: plan.splits]
            else:
                runs[str(count)] = trial.run_on_share([self.guarantee], kept)
        return self._overall(runs).rename({"rule": "n"})

    def levels(self) -> dict[int, float]:
        """The 95% level of a policy from this many examples, and from more."""
        policy = self.policy
        if isinstance(policy, Unreachable) or policy.level is None or self.guarantee.has_margin:
            return {}
        fewest = min(cutoff.n for cutoff in policy.cutoffs)
        counts = (fewest * times for times in (1, 2, 4, 10))
        return {n: self.guarantee.level(replace(self.sums, n=n)) or 0 for n in counts}

    def monotone_rules(self) -> pl.DataFrame | None:
        """The three `monotone` rules at the target, where they can differ and are allowed."""
        trial, guarantee = self.trial, self.guarantee
        if self.sums.rising or guarantee.has_margin or guarantee.takes_weights:
            return None
        rules = {name: replace(trial.rule, monotone=name) for name in MONOTONE}
        return self._overall(
            {name: trial.with_rule(one).run([guarantee]) for name, one in rules.items()}
        )

    def _overall(self, runs: Mapping[str, tuple[Array, Array]]) -> pl.DataFrame:
        trials = dict.fromkeys(runs, self.trial)
        return summarise(runs, [self.guarantee], trials).filter(OVERALL)

    def _at(self, gamma: float) -> Guarantee:
        return replace(self.comparison.guarantees[0], gamma=typed(gamma, "gamma"))
