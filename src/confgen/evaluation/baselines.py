"""What a rule has to beat: a calibrated number of items, chosen without a look at the scores."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from confgen.core.data import Array, Block, scan
from confgen.core.rules import First, Prefix, Selector, Stopping, Vote
from confgen.core.rules.segments import Nested, Segment, Single, from_minus_infinity

FIXED, MIX = "fixed k", "random mix of k"
_SHOWN = {FIXED: "fixed number of items", MIX: "mix of two numbers"}


def shown(name: str) -> str:
    """Return a rule's name as people read it. Results keep the short names as keys."""
    return _SHOWN.get(name, name)


@dataclass(frozen=True)
class BestOf(Stopping):
    """The earliest highest-scored of the first k items."""

    name, returns, endings = "best-of", "one item", ("keep",)

    def stops(self, block: Block, start: Array, used: Array) -> Segment:
        leads = block.scores > from_minus_infinity(scan(np.maximum, block.scores)[:-1])
        return Single(start, used, scan(np.maximum, np.where(leads, used[:, None] - 1, 0)))


@dataclass(frozen=True)
class Leading(Selector):
    """The first k items, with k falling as λ grows, as `filter`'s selection does."""

    name, returns = "leading", "shrinking set"

    def path(self, block: Block, at: float | None) -> Iterator[Segment]:
        counts = np.arange(-block.steps, 0.0)[:, None] + np.zeros(block.width)
        yield Nested(from_minus_infinity(counts), block.steps, sizes=range(block.steps, -1, -1))


def baselines(selector: Selector) -> dict[str, Selector]:
    """The fixed-count rules that return the same kind of thing as `selector`."""
    if isinstance(selector, Vote):
        whole = replace(selector, exhausted="keep")
        return {FIXED: replace(whole, accumulate="count"), MIX: replace(whole, accumulate="mix")}
    if not selector.selects or selector.compares:
        return {}
    if selector.returns == "shrinking set":
        return {FIXED: Leading(distinct=selector.distinct)}
    fixed: Stopping = Prefix("count", distinct=selector.distinct)
    if selector.returns == "one item":
        # A rule that keeps its last item may be unable to go back to a better one.
        stays = selector.keeps_last and not selector.abstains
        fixed = First("count", "keep") if stays else BestOf("count")
    if selector.stop_score is None:
        return {FIXED: fixed}
    return {FIXED: fixed, MIX: replace(fixed, accumulate="mix")}
