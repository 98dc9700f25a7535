"""Whether a group, or the latest examples, fall short of the target by more than chance explains.

The error is that over examples. The error over splits is no guide: it vanishes as splits are added,
while the examples stay the same few.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, stdtr

from confgen.core.curves import Outcomes
from confgen.core.data import Array
from confgen.core.policy import Policy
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
    trial, policy = study.trial, study.policy
    masks = {name: mask for name, mask in trial.plan.reported.items() if name is not None}
    if not masks or not isinstance(policy, Policy):
        return {}
    everyone, outcomes, short = np.arange(len(trial.samples)), study.under(policy)[1], {}
    for name, mask in masks.items():
        values, weights = _independent(study, outcomes, everyone, mask)
        if len(values) and _p_value(study, values, weights) <= RISK / len(masks):
            short[name] = float(np.average(values, weights=weights))
    return short


def later(study: Study) -> Later | None:
    """What the latest examples get from a policy calibrated on the others, if there is one."""
    trial = study.trial.in_order
    test, made, (outcomes, *_) = trial.tested(*next(trial.splits()), [study.guarantee])
    first, count = Outcomes(*(one[0] for one in outcomes)), len(study.trial.samples)
    values, weights = _independent(study, first, test, np.ones(len(test), bool))
    if not made[0] or not len(values):
        return None
    # The threshold is uncertain too, unless it was chosen with a margin for that.
    inflation = 1 if study.guarantee.has_margin else count / (count - len(test))
    is_short = _p_value(study, values, weights, inflation) <= RISK_OF_DRIFT
    mean, silent = np.average(values, weights=weights), np.mean(first.size == 0)
    return Later(len(test), float(mean), is_short, float(silent))


def _independent(
    study: Study, outcomes: Outcomes, examples: Array, mask: Array
) -> tuple[Array, Array]:
    """The admissibility and the weight of each independent unit: an example, or a cluster."""
    plan = study.trial.plan
    mask = mask & (outcomes.may_answer | (not study.guarantee.answers_only))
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
