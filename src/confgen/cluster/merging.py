"""Adding the summed curves of parts that are too many to hold at once.

Summed curves add. They are added first at a sample of their breakpoints, which shows between which
two the threshold lies, and then at every breakpoint in between. So the threshold is exact, and
memory holds one part and a short curve.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce

import numpy as np

from confgen.core.curves.sums import Sum, Sums, check_room
from confgen.core.data import Array
from confgen.core.guarantees import Guarantee

SAMPLED = 2000
"""About this many of each part's breakpoints go into the first sum."""


def merged(parts: Callable[[], Iterable[Sums]], guarantee: Guarantee) -> Sums:
    """The sum of `parts()`, which is called several times."""
    points = [np.array([-np.inf])]
    for part in parts():
        # The last point at which anything is answered, which is where the ceiling is read.
        points += [part.answered.at[-1:], np.nextafter(part.answered.at[-1:], -np.inf)]
        for at in _breakpoints(part):
            # Between two points, only a rising curve is sure to do nothing unseen.
            stride = len(at) // SAMPLED + 1 if part.monotone == "enforce" else 1
            points += [at[::stride].copy(), at[-1:].copy()]
    grid = np.unique(np.concatenate(points))
    coarse = _summed(parts(), grid)
    found = [guarantee.threshold(one) for one in (coarse, coarse.best) if one]
    gaps = [(grid[grid < end].max(initial=-np.inf), end) for end in found if isinstance(end, float)]
    for part in parts():
        points += [
            at[(start < at) & (at < end)] for at in _breakpoints(part) for start, end in gaps
        ]
    return _summed(parts(), np.unique(np.concatenate(points)))


def _breakpoints(part: Sums) -> list[Array]:
    return [one.admissibility.at for one in (part, part.best) if one]


def _summed(parts: Iterable[Sums], at: Array) -> Sums:
    def added(one: Sum | None, other: Sum | None) -> Sum:
        """A term that a part lacks is 0 there."""
        return Sum(at, np.sum([curve.value(at) for curve in (one, other) if curve], axis=0))

    def both(one: Sums, other: Sums) -> Sums:
        n, top, names = one.n + other.n, max(one.top, other.top), {*one.terms, *other.terms}
        check_room(top - float(one.floor), n)
        return replace(
            one,
            terms={name: added(one.terms.get(name), other.terms.get(name)) for name in names},
            answered=added(one.answered, other.answered),
            n=n,
            examples=n,
            top=top,
            whole=one.whole and other.whole,
            zero_or_one=one.zero_or_one and other.zero_or_one,
            rising=one.rising and other.rising,
            best=both(one.best or one, other.best or other) if one.best or other.best else None,
        )

    return reduce(both, parts)
