"""The path of an example's selection as λ grows, and the selection at one λ.

A selector describes the path as legs. Calibration scores every stretch of it, and production looks
one stretch up, so the two cannot disagree.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from confgen.core.blocks import Block
from confgen.core.samples import Array


@dataclass(frozen=True)
class Leg:
    """Consecutive selections for a block. The k-th holds from `start[k]` until the next start.

    It consists of the first `take[k]` items of `order` (of the sequence, if that is None), or only
    the last of them if `alone`, less those that `keep` rules out. It costs `used[k]` items.
    """

    start: Array
    take: range
    used: Array | int
    order: Array | None = None
    keep: Array | None = None
    alone: bool = False
    abstains: bool = False

    @classmethod
    def single(cls, start: float, indices: Iterable[int], used: int, abstains: bool) -> Leg:
        """One selection for a block of one example."""
        order = np.array(list(indices), np.int64).reshape(-1, 1)
        return cls(np.array([[start]]), just(len(order)), used, order, abstains=abstains)

    def costs(self) -> Array:
        return np.broadcast_to(self.used, len(self.take))

    def indices(self, k: int, column: int = 0) -> list[int]:
        """The k-th selection of one example, as ascending positions."""
        count = self.take[k]
        rows = np.arange(max(count - 1, 0) if self.alone else 0, count)
        if self.keep is not None:
            rows = rows[self.keep[rows, column]]
        return sorted((rows if self.order is None else self.order[rows, column]).tolist())


@dataclass(frozen=True)
class Picks:
    """What is picked in each column of a block."""

    mask: Array
    used: Array
    abstained: Array


def just(count: int) -> range:
    """The `take` of a leg with one selection."""
    return range(count, count + 1)


def from_minus_infinity(breakpoints: Array) -> Array:
    """The starts of the stretches that `breakpoints` separate."""
    return np.concatenate([np.full((1, breakpoints.shape[1]), -np.inf), breakpoints])


def pick(legs: Iterable[Leg], block: Block, thresholds: Array) -> Picks:
    """Each example's selection at its own threshold."""
    mask = np.zeros((block.steps, block.width), bool)
    used, abstained = np.zeros(block.width, np.int64), np.zeros(block.width, bool)
    for leg in legs:
        k = np.count_nonzero(leg.start <= thresholds, axis=0) - 1
        reached = k >= 0
        if not reached.any():
            continue
        count = leg.take.start + leg.take.step * k
        rows = np.arange(block.steps if leg.order is None else len(leg.order))[:, None]
        chosen = rows == count - 1 if leg.alone else rows < count
        if leg.keep is not None:
            chosen &= leg.keep
        if leg.order is not None:
            in_order, chosen = chosen, np.zeros_like(mask)
            np.put_along_axis(chosen, leg.order, in_order, axis=0)
        mask = np.where(reached, chosen, mask)
        used = np.where(reached, leg.costs()[k], used)
        abstained = np.where(reached, leg.abstains, abstained)
    return Picks(mask, used, abstained)


def stretches(legs: Iterable[Leg], at: float | None = None) -> Iterator[tuple[Leg, int]]:
    """For a block of one example: each selection that holds for some λ, or just the one at `at`."""
    held: tuple[Leg, int] | None = None
    for leg in legs:
        for k, start in enumerate(leg.start[:, 0]):
            if at is not None and start > at:
                break
            if held and at is None and held[0].start[held[1], 0] < start:
                yield held
            held = leg, k
    if held:
        yield held
