"""One calibrated threshold, with what is known about it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from confgen.core.samples import Array


@dataclass(frozen=True)
class Cutoff:
    """A policy has one cutoff, or one for each group."""

    threshold: float | None
    """None if it depends on the example's weight."""
    n: int
    level: float | None
    """The admissibility that holds with 95% confidence, where that is proved."""
    ceiling: float
    ceiling_interval: tuple[float, float] | None
    abstention_rate: float
    """The share of calibration examples that got nothing back."""
    binary: bool
    """Whether every admissibility in calibration was 0 or 1."""
    group: str | None = None
    by_weight: tuple[tuple[float, float], ...] = ()
    """Rising pairs: the threshold for weights up to the first number is the second."""

    def thresholds(self, weights: Array) -> Array:
        """The threshold for each weight; NaN where there is none."""
        if self.threshold is not None:
            return np.full(len(weights), self.threshold)
        limits, thresholds = np.array(self.by_weight).T
        return np.asarray(np.append(thresholds, np.nan)[np.searchsorted(limits, weights)])
