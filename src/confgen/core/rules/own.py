"""A user's own selector or requirement, and admissibility that was measured elsewhere."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from confgen.core.data import Block, Samples
from confgen.core.rules.requirements import Requirement, Scored
from confgen.core.rules.segments import Segment, Single, Stretch, stretches
from confgen.core.rules.selectors import Selector, checked_indices
from confgen.errors import Error
from confgen.functions import function_name


@dataclass(frozen=True)
class Custom(Selector):
    """A user's selector: `select(scores, λ)` returns the positions picked at λ.

    Give either `breakpoints(scores)`, the values of λ at which the selection changes, or a `grid`
    of the values to consider. `select` is only ever called at those values (and, with breakpoints,
    at −∞), in production too, so the promise holds even if some are left out.

    >>> latest = confgen.Custom(lambda scores, at: range(3 - int(at), 3), grid=[1, 2, 3])
    >>> samples = confgen.Samples([[0, 0, 0]] * 20, [[0, 1, 0]] * 20)
    >>> confgen.calibrate(samples, 0.9, select=latest).threshold
    2.0
    """

    select: Callable[[list[float], float], Iterable[int]]
    breakpoints: Callable[[list[float]], Iterable[float]] | None = None
    grid: Sequence[float] | None = None

    name = "custom"

    def __post_init__(self) -> None:
        if (self.breakpoints is None) == (self.grid is None):
            raise Error("A custom selector needs either `breakpoints` or `grid`, and not both.")
        if self.grid is not None:
            object.__setattr__(self, "grid", tuple(float(value) for value in self.grid))

    @property
    def vectorised(self) -> bool:
        return False

    def path(self, block: Block, at: float | None) -> Iterator[Segment]:
        scores = block.scores[:, 0].tolist()
        named = [-np.inf, *self.breakpoints(list(scores))] if self.breakpoints else self.grid
        starts = np.unique(np.array(named, float))
        if not len(starts) or np.isnan(starts).any():
            raise Error(f"A custom selector's values of λ must be numbers, not {named!r}.")
        for start in starts if at is None else starts[starts <= at][-1:]:
            picked = self.select(list(scores), float(start))
            yield Stretch(
                start, block.steps, checked_indices(picked, block.steps, self.select)
            ).segment

    def described(self) -> dict[str, Any]:
        options = super().described()
        return {name: options[name] for name in ("select", "distinct", "post") if name in options}


@dataclass(frozen=True)
class Example:
    """What a judgement may know about the example, beside the picked outputs."""

    id: Any
    input: Any
    reference: Any


@dataclass(frozen=True)
class OwnRequirement(Requirement):
    """A user's function of the picked labels."""

    function: Callable[..., float | None]

    top, vectorised = None, False

    @property
    def name(self) -> str:
        return function_name(self.function)

    def bounds(self, path: Iterable[Segment], block: Block) -> Iterator[Scored]:
        """For a block of one example. A value that cannot be known is NaN."""
        known: dict[tuple[int, ...], float] = {}
        for stretch in stretches(path, block.steps):
            key = tuple(stretch.indices)
            if not stretch.abstains and key not in known:
                returned = self.call(stretch.indices, block)
                try:
                    known[key] = np.nan if returned is None else float(returned)
                except (TypeError, ValueError):
                    raise Error(
                        f"The requirement {self.name} returned {returned!r}, not a number."
                    ) from None
            value = np.array([[known.get(key, 1.0)]])
            yield stretch.segment, value, value

    def call(self, indices: list[int], block: Block) -> float | None:
        labels = block.labels[indices, 0]
        return None if np.isnan(labels).any() else self.function(labels.tolist())

    def notes(self, selector: Selector, empties_count: bool) -> list[str]:
        return ["An empty output counts as whatever the requirement gives it."] * empties_count

    def described(self) -> dict[str, str]:
        return {"function": self.name}


class Judgement(OwnRequirement):
    """A requirement that judges the picked outputs as a whole, with no labels on the items.

    `function(outputs, example)` returns the admissibility, or None if it cannot tell.

    >>> samples = confgen.Samples([[0.2, 0.9]] * 20, outputs=[["Lyon", "Paris"]] * 20)
    >>> has_paris = confgen.Judgement(lambda outputs, example: "Paris" in outputs)
    >>> confgen.calibrate(samples, 0.9, require=has_paris).threshold
    0.2
    """

    needs_labels = False

    def call(self, indices: list[int], block: Block) -> float | None:
        samples, number = block.samples, int(block.examples[0])
        context = (samples.cell(name, samples.offsets[number]) for name in ("input", "reference"))
        example = Example(number if samples.ids is None else samples.ids[number], *context)
        return self.function(block.outputs[indices, 0].tolist(), example)


class Measured:
    """Admissibility that was measured elsewhere, as (example, λ, A) rows.

    A row holds from its λ until the example's next row. Below its first row, an example counts as
    `floor`. The policy has a threshold and a promise; the selecting is yours to do.

    >>> confgen.Measured([("a", 0.0, 0), ("a", 0.5, 1), ("b", 0.0, 1)])
    <Measured: 2 examples, 3 rows>
    """

    def __init__(self, rows: Iterable[tuple[Any, float, float | None]]) -> None:
        curves: dict[Any, dict[float, float]] = {}
        for row in rows:
            try:
                example, at, value = row
                at, value = float(at), np.nan if value is None else float(value)
            except (TypeError, ValueError):
                raise Error(f"Expected a row of (example, λ, A), not {row!r}.") from None
            if np.isnan(at) or at in curves.setdefault(example, {}):
                raise Error(f"The row {row!r} needs a λ that is a number, and new for its example.")
            curves[example][at] = value
        if not curves:
            raise Error("There are no (example, λ, A) rows.")
        at, values = np.array([row for curve in curves.values() for row in sorted(curve.items())]).T
        lengths = np.array([len(curve) for curve in curves.values()])
        self.rows = Samples.from_flat(at, values, lengths, np.fromiter(curves, object))

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"<Measured: {len(self):,} examples, {len(self.rows.scores):,} rows>"


@dataclass(frozen=True)
class Elsewhere(Selector):
    """The selector of `Measured` rows: one row is in force, and its score is its λ."""

    name, returns, never_empty, selects = "measured", "one item", True, False

    def path(self, block: Block, at: float | None) -> Iterator[Segment]:
        yield Single(block.scores, block.steps)


@dataclass(frozen=True)
class AsMeasured(Requirement):
    """The requirement of `Measured` rows, whose labels are the admissibilities."""

    name, top = "measured", None

    def bounds(self, path: Iterable[Segment], block: Block) -> Iterator[Scored]:
        return ((segment, block.labels, block.labels) for segment in path)
