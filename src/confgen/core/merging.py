"""Adding the summed curves of parts that are too many to hold at once.

Summed curves add. They are added first at a sample of their breakpoints, which shows between which
two the threshold lies, and then at every breakpoint in between. So the threshold is exact, and
memory holds one part and a short curve.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from confgen.core.curves import LAYERS, Curve, Shape, Sums, check_room
from confgen.core.samples import Array
from confgen.core.targets import Search, Target
from confgen.core.traces import Rule

SAMPLED = 2000
"""About this many of each part's breakpoints go into the first sum."""


def merged(parts: Callable[[], Iterable[Sums]], rule: Rule, target: Target) -> Search:
    """The search on the sum of `parts()`, which is called several times."""
    points = [np.array([-np.inf])]
    for part in parts():
        # The last point at which anything is answered, which is where the ceiling is read.
        points += [part.answered.at[-1:], np.nextafter(part.answered.at[-1:], -np.inf)]
        for curve in (part.low, part.high):
            # Between two points, only a rising curve is sure to do nothing unseen.
            stride = len(curve.at) // SAMPLED + 1 if rule.monotone == "enforce" else 1
            points += [curve.at[::stride].copy(), curve.at[-1:].copy()]
    at = np.unique(np.concatenate(points))
    coarse = Search(_sum_at(parts(), at, rule, target.bets), rule, target)
    found = (coarse.crossing(curve) for curve in (coarse.sums.low, coarse.sums.high))
    gaps = [(at[max(int(at.searchsorted(end)) - 1, 0)], end) for end in found if end is not None]
    for part in parts():
        for curve in (part.low, part.high):
            points += [curve.at[(start < curve.at) & (curve.at < end)] for start, end in gaps]
    return Search(
        _sum_at(parts(), np.unique(np.concatenate(points)), rule, target.bets), rule, target
    )


def _sum_at(parts: Iterable[Sums], at: Array, rule: Rule, bets: bool) -> Sums:
    totals, shapes = np.zeros((3, len(at)), np.int64), []
    layers, layered = np.zeros((2, LAYERS, len(at)), np.int64), False
    n, known, high_rises = 0, True, True
    for part in parts:
        totals += [curve.value(at) for curve in (part.low, part.high, part.answered)]
        if bets:
            # Of 0/1 values, each layer is the whole.
            layers += [
                [one.value(at) for one in curve.layers or [curve]]
                for curve in (part.low, part.high)
            ]
            layered |= bool(part.low.layers)
        shapes.append(part.low.shape)
        high_rises &= part.high.shape.monotone
        n, known = n + part.n, known and part.high is part.low
    shape = Shape(
        whole=all(one.whole for one in shapes),
        monotone=all(one.monotone for one in shapes),
        top=max(one.top for one in shapes),
        binary=all(one.binary for one in shapes),
    )
    check_room(shape.top - float(rule.floor), n)
    below, above = (tuple(Curve(at, one) for one in side if layered) for side in layers)
    low, answered = Curve(at, totals[0], shape, below), Curve(at, totals[2])
    high = Curve(at, totals[1], replace(shape, monotone=high_rises), above)
    return Sums(low, low if known else high, answered, n, n)
