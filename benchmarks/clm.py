"""Conformal Language Modeling (Quach et al., ICLR 2024), the paper's baseline for answer sets.

A sample is kept if its quality is at least λ₂ and it is not too similar to a kept one. Sampling
stops when the kept samples' count, maximum or sum of quality reaches λ₃. Settings are ordered on
one part of the calibration examples and tested in that order on the rest.
"""

import numpy as np
from scipy.stats import binom

STOPS = ("count", "max", "sum")
DELTA, ORDERING_SHARE = 0.05, 0.3


def grid(values):
    finite = values[np.isfinite(values)]
    spread = np.quantile(finite, np.linspace(0, 1, 25), method="lower") if len(finite) else []
    return np.unique([-np.inf, *spread, np.inf])


def outcomes(quality, labels, answers, stop):
    """Miss, calls and set size, by [measure, setting, example].

    Similarity is exact match, so λ₁ has two effects: repeats are kept, or dropped. The grids come
    from the scores of all examples, which can only help the baseline.
    """
    n, budget = quality.shape
    rows, settings = np.arange(n), []
    for drop_repeats in [False] + [True] * (answers is not None):
        for least in grid(quality):
            kept = quality >= least
            for step in range(1, budget if drop_repeats else 0):
                earlier = kept[:, :step] & (answers[:, :step] == answers[:, [step]])
                kept[:, step] &= ~earlier.any(axis=1)
            sizes, found = kept.cumsum(axis=1), np.maximum.accumulate(kept & labels, axis=1)
            confidence = {
                "count": sizes,
                "max": np.maximum.accumulate(np.where(kept, quality, -np.inf), axis=1),
                "sum": (kept * quality).cumsum(axis=1),
            }[stop]
            for enough in grid(confidence):
                last = (confidence[:, :-1] < enough).sum(axis=1)
                settings.append(
                    np.array([~found[rows, last], last + 1, sizes[rows, last]], np.int8)
                )
    return np.stack(settings, axis=1).astype(np.float32)


def run(table, tested, gammas, rng):
    """For each γ: admissibility, calls and size on the test examples; NaN if nothing passed."""
    calibrating = rng.permutation(np.flatnonzero(~tested))
    ordering, testing = np.split(calibrating, [round(ORDERING_SHARE * len(calibrating))])
    parts = np.zeros((len(tested), 3), np.float32)
    parts[ordering, 0] = parts[testing, 1] = parts[tested, 2] = 1
    misses, calls, sizes = table @ parts
    cost = calls[:, 0] + sizes[:, 0]
    order = np.lexsort((cost, misses[:, 0]))
    order = order[cost[order] < np.minimum.accumulate(np.r_[np.inf, cost[order]])[:-1]]
    results = np.full((len(gammas), 3), np.nan)
    for row, gamma in enumerate(gammas):
        passed = binom.cdf(misses[order, 1], len(testing), 1 - gamma) <= DELTA
        if count := np.logical_and.accumulate(passed).sum():
            best, n = order[count - 1], tested.sum()
            results[row] = 1 - misses[best, 2] / n, calls[best, 2] / n, sizes[best, 2] / n
    return results
