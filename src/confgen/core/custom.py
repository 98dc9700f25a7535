"""The doors for selections that confgen does not know: a user's selector, and measured rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from confgen.core.blocks import Block
from confgen.core.legs import Leg
from confgen.core.samples import Samples
from confgen.core.selectors import Selector, checked_indices
from confgen.errors import Error


@dataclass(frozen=True)
class Custom(Selector):
    """A user's selector: `select(scores, λ)` returns the positions picked at λ.

    Give either `breakpoints(scores)`, the values of λ at which the selection changes, or a `grid`
    of the values to consider. `select` is only ever called at those values (and, with breakpoints,
    at −∞), in production too, so the promise holds even if some are left out.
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

    def path(self, block: Block, at: float | None) -> Iterator[Leg]:
        scores = block.scores[:, 0].tolist()
        named = [-np.inf, *self.breakpoints(list(scores))] if self.breakpoints else self.grid
        starts = np.unique(np.array(named, float))
        if not len(starts) or np.isnan(starts).any():
            raise Error(f"A custom selector's values of λ must be numbers, not {named!r}.")
        for start in starts if at is None else starts[starts <= at][-1:]:
            picked = self.select(list(scores), float(start))
            indices = checked_indices(picked, block.steps, self.select)
            yield Leg.single(start, indices, block.steps, abstains=False)


class Measured(Samples):
    """Admissibility that was measured elsewhere, as (example, λ, A) rows.

    A row holds from its λ until the example's next row. Below its first row, an example counts as
    `floor`. The policy has a threshold and a promise; the selecting is yours to do.

    >>> Measured([("a", 0.0, 0), ("a", 0.5, 1), ("b", 0.0, 1)])
    <Samples: 2 labelled examples, 3 items>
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
        flat = Samples.from_flat(at, values, lengths, np.fromiter(curves, object))
        vars(self).update(vars(flat))


@dataclass(frozen=True)
class Elsewhere(Selector):
    """The selector of `Measured` rows, whose scores are the values of λ."""

    name = "measured"

    def path(self, block: Block, at: float | None) -> Iterator[Leg]:
        yield Leg(block.scores, range(1, block.steps + 1), block.steps, alone=True)
