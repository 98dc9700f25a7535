"""Whether a group, or the latest examples, fall short of the target by more than chance explains.

The error is that over examples. The error over splits is no guide: it vanishes as splits are added,
while the examples stay the same few.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, stdtr

from confgen.core.policy import Policy
from confgen.core.samples import Array
from confgen.evaluation.ledger import Outcomes
from confgen.evaluation.study import Study

RISK = 0.05
"""The chance of naming any group that is not short."""
RISK_OF_DRIFT = 0.025


@dataclass(frozen=True)
class Later:
    count: int
    mean: float
    is_short: bool
    silent: float


def groups(study: Study) -> dict[str, float]:
    """The groups that are short under the policy from all the examples, by Bonferroni's rule."""
    trial, policy, options = study.trial, study.policy, study.evaluation.options
    masks = {name: mask for name, mask in trial.plan.reported.items() if name is not None}
    if not masks or not isinstance(policy, Policy):
        return {}
    everyone = np.arange(len(trial.samples))
    thresholds = policy.thresholds_for(trial.samples, options["group"], options["weight"])
    outcomes, short = study.ledger.look_up(everyone, thresholds), {}
    for name, mask in masks.items():
        values, weights = _units(study, outcomes, everyone, mask)
        if len(values) and _p_value(study, values, weights) <= RISK / len(masks):
            short[name] = float(np.average(values, weights=weights))
    return short


def later(study: Study) -> Later | None:
    """What the latest examples get from a policy calibrated on the others, if there is one."""
    trial = study.trial.in_order
    tested, rng = trial.plan.split(0)
    made, outcomes = next(trial.outcomes([study.target], ~tested, tested, rng))[1:]
    first = Outcomes(outcomes.admissibility[0], outcomes.used[0], outcomes.size[0])
    test = np.flatnonzero(tested)
    values, weights = _units(study, first, test, np.ones(len(test), bool))
    if not made[0] or not len(values):
        return None
    # The threshold is uncertain too, unless it was chosen with a margin for that.
    inflation = 1 if study.target.confidence else len(tested) / (~tested).sum()
    is_short = _p_value(study, values, weights, inflation) <= RISK_OF_DRIFT
    mean, silent = np.average(values, weights=weights), np.mean(first.size == 0)
    return Later(len(test), float(mean), is_short, float(silent))


def _units(study: Study, outcomes: Outcomes, examples: Array, mask: Array) -> tuple[Array, Array]:
    """The admissibility and the weight of each independent unit: an example, or a cluster."""
    plan = study.trial.plan
    mask = mask & ((outcomes.size > 0) | (not study.trial.among_answered))
    mask &= plan.shares[examples] > 0
    _, units = np.unique(plan.together[examples[mask]], return_inverse=True)
    shares = plan.shares[examples[mask]]
    weights = np.bincount(units, shares)
    return np.bincount(units, shares * outcomes.admissibility[mask]) / weights, weights


def _p_value(study: Study, values: Array, weights: Array, inflation: float = 1) -> float:
    """Of a mean this low if the true one is the target, with a variance so many times the usual."""
    gamma, mean = study.gamma, np.average(values, weights=weights)
    n = weights.sum() ** 2 / (weights**2).sum() / inflation
    if np.isin(values, (0, 1)).all() and gamma < 1:
        count = max(round(n), 1)
        return float(bdtr(round(mean * count), count, gamma))
    if len(values) < 2:
        return 1.0
    variance = np.average((values - mean) ** 2, weights=weights) * len(values) / (len(values) - 1)
    return float(stdtr(len(values) - 1, (mean - gamma) / np.sqrt(max(variance, 1e-6) / n)))
