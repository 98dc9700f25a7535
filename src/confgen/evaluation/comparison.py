"""Several rules on the same splits, and the table of what they achieve."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from confgen.core.data import Array
from confgen.core.guarantees import Guarantee
from confgen.evaluation.alternatives import alternatives
from confgen.evaluation.trials import MEASURES, Plan, Trial

OVERALL = pl.col("group").is_null()


@dataclass(frozen=True)
class Comparison:
    trials: Mapping[str, Trial]
    compared: tuple[str, ...]
    """The names of the rules that were asked for, as against the baselines."""
    guarantees: Sequence[Guarantee]

    @property
    def main(self) -> Trial:
        return self.trials[self.compared[0]]

    @property
    def plan(self) -> Plan:
        return self.main.plan

    @cached_property
    def alternatives(self) -> pl.DataFrame | None:
        return alternatives(self.main, [float(one.gamma) for one in self.guarantees])

    @cached_property
    def rows(self) -> pl.DataFrame:
        """One for each rule and γ, in all and by group."""
        runs = {name: trial.run(self.guarantees) for name, trial in self.trials.items()}
        return summarise(runs, self.guarantees, self.trials)

    @property
    def table(self) -> pl.DataFrame:
        return self.rows.filter(OVERALL).drop("group")

    @cached_property
    def in_order(self) -> pl.DataFrame | None:
        if self.plan.times is None:
            return None
        runs = {name: trial.in_order.run(self.guarantees) for name, trial in self.trials.items()}
        rows = summarise(runs, self.guarantees, self.trials).filter(OVERALL)
        return rows.drop("group", "error", "low", "high")


def summarise(
    runs: Mapping[str, tuple[Array, Array]],
    guarantees: Sequence[Guarantee],
    trials: Mapping[str, Trial],
) -> pl.DataFrame:
    """The table of what `Trial.run` returned for each rule."""
    rows = []
    for rule, (made, results) in runs.items():
        for place, group in enumerate(trials[rule].plan.reported):
            for number, guarantee in enumerate(guarantees):
                seen = results[:, number, place]
                rows.append(
                    {"rule": rule, "group": group, "gamma": float(guarantee.gamma)}
                    | _figures(seen[~np.isnan(seen[:, 1])])
                    | {"unreachable": float((~made[:, number]).mean())}
                )
    known = {
        "cost": any(one.samples.costs is not None for one in trials.values()),
        "accuracy": any(map(_knows_accuracy, trials.values())),
    }
    measures = [name for name in MEASURES[1:] if known.get(name, True)]
    numbers = ["gamma", "admissibility", "error", "low", "high", *measures, "unreachable"]
    schema = {"rule": pl.String, "group": pl.String} | dict.fromkeys(numbers, pl.Float64)
    return pl.DataFrame(rows, schema=schema).fill_nan(None)


def _knows_accuracy(trial: Trial) -> bool:
    labels = trial.rule.requirement.accuracy_labels(trial.samples)
    return labels is not None and not np.isnan(labels).any()


def _figures(seen: Array) -> dict[str, float]:
    if not len(seen):
        return {}
    figures = dict(zip(MEASURES[1:], seen[:, 1:].mean(axis=0).tolist(), strict=True))
    achieved = seen[~np.isnan(seen[:, 0]), 0]
    if len(achieved):
        figures["admissibility"] = float(achieved.mean())
        figures["low"], figures["high"] = np.quantile(achieved, [0.05, 0.95]).tolist()
    if len(achieved) > 1:
        figures["error"] = float(achieved.std(ddof=1) / np.sqrt(len(achieved)))
    return figures
