"""What a rule has to beat: a calibrated number of items, chosen without a look at the scores."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from confgen.core.blocks import Block, scan
from confgen.core.legs import Leg, from_minus_infinity
from confgen.core.selectors import Filter, First, Prefix, Selector, Stopping

FIXED, MIX = "fixed k", "random mix of k"


@dataclass(frozen=True)
class BestOf(Stopping):
    """The earliest highest-scored of the first k items."""

    name = "first"
    endings = ("keep",)

    def stops(self, block: Block, start: np.ndarray) -> Leg:
        steps = np.arange(block.steps)[:, None]
        leads = block.scores > from_minus_infinity(scan(np.maximum, block.scores)[:-1])
        best = scan(np.maximum, np.where(leads, steps, 0))
        return Leg(start, range(1, block.steps + 1), steps[:, 0] + 1, best, alone=True)


@dataclass(frozen=True)
class Leading(Selector):
    """The first k items, with k falling as λ grows, as `filter`'s selection does."""

    name = "filter"

    def path(self, block: Block, at: float | None) -> Iterator[Leg]:
        counts = np.arange(-block.steps, 0.0)[:, None] + np.zeros(block.width)
        yield Leg(from_minus_infinity(counts), range(block.steps, -1, -1), block.steps)


def baselines(selector: Selector) -> dict[str, Selector]:
    """The fixed-count rules that return the same kind of thing as `selector`."""
    if isinstance(selector, Filter):
        return {FIXED: Leading(distinct=selector.distinct)}
    fixed: Stopping = Prefix("count", distinct=selector.distinct)
    if isinstance(selector, First):
        # A rule that keeps its last item may be unable to go back to a better one.
        fixed = First("count", "keep") if selector.exhausted == "keep" else BestOf("count")
    if selector.stop_score is None:
        return {FIXED: fixed}
    return {FIXED: fixed, MIX: replace(fixed, accumulate="mix")}
