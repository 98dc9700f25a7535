"""Learn-then-Test (Angelopoulos et al. 2021) for "when it answers, it is admissible".

The thresholds come from the scores of examples that are set aside, so they are fixed before any
tested example is seen. They are tested from the most cautious down, by the fallback procedure:
a few starting points share the risk, and a test that passes hands its risk to the next threshold.
A single fixed sequence would end at its first test, where too few examples answer to tell.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from confgen.core.bounds import p_value
from confgen.core.curves import ONE, Curve
from confgen.core.samples import Array
from confgen.core.units import random_part
from confgen.errors import Error

if TYPE_CHECKING:
    from confgen.core.targets import Search

STARTS = 5


def set_aside(examples: Array, rng: np.random.Generator) -> Array:
    """A mask of the examples that supply the thresholds: a tenth, and at most 200."""
    return random_part(examples, min(200, max(1, len(examples) // 10)), rng)


def candidates(breakpoints: Array, shown: Curve) -> Curve:
    """The thresholds to test, among the set-aside examples' breakpoints, with answer counts."""
    spread = np.quantile(np.unique(breakpoints), np.linspace(0, 1, 100), method="lower")
    at = np.union1d(spread, shown.at)
    return Curve(at + 0.0, shown.value(at))


def least_certified(search: Search, admissible: Curve) -> float | None:
    """The smallest threshold at which the answers are shown to reach the target."""
    assert search.aside is not None
    assert search.sums.may_answer is not None
    if not search.bounded:
        raise Error("among_answered needs admissibilities of at most 1.")
    height = float(1 - search.rule.floor)
    mean = float(search.target.gamma - search.rule.floor) / height
    thresholds = search.aside.at
    p = p_value(
        (admissible.value(thresholds) + search.slack) / ONE / height,
        search.sums.may_answer.value(thresholds) // ONE,
        mean,
        binary=search.binary,
    )
    risks = search.risk * _starting_shares(search.aside, search.sums.n, mean, search.risk)
    certified, carried = None, 0.0
    for threshold, value, own in np.column_stack([thresholds, p, risks])[::-1].tolist():
        carried += own
        if carried and value <= carried:
            certified = threshold
        else:
            carried = 0.0
    return certified


def _starting_shares(aside: Curve, n: int, mean: float, risk: float) -> Array:
    """Each threshold's part of the risk. Starts run from the lowest answer rate that can pass."""
    fewest = math.log(risk / STARTS) / math.log(mean)
    shares = np.zeros(len(aside.at))
    for rate in np.geomspace(min(max(fewest / n, 0.02), 1), 1, STARTS):
        shares[np.flatnonzero(aside.total >= rate * aside.total.max())[-1]] += 1 / STARTS
    return shares
