"""What each example gets at any λ, from a table that is sorted once."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from confgen.core.curves.step_functions import StepFunctions
from confgen.core.data import Array


class Outcomes(NamedTuple):
    admissibility: Array
    """NaN where a label is missing."""
    used: Array
    size: Array
    may_answer: Array
    """Whether something is returned, or might have been if the sequence had not been cut."""


class OutcomeTable:
    """The stretches of all examples, each example's together and in order of λ."""

    def __init__(self, blocks: Iterable[StepFunctions]) -> None:
        parts = []
        for curves in blocks:
            known, live = np.where(curves.low == curves.high, curves.low, np.nan), curves.live.T
            own = known, 1.0 * curves.used, 1.0 * curves.size, curves.may_answer
            matrices = np.broadcast_arrays(curves.block.examples, curves.start, *own)
            parts.append([matrix.T[live] for matrix in matrices])
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        self.example, self.start, *outcomes = (one[order] for one in columns)
        self.outcomes = Outcomes(*outcomes)
        self._by_start = np.argsort(self.start, kind="stable")
        self._starts, self._examples = self.start[self._by_start], self.example[self._by_start]
        self._first = np.flatnonzero(np.diff(self.example, prepend=-1))
        unknown = self.example[np.isnan(self.outcomes.admissibility)]
        self.first_unknown = int(unknown[0]) if len(unknown) else None

    @cached_property
    def answers_until(self) -> Array:
        """For each example, the λ at which it first gets nothing back; ∞ if it never does."""
        silent = np.where(self.outcomes.size == 0, self.start, np.inf)
        return np.asarray(np.minimum.reduceat(silent, self._first))

    def at(self, examples: Array, thresholds: Array) -> Outcomes:
        """`thresholds` has one column an example, or one for all. At NaN an example abstains."""
        find = self._sweep if thresholds.shape[1:] == (1,) else self._find
        rows = find(examples, thresholds)
        found, none = (column[rows] for column in self.outcomes), np.isnan(thresholds)
        if none.any():
            found = (np.where(none, *pair) for pair in zip((1, 0, 0, False), found, strict=True))
        return Outcomes(*found)

    def _sweep(self, examples: Array, thresholds: Array) -> Array:
        found = np.empty((len(thresholds), len(examples)), np.int64)
        current, done = self._first.copy(), 0
        ends = np.searchsorted(self._starts, np.fmax(thresholds[:, 0], -np.inf), "right")
        for row in np.argsort(ends):
            passed = slice(done, ends[row])
            np.maximum.at(current, self._examples[passed], self._by_start[passed])
            found[row], done = current[examples], ends[row]
        return found

    def _find(self, examples: Array, thresholds: Array) -> Array:
        stride = len(self.start) + 1
        keys = self.example * stride + np.searchsorted(self._starts, self.start, "right")
        wanted = examples * stride + np.searchsorted(self._starts, thresholds, "right")
        return np.asarray(np.searchsorted(keys, wanted, "right") - 1)
