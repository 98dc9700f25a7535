"""The cheapest way to answer at each rate of misses, by weighted examples. It sets only the cost.

A plan stops at a threshold, and may send a random share of the requests straight to the full run.
That covers a cheap stage whose score decides, a random mix, and the last stage alone. Where no
score helps, the first item goes out unseen: it needs no scorer, and can stream.
"""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from confgen.core.curves.step_functions import StepFunctions, step_functions
from confgen.core.data import Array, Block, Samples
from confgen.core.rules import Rule, spent, spent_in_rounds

_STEP = 2**0.25
"""From each rate that has a plan to the next."""
_LOWEST = 1 / 4
WORTHWHILE = 0.97
"""A plan must cost less than this share of a simpler one."""
_CHECK_PRICES = 2, 40
_MOST_UNANSWERED = 0.02
"""If more of the first items have no answer, none goes out unseen."""
_BANDS = (0.1, 0.3, 0.6)
"""Where to split the requests that stop early, from the least sure up."""


class Choice(NamedTuple):
    threshold: float
    direct: float
    """The share of the requests that go straight to the full run."""
    break_even: float
    """If more than this share of the early answers is checked, the full run alone is cheaper."""
    is_unseen: bool = False


@dataclass(frozen=True)
class Plans:
    rule: Rule
    rates: list[float]
    choices: list[Choice]
    """For each of the ascending rates of misses."""
    costs: list[float]
    """Theirs, as shares of the full run's."""
    edges: list[float]
    risks: list[float]
    """How often a request misses whose stop score lies below, between or above those edges."""
    unseen_risk: float
    """How often the first item misses."""
    check_price: float
    """How dear a check is beside missing a little less. The dearer, the more credit is kept."""

    def at(self, rate: float) -> Choice:
        return self.choices[nearest(self.rates, rate)]

    def risk(self, stop_score: float | None) -> float:
        if stop_score is None:
            return self.unseen_risk
        return self.risks[bisect_right(self.edges, stop_score)]


def rates_for(alpha: float) -> Array:
    """List the rates of misses that have a plan."""
    return alpha * _LOWEST * _STEP ** np.arange(math.log(1 / (alpha * _LOWEST), _STEP) + 1)


def nearest(rates: list[float], rate: float) -> int:
    return min(bisect_left(rates, rate / _STEP**0.5), len(rates) - 1)


def cheapest_plans(
    rule: Rule,
    samples: Samples,
    weights: Array,
    first_costs: Array,
    draws: Array,
    alpha: float,
    checked: float,
    judging: float = 0,
) -> Plans:
    """Find the plans. `checked` is about the share of the early answers that will be checked.

    `judging` is what a judge adds to a check, as a share of the full run's cost.
    """
    everyone, shares = np.arange(len(samples)), weights / weights.sum()
    block, selector = Block(samples, everyone, samples.budget, draws), rule.selector
    curves = step_functions(block, rule, None, sizes=True)
    rates = rates_for(alpha)
    thresholds, misses = _thresholds(curves, weights, rates)
    # The last two are the first item unseen, and the full run.
    thresholds = np.append(thresholds, [-np.inf, np.inf])
    distinct, places = np.unique(thresholds, return_inverse=True)
    rows = np.array([(curves.start <= at).sum(axis=0) - 1 for at in distinct])
    used = np.broadcast_to(curves.used, curves.start.shape)[rows, everyone]
    own = spent_in_rounds(samples, selector, everyone, used, distinct[:, None], draws)
    alone = spent(samples, selector.generates(samples.budget, in_full=True), everyone, at_once=True)
    assert own is not None
    assert alone is not None
    costs, full_cost = (own @ shares)[places], float(alone @ shares)
    goes_on = used[0] > 1
    unseen, risk = (
        len(rates),
        float(np.maximum(1 - curves.low[rows[0], everyone], goes_on) @ shares),
    )
    misses = np.append(misses, [risk, 0])
    is_offered = goes_on @ shares <= _MOST_UNANSWERED and selector.generates(samples.budget)[0]
    costs[unseen] = first_costs @ shares if is_offered else costs[-1]
    direct_cost = min(full_cost, costs[-1])
    checking = np.clip(costs[-1] - costs, 1e-12 * full_cost, direct_cost) + judging * full_cost
    break_even = (WORTHWHILE * direct_cost - costs) / checking
    costs += checked * checking
    choices, chosen_costs = [], []
    for place, rate in enumerate(rates):
        direct = 1 - rate / np.maximum(misses, rate)
        mixed = direct * direct_cost + (1 - direct) * costs
        best = int(mixed.argmin()) if mixed.min() < WORTHWHILE * costs[place] else place
        best = best if mixed[best] < WORTHWHILE * mixed[unseen] else unseen
        terms = thresholds[best], direct[best], break_even[best]
        choices.append(Choice(*np.array(terms).tolist())._replace(is_unseen=best == unseen))
        chosen_costs.append(min(float(mixed[best] / full_cost), 1))
    usual, double = (int(np.abs(rates - rate).argmin()) for rate in (alpha, 2 * alpha))
    slope = (costs[0] - costs[double]) / math.log(rates[double] / rates[0])
    price = np.clip(checking[usual] / max(slope, 1e-12 * full_cost), *_CHECK_PRICES)
    bands = _bands(curves, rule, weights, choices[usual].threshold, alpha)
    risks = *bands, max(risk, bands[1][-1])
    return Plans(rule, rates.tolist(), choices, chosen_costs, *risks, math.sqrt(price))


def _thresholds(curves: StepFunctions, weights: Array, rates: Array) -> tuple[Array, Array]:
    """For each rate, find the lowest threshold from which the weighted misses stay within it."""
    gains = np.diff(curves.low, axis=0) * weights
    starts, gains = curves.start[1:][gains != 0], gains[gains != 0]
    starts, places = np.unique(starts, return_inverse=True)
    # All steps at one λ take effect together, and at the highest no example misses.
    missed = np.append(np.bincount(places, gains)[::-1].cumsum()[::-1], 0)
    shares = np.maximum.accumulate(missed[::-1])[::-1] / weights.sum()
    first = np.searchsorted(-shares, -rates)
    return np.append(-np.inf, starts)[first], shares[first]


def _bands(
    curves: StepFunctions, rule: Rule, weights: Array, threshold: float, alpha: float
) -> tuple[list[float], list[float]]:
    """Estimate how often early answers miss, in bands of their stop score."""
    assert rule.selector.stop_score is not None
    everyone, peaks = curves.block.examples, rule.selector.stop_score.peaks(curves.block)
    rows = (curves.start <= threshold).sum(axis=0) - 1
    scores, missed = peaks[rows, everyone], 1 - curves.low[rows, everyone]
    if not (early := np.isfinite(scores) & (rows < curves.block.steps - 1)).any():
        return [], [alpha]
    scores, missed, weights = scores[early], missed[early], weights[early]
    edges = np.quantile(scores, _BANDS, weights=weights, method="inverted_cdf")
    bands, prior = np.searchsorted(edges, scores, "right"), weights.max()
    totals, misses = (
        np.bincount(bands, part, len(edges) + 1) for part in (weights, weights * missed)
    )
    # One unseen miss is shared among the bands, and a less sure band is never taken to be safer.
    risks = (misses + prior / len(totals)) / (totals + prior / (len(totals) * alpha))
    return edges.tolist(), np.maximum.accumulate(risks[::-1])[::-1].tolist()
