"""What a selector returns at given thresholds, for one example or for many."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from confgen.core.data import Array, Samples, blocks
from confgen.core.rules.costs import spent_in_rounds
from confgen.core.rules.selectors import Selector


@dataclass(frozen=True)
class Selection:
    """What a policy returns for one example.

    >>> policy = confgen.calibrate(confgen.Samples([[0.2, 0.9]] * 20, [[0, 1]] * 20), 0.9)
    >>> policy.select([0.1, 0.8], ["Lyon", "Paris"])
    Selection(indices=(0, 1), used=2, abstained=False, outputs=('Lyon', 'Paris'))
    """

    indices: tuple[int, ...]
    """The positions of the picked items, ascending."""
    used: int
    """How many items had to be generated."""
    abstained: bool
    outputs: tuple[Any, ...] | None = None
    """The picked outputs, if outputs were given."""


@dataclass(frozen=True, eq=False, repr=False)
class Selections:
    """What a policy returns for many examples: arrays, or one `Selection` at a time.

    >>> policy = confgen.calibrate(confgen.Samples([[0.2, 0.9]] * 20, [[0, 1]] * 20), 0.9)
    >>> picks = policy.apply(confgen.Samples([[0.1, 0.8], [0.7, 0.3]]))
    >>> picks.used.tolist(), picks[1].indices
    ([2, 1], (0,))
    """

    samples: Samples
    mask: Array
    """True for each picked item, in the order of `samples.scores`."""
    used: Array
    abstained: Array
    spent: Array | None = None
    """Each example's total cost, where the policy knows costs."""

    @cached_property
    def picked(self) -> Array:
        """True for each picked item, in the order in which the items, or table rows, were given."""
        if self.samples.rows is None:
            return self.mask
        picked = np.empty_like(self.mask)
        picked[self.samples.rows] = self.mask
        return picked

    @property
    def sizes(self) -> Array:
        """How many items each example gets back."""
        return np.asarray(np.add.reduceat(self.mask, self.samples.offsets[:-1], dtype=np.int64))

    @property
    def shown(self) -> Array:
        """`mask`, with the first item of each example that gets nothing: the rows of its table."""
        shown = self.mask.copy()
        shown[self.samples.offsets[:-1][self.sizes == 0]] = True
        return shown

    def __repr__(self) -> str:
        total = self.counts()
        return (
            f"<Selections: {total['picked']:,} items from {len(self):,} examples, using "
            f"{total['used'] / len(self):.2f} an example; {total['empty']:,} got nothing>"
        )

    def counts(self) -> dict[str, int]:
        """Totals over the examples."""
        flags = {
            "picked": self.mask,
            "used": self.used,
            "abstained": self.abstained,
            "empty": self.sizes == 0,
        }
        return {"examples": len(self)} | {name: int(values.sum()) for name, values in flags.items()}

    def __len__(self) -> int:
        return len(self.used)

    def __getitem__(self, example: int) -> Selection:
        example = range(len(self))[example]
        start, end = self.samples.offsets[example : example + 2]
        indices = np.flatnonzero(self.mask[start:end])
        columns = self.samples.columns
        said = next(filter(columns.has, ("output", "answer")), None)
        return Selection(
            tuple(indices.tolist()),
            int(self.used[example]),
            bool(self.abstained[example]),
            tuple(columns.values(said)[start + indices].tolist()) if said else None,
        )

    def __iter__(self) -> Iterator[Selection]:
        return map(self.__getitem__, range(len(self)))


def select_all(
    samples: Samples,
    selector: Selector,
    thresholds: Array,
    draws: Array | None = None,
    limit: int | None = None,
) -> Selections:
    """Select from each example at its own threshold. One whose threshold is NaN abstains."""
    picked = np.zeros(len(samples.scores), bool)
    used, abstained = np.zeros(len(samples), np.int64), np.isnan(thresholds)
    for block in blocks(samples, draws, limit=limit, singly=not selector.vectorised):
        examples, own = block.examples, thresholds[block.examples]
        if np.isnan(own).all():
            continue
        mask = np.zeros((block.steps, block.width), bool)
        for segment in selector.segments(block, float(own[0]) if (own == own[0]).all() else None):
            k = np.count_nonzero(segment.start <= own, axis=0) - 1
            if (reached := k >= 0).any():
                mask = np.where(reached, segment.mask(k, block.steps), mask)
                used[examples[reached]] = np.take_along_axis(segment.costs, k[None], 0)[0, reached]
                abstained[examples[reached]] = segment.abstains
        picked[samples.offsets[examples] + np.arange(block.steps)[:, None]] = mask
    paid = spent_in_rounds(samples, selector, np.arange(len(samples)), used, thresholds, draws)
    return Selections(samples, picked, used, abstained, paid)


def full_run(samples: Samples, selector: Selector) -> Selections:
    """What the selector returns at λ = ∞."""
    return select_all(samples, selector, np.full(len(samples), np.inf), np.zeros(len(samples)))
