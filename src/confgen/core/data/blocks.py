"""Examples of one length side by side, in pieces that fit the processor's cache.

All arithmetic runs on blocks, so nothing is padded to the longest example, and one sequence in
production is a block of one column that takes the same code path as calibration.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from confgen.core.data.columns import Array
from confgen.core.data.samples import Samples
from confgen.errors import Error

BLOCK_ITEMS = 1 << 16


@dataclass(frozen=True)
class Block:
    """Matrices here have one row a step and one column an example."""

    samples: Samples
    examples: Array
    steps: int
    all_draws: Array | None = None

    @property
    def width(self) -> int:
        return len(self.examples)

    @property
    def positions(self) -> Array:
        """Each row's step, as a column."""
        return np.arange(self.steps)[:, None]

    def running(self, name: str, operation: np.ufunc, rows: Array) -> Array:
        """Accumulate down the rows. `name` tells this quantity from the others."""
        return scan(operation, rows)

    def counted(self, name: str, rows: Array) -> Array:
        """For each row, how often its value has come so far in its column."""
        return repeats(rows)[0]

    def is_new(self, name: str, rows: Array) -> Array:
        """Where `counted` is 1."""
        return first_copies(rows)

    @cached_property
    def scores(self) -> Array:
        return self.matrix(self.samples.scores, float)

    @cached_property
    def labels(self) -> Array:
        if self.samples.labels is None:
            raise Error("These examples have no labels, and calibration needs them.")
        return self.matrix(self.samples.labels, float)

    @property
    def label_bounds(self) -> tuple[Array, Array]:
        """The labels with the missing ones at 0, and at 1; one array if none is missing."""
        if not (missing := np.isnan(labels := self.labels)).any():
            return labels, labels
        return np.where(missing, 0, labels), np.where(missing, 1, labels)

    @cached_property
    def outputs(self) -> Array:
        if not self.samples.columns.has("output"):
            raise Error("This rule looks at the outputs, but none were given (column 'output').")
        return self.matrix(self.samples.columns.values("output"))

    @cached_property
    def answers(self) -> Array:
        """Numbers that are equal exactly where the answers are. No answer equals only itself."""
        return np.where(self.votes < 0, self.positions, self.votes)

    @cached_property
    def votes(self) -> Array:
        """As `answers`, but −1 for every item with no answer."""
        return self.matrix(self.samples.answers)

    @cached_property
    def copies(self) -> Array:
        """Numbers that are equal exactly where the outputs are."""
        if self.outputs.dtype.kind in "biuf":
            return self.outputs
        seen: dict[Any, int] = {}
        try:
            codes = [seen.setdefault(output, len(seen)) for output in self.outputs.ravel()]
        except TypeError as error:
            raise Error(f"Outputs must be hashable to be compared: {error}.") from None
        return np.reshape(codes, self.outputs.shape)

    @property
    def draws(self) -> Array:
        """One uniform number for each example, to break ties with."""
        assert self.all_draws is not None
        return self.all_draws[self.examples]

    def numbers(self, name: str) -> Array:
        """A further numeric column."""
        values = self.matrix(self.samples.columns.numbers(name), float)
        self.refuse(~np.isfinite(values), f"has no finite {name!r}")
        return values

    def matrix(self, flat: Array, dtype: type | None = None) -> Array:
        """This block's part of a flat array."""
        starts = self.samples.offsets[self.examples]
        size = self.width * self.steps
        if starts[-1] + self.steps - starts[0] == size:
            part = flat[starts[0] : starts[0] + size].reshape(self.width, self.steps).T
        else:
            part = flat[starts + np.arange(self.steps)[:, None]]
        return np.ascontiguousarray(part, dtype)

    def refuse(self, bad: Array, problem: str) -> None:
        """Raise an error that names the first item at which `bad` is true, if there is one."""
        if bad.any():
            column, step = np.argwhere(bad.T)[0]
            item, example = self.positions[step, 0] + 1, self.samples.name(self.examples[column])
            raise Error(f"In these data, item {item} of {example} {problem}.")


@dataclass(frozen=True)
class Newest(Block):
    """Only the latest item of one growing sequence, so that each item takes the same time.

    `carried` stands for the earlier ones: what each running quantity was after the item before.
    """

    step: int = 0
    carried: dict[str, Any] = field(default_factory=dict)

    @property
    def positions(self) -> Array:
        return np.array([[self.step]])

    def running(self, name: str, operation: np.ufunc, rows: Array) -> Array:
        self.carried[name] = total = operation(self.carried[name], rows) if self.step else rows
        return total

    def counted(self, name: str, rows: Array) -> Array:
        counts, value = self.carried.setdefault(name, Counter()), rows.item()
        counts[value] += 1
        return np.array([[counts[value]]])

    def is_new(self, name: str, rows: Array) -> Array:
        return np.asarray(self.counted(name, rows) == 1)


def blocks(
    samples: Samples,
    draws: Array | None = None,
    members: Array | None = None,
    *,
    limit: int | None = None,
    singly: bool = False,
) -> Iterator[Block]:
    """Cover the examples at the ascending `members`, leaving out the items after `limit`."""
    lengths = samples.lengths if limit is None else np.minimum(samples.lengths, limit)
    order = np.argsort(lengths if members is None else lengths[members], kind="stable")
    order = order if members is None else members[order]
    for examples in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        steps = int(lengths[examples[0]])
        width = 1 if singly else max(1, BLOCK_ITEMS // steps)
        for start in range(0, len(examples), width):
            yield Block(samples, examples[start : start + width], steps, draws)


def scan(operation: np.ufunc, rows: Array, out: Array | None = None) -> Array:
    """`operation.accumulate` down the rows: the same bits, but much faster for wide blocks."""
    if rows.shape[1] < 128:
        return operation.accumulate(rows, axis=0, out=out)
    out = np.empty_like(rows) if out is None else out
    out[0] = rows[0]
    for step in range(1, len(rows)):
        operation(out[step - 1], rows[step], out=out[step])
    return out


def gather(matrix: Array, order: Array | None) -> Array:
    """Each column of `matrix`, rearranged by the same column of `order`."""
    if order is None:
        return matrix
    width = matrix.shape[1]
    return np.asarray(matrix.take(order * width + np.arange(width)))


def first_copies(answers: Array) -> Array:
    """True where no earlier row of the column holds the same value."""
    order = np.argsort(answers, axis=0, kind="stable")
    ranked = gather(answers, order)
    first = np.ones(answers.shape, bool)
    np.put_along_axis(first, order[1:], ranked[1:] != ranked[:-1], axis=0)
    return first


def repeats(answers: Array) -> tuple[Array, Array]:
    """For each row: how often its value has come so far in its column, and in which row first."""
    order, rows = np.argsort(answers, axis=0, kind="stable"), np.arange(len(answers))[:, None]
    ranked = gather(answers, order)
    begins = np.vstack([np.ones((1, answers.shape[1]), bool), ranked[1:] != ranked[:-1]])
    run_starts = scan(np.maximum, np.where(begins, rows, 0))
    counts, firsts = np.empty((2, *answers.shape), np.int64)
    np.put_along_axis(counts, order, rows - run_starts + 1, axis=0)
    np.put_along_axis(firsts, order, gather(order, run_starts), axis=0)
    return counts, firsts
