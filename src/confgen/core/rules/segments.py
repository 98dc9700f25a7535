"""The path of a block's selections as λ grows, in segments.

Calibration scores every selection on the path, and production looks one up, so the two cannot
disagree.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from confgen.core.data import Array, gather, scan

NONE = -1
"""In `items`: no item."""


@dataclass(frozen=True)
class Segment(ABC):
    """Consecutive selections. The k-th holds from `start[k]` on, and takes `used[k]` items.

    `items` are positions in the sequence; by default 0, 1, 2 and so on. A matrix has one column an
    example, or just one if all examples agree.
    """

    start: Array
    used: Array | int
    items: Array | None = None

    abstains = False

    @abstractmethod
    def rows(self, k: Any) -> tuple[Any, Any]:
        """The first row of `items` in the k-th selection, and the row after its last."""

    @abstractmethod
    def fold(self, operation: np.ufunc, values: Array, empty: float) -> Array:
        """For each selection, `operation` over its items' values; `empty` if there are none."""

    @property
    def size(self) -> Array:
        """How many items each selection holds."""
        first, end = self.rows(np.arange(len(self.start))[:, None])
        return np.asarray(end - first)

    @property
    def costs(self) -> Array:
        """`used`, as a matrix."""
        used = np.asarray(self.used)
        return used if used.ndim == 2 else np.broadcast_to(used, len(self.start))[:, None]

    def mask(self, k: Array, steps: int) -> Array:
        """True for the items of each example's k-th selection."""
        first, end = self.rows(k)
        rows = np.arange(steps if self.items is None else len(self.items))[:, None]
        inside = (first <= rows) & (rows < end)
        if self.items is None:
            return np.asarray(inside)
        mask = np.zeros((steps + 1, len(k)), bool)
        mask[np.where(inside, self.items, NONE), np.arange(len(k))] = True
        return mask[:-1]

    def arranged(self, values: Array, empty: float) -> Array:
        """The items' values, in the order of `items`."""
        arranged = gather(values, self.items)
        return arranged if self.gaps is None else np.where(self.gaps, empty, arranged)

    @cached_property
    def gaps(self) -> Array | None:
        return None if self.items is None or self.items.min(initial=0) >= 0 else self.items == NONE


@dataclass(frozen=True)
class Single(Segment):
    """The k-th selection is `items[k]` alone."""

    def rows(self, k: Any) -> tuple[Any, Any]:
        return k, k + 1

    def fold(self, operation: np.ufunc, values: Array, empty: float) -> Array:
        return self.arranged(values, empty)[: len(self.start)]


@dataclass(frozen=True)
class Nested(Segment):
    """The k-th selection is the first `sizes[k]` of `items`."""

    sizes: range = field(kw_only=True)

    def rows(self, k: Any) -> tuple[Any, Any]:
        return 0, self.sizes.start + self.sizes.step * k

    def fold(self, operation: np.ufunc, values: Array, empty: float) -> Array:
        most = max(self.sizes[0], self.sizes[-1])
        folded = np.empty((most + 1, values.shape[1]))
        folded[0] = empty
        if most:
            scan(operation, self.arranged(values, empty)[:most], out=folded[1:])
        return folded[self.sizes.start :: self.sizes.step][: len(self.sizes)]

    @property
    def size(self) -> Array:
        return super().size if self.gaps is None else self.fold(np.add, np.ones(self.gaps.shape), 0)


@dataclass(frozen=True)
class Abstention(Nested):
    """Nothing is returned, and the policy says so."""

    sizes: range = field(default=range(1), kw_only=True)
    abstains = True


@dataclass(frozen=True)
class Stretch:
    """One selection of a block of one example, for the functions that users write."""

    start: float
    used: int
    indices: list[int]
    abstains: bool = False

    @property
    def segment(self) -> Segment:
        start, count = np.array([[self.start]]), len(self.indices)
        if self.abstains:
            return Abstention(start, self.used)
        items = np.array(self.indices, np.int64).reshape(-1, 1)
        return Nested(start, self.used, items, sizes=range(count, count + 1))


def stretches(path: Iterable[Segment], steps: int, at: float | None = None) -> Iterator[Stretch]:
    """For a block of one example: each selection that holds for some λ, or just the one at `at`."""
    rows = [(start, one, k) for one in path for k, start in enumerate(one.start[:, 0].tolist())]
    for (start, segment, k), end in zip(
        rows, [*(row[0] for row in rows[1:]), np.nan], strict=False
    ):
        if not (start >= end if at is None else start > at or end <= at):
            indices = np.flatnonzero(segment.mask(np.array([k]), steps)).tolist()
            yield Stretch(start, int(segment.costs[k, 0]), indices, segment.abstains)


def from_minus_infinity(breakpoints: Array) -> Array:
    """The starts of the stretches that `breakpoints` separate."""
    return np.concatenate([np.full((1, breakpoints.shape[1]), -np.inf), breakpoints])
