"""A closer look at an evaluation's first rule, at one target. Computing only; no drawing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from confgen.core.bounds import typed
from confgen.core.calibration import calibrate_rule
from confgen.core.curves import ONE, Sums
from confgen.core.policy import Policy
from confgen.core.samples import Array
from confgen.core.targets import Search, Target
from confgen.core.traces import MONOTONE
from confgen.errors import Unreachable
from confgen.evaluation.ledger import Ledger
from confgen.evaluation.results import Evaluation, summarise
from confgen.evaluation.trials import Trial

_KEPT = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1.0)


@dataclass(frozen=True)
class Study:
    evaluation: Evaluation
    asked: float | None = None

    @property
    def name(self) -> str:
        return self.evaluation.compared[0]

    @property
    def trial(self) -> Trial:
        return self.evaluation.trials[self.name]

    @cached_property
    def gamma(self) -> float:
        """The target asked for; else the highest up to 0.9 that every split reached."""
        if self.asked is not None:
            return self.asked
        rows = self.evaluation.table.filter(rule=self.name)
        reached = rows.filter(unreachable=0)["gamma"].to_list() or [rows["gamma"][0]]
        return float(max((one for one in reached if one <= 0.9), default=reached[0]))

    @property
    def target(self) -> Target:
        return self._target(self.gamma)

    def swept(self) -> Study:
        """The same study, on an evaluation that has its target and enough others to plot."""
        old = self.evaluation
        targets = {*old.targets, self.target}
        if len(old.targets) < 5:
            targets |= set(map(self._target, self.trial.reachable()))
        if len(targets) == len(old.targets):
            return self
        ordered = sorted(targets, key=lambda target: target.gamma)
        return Study(Evaluation.of(old.trials, old.compared, ordered, old.options), self.gamma)

    @cached_property
    def rows(self) -> pl.DataFrame:
        """Every rule's results at the target, in all and by group."""
        return self.evaluation.rows.filter(gamma=self.gamma)

    def row(self, rule: str) -> dict[str, Any]:
        return self.rows.filter(pl.col("group").is_null(), rule=rule).row(0, named=True)

    @cached_property
    def policy(self) -> Policy | Unreachable:
        """What calibrating on all the examples gives."""
        trial, options = self.trial, self.evaluation.options
        try:
            return calibrate_rule(
                trial.samples, trial.rule, self.target, seed=trial.plan.seed, **options
            )
        except Unreachable as error:
            return error

    @cached_property
    def ledger(self) -> Ledger:
        rule = self.policy.rule if isinstance(self.policy, Policy) else self.trial.unfitted_rule
        return self.trial.ledger(rule)

    @cached_property
    def sums(self) -> Sums:
        return self.ledger.sums(np.arange(len(self.trial.samples)), self.trial.plan.units.shares())

    @cached_property
    def curve(self) -> tuple[Array, Array]:
        """Each λ, and the mean admissibility there as calibration counts it."""
        trial, sums = self.trial, self.sums
        at, total = sums.low.at, sums.low.total
        whole = sums.answered.value(at) if trial.among_answered else np.full(len(at), sums.n * ONE)
        return at[whole > 0], float(trial.rule.floor) + total[whole > 0] / whole[whole > 0]

    @cached_property
    def scores(self) -> tuple[Array, Array] | None:
        """The scores of the admissible items and of the others, if there are both."""
        samples = self.trial.samples
        if samples.labels is None or self.trial.rule.selector.name == "measured":
            return None
        good, bad = samples.scores[samples.labels >= 0.5], samples.scores[samples.labels < 0.5]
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
        plan = replace(self.trial.plan, splits=min(self.trial.plan.splits, 100))
        trial = replace(self.trial, plan=plan)
        whole = plan.unit_count - plan.tested_count
        counts = {max(1, round(whole * kept)): kept for kept in _KEPT}
        runs = {str(count): trial.run([self.target], kept) for count, kept in counts.items()}
        return self._overall(runs).rename({"rule": "n"})

    def levels(self) -> dict[int, float]:
        """The 95% level of a policy from this many examples, and from more."""
        policy = self.policy
        if isinstance(policy, Unreachable) or policy.level is None or self.target.confidence:
            return {}
        fewest = min(cutoff.n for cutoff in policy.cutoffs)
        searches = {
            times: Search(replace(self.sums, n=fewest * times), policy.rule, self.target)
            for times in (1, 2, 4, 10)
        }
        return {fewest * times: search.level() or 0 for times, search in searches.items()}

    def monotone_rules(self) -> pl.DataFrame | None:
        """The three `monotone` rules at the target, where they can differ and are allowed."""
        trial = self.trial
        if (
            self.ledger.shape.monotone
            or self.target.confidence
            or trial.plan.units.weights is not None
        ):
            return None
        rules = {name: replace(trial.rule, monotone=name) for name in MONOTONE}
        return self._overall(
            {name: replace(trial, rule=rule).run([self.target]) for name, rule in rules.items()}
        )

    def _overall(self, runs: Mapping[str, tuple[Array, Array]]) -> pl.DataFrame:
        return summarise(runs, [self.target], self.trial.plan).filter(pl.col("group").is_null())

    def _target(self, gamma: float) -> Target:
        return replace(self.evaluation.targets[0], gamma=typed(gamma, "gamma"))
