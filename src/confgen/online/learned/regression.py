"""Kernel ridge regression, and the chance of a miss that goes with its scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit

from confgen.core.data import Array
from confgen.core.fitting.regression import logistic
from confgen.online.learned.features import Features, Inputs

_SMALL, _AT_ONCE = 60, 2000


class Ridge:
    """Predicts targets as a weighted sum of an input's likeness to each example."""

    def __init__(self, features: Sequence[Features], targets: Array, penalty: float) -> None:
        self._inputs = Inputs(features)
        alike = self._inputs.likeness(self._inputs)
        alike[np.diag_indices_from(alike)] += penalty
        root = _inverse_root(alike)
        self._weights = root.T @ (root @ targets.astype(np.float32))
        self.held_out: Array = targets - self._weights / np.einsum("ij,ij->j", root, root)[:, None]
        """For each example, what a fit on all the others predicts. It has a closed form."""

    def __call__(self, features: Sequence[Features]) -> Array:
        some = (features[at : at + _AT_ONCE] for at in range(0, len(features), _AT_ONCE))
        return np.vstack([self._inputs.likeness(Inputs(own)).T @ self._weights for own in some])


@dataclass(frozen=True)
class RiskCurve:
    """The chance of a miss. It never rises with the score."""

    middle: float
    intercept: float
    slope: float

    @classmethod
    def of(cls, scores: Array, missed: Array, weights: Array) -> Self:
        middle, spread, weights = scores.mean(), scores.std() + 1e-6, weights / weights.mean()
        # One more example, half a miss, keeps a few lucky ones from showing no risk at all.
        design = np.column_stack([np.ones(len(scores) + 1), np.append(scores - middle, 0) / spread])
        given = np.append(missed, 0.5), np.append(weights, 1)
        intercept, slope = logistic(design, *given, 1)
        if slope >= 0:
            (intercept,), slope = logistic(design[:, :1], *given, 1), 0
        return cls(float(middle), intercept, float(slope / spread))

    def __call__(self, scores: Array) -> Array:
        return np.asarray(expit(self.intercept + self.slope * (scores.astype(float) - self.middle)))


def _inverse_root(matrix: Array) -> Array:
    """Replace a positive definite matrix by the inverse of its Cholesky factor, by halves.

    SciPy would hold the interpreter's lock, and so stall every request. NumPy's own would take
    several times as long, and four times the memory.
    """
    if (half := len(matrix) // 2) < _SMALL:
        matrix[:] = np.linalg.inv(np.linalg.cholesky(matrix.astype(float)))
        return matrix
    first, last = _inverse_root(matrix[:half, :half]), matrix[half:, half:]
    side = matrix[half:, :half] @ first.T
    last -= side @ side.T
    matrix[half:, :half], matrix[:half, half:] = -_inverse_root(last) @ (side @ first), 0
    return matrix
