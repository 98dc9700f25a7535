"""A betting test (Waudby-Smith and Ramdas 2024) that a mean of fractions is above a target.

A bettor stakes b on each example's x − mean. If the true mean is no higher, the wealth
Π (1 + b·(x − mean)) has an expectation of at most 1, and so has an average over several b. By
Markov's inequality it reaches 1 / risk with a probability of at most risk. The stakes are fixed in
advance, not learned along the rows, so the order of the rows does not matter.

The log of each factor is concave and rising in x. Its linear interpolation on a grid lies below it,
still rises, and is a sum over the layers of `curves`, which add up like any curve.
"""

from __future__ import annotations

import numpy as np
from scipy.special import logsumexp

from confgen.core.curves import LAYERS, ONE, Curve
from confgen.core.samples import Array

_VARIANCES = np.array([0.7, 0.3, 0.1])
"""The variances that the stakes suit best, as shares of the most that is possible."""
_MOST_AT_STAKE = 0.9


def convinces(curve: Curve, at: float, n: int, mean: float, risk: float) -> bool:
    logs = np.log1p(_stakes(n, mean, risk)[:, None] * (np.linspace(0, 1, LAYERS + 1) - mean))
    layers = np.array([layer.value(at) for layer in curve.layers]) / ONE
    wealth = logsumexp(n * logs[:, 0] + np.diff(logs) @ layers) - np.log(len(logs))
    return bool(wealth >= -np.log(risk))


def level(n: int, mean: float, risk: float, other_risk: float) -> float:
    """A mean that any examples which convince at `risk` also show at `other_risk`."""
    stake = _stakes(n, mean, risk).min()
    growth = max(risk / other_risk, 1) ** (1 / n) - 1
    return max(float(mean - growth * (1 + stake * (1 - mean)) / stake), 0)


def _stakes(n: int, mean: float, risk: float) -> Array:
    best = np.sqrt(-2 * np.log(risk) / (n * mean * (1 - mean) * _VARIANCES))
    return np.asarray(np.minimum(best, _MOST_AT_STAKE / mean))
