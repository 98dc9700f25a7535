"""Logistic regression, whose result is stored as plain numbers."""

import numpy as np
from scipy.special import expit, logit

from confgen.core.data import Array
from confgen.core.fitting.features import Numbers


def logistic(design: Array, targets: Array, weights: Array, ridge: float) -> Numbers:
    """Ridge logistic regression on targets in [0, 1], by damped Newton steps."""
    penalty = np.append(1e-3, np.full(design.shape[1] - 1, ridge))
    fitted = np.zeros(len(penalty))
    fitted[0] = logit((weights @ targets + 0.5) / (weights.sum() + 1))
    for _ in range(50):
        chance = expit(design @ fitted)
        curvature = (design.T * (weights * chance * (1 - chance))) @ design + np.diag(penalty)
        slope = design.T @ (weights * (targets - chance)) - penalty * fitted
        step = np.linalg.solve(curvature, slope)
        fitted += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-4:
            break
    return rounded(fitted)


def rounded(values: Array) -> Numbers:
    return tuple(np.round(values, 6).tolist())
