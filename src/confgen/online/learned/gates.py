"""Gates: which requests to answer early by their input alone, at each rate of misses.

A gate stands before the rest of a plan, and shares the misses with it. It sets only the cost.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from confgen.core.data import Array
from confgen.online.plans import WORTHWHILE, Plans, nearest, rates_for
from confgen.task.settings import ROUTER

_PARTS = np.linspace(1, 0, 11)
"""The shares of the misses that a gate may take."""
_USUAL_CHANCE, _JITTER = 0.05, 1e-6
"""About how many early answers are checked; and how far a random number moves a risk."""


def untied(risks: Array | float, draws: Array | float) -> Array:
    """Break ties at random, so that a gate which knows nothing is a random mix."""
    return np.asarray(risks * (1 + _JITTER * draws))


@dataclass(frozen=True)
class Frontier:
    """A gate's examples as it would meet them, by risk. Costs are shares of the full run's."""

    name: str
    risks: Array
    """Ascending. 1 where it has no answer."""
    missed: Array
    shares: Array
    examples: int
    cost: float = 0
    """Of an early answer."""
    check: float = 1
    """What a check adds to that."""

    @classmethod
    def of(cls, name: str, risks: Array, missed: Array, weights: Array, *costs: float) -> Self:
        copies = max(500 // len(risks), 1)  # With few examples, a threshold would fall in a gap.
        risks, missed, weights = (np.tile(own, copies) for own in (risks, missed, weights))
        order = np.argsort(risks := untied(risks, np.random.default_rng(0).random(len(risks))))
        return cls(
            name,
            risks[order],
            missed[order],
            weights[order] / weights.sum(),
            len(risks) // copies,
            *costs,
        )

    @property
    def break_even(self) -> float:
        """If more than this share of the early answers is checked, the full run is cheaper."""
        return (WORTHWHILE - self.cost) / self.check

    def within(self, rates: Array) -> tuple[Array, Array, Array]:
        """For each rate, find the highest risk that is answered, and the shares of both."""
        usable = self.risks < 1
        misses, shares = (
            np.append(0, own[usable].cumsum()) for own in (self.risks * self.shares, self.shares)
        )
        places = np.searchsorted(misses, rates, "right") - 1
        thresholds = np.append(0, self.risks[usable])[places]
        # If there is room for all, so there is for any that are a little less sure.
        spare = (places == len(misses) - 1) & (places > 0)
        thresholds = np.where(spare, np.maximum(thresholds * (1 + _JITTER), 0.5), thresholds)
        return np.minimum(thresholds, 1 - _JITTER), shares[places], misses[places]


class Step(NamedTuple):
    threshold: float
    """The highest risk at which the gate answers."""
    rest: float
    """The rate of misses that is left for the other requests."""


@dataclass(frozen=True)
class Gate:
    frontier: Frontier
    rates: list[float]
    steps: list[Step]
    costs: Array
    """At each of the rates, with the rest of the plan."""
    check_price: float
    is_unchecked: bool
    """Whether checks would cost more than they can save, so that each answer counts as a miss."""

    @classmethod
    def before(cls, frontier: Frontier, rest: Array | None, alpha: float) -> Self:
        """Find the cheapest steps. `rest` is what follows costs at each rate; None for all."""
        rates = rates_for(alpha)
        thresholds, shares, misses = frontier.within(np.outer(rates, _PARTS))
        left = (rates[:, None] - misses) / np.maximum(1 - shares, 1e-9)
        left *= (left >= rates[0]) * (rest is not None)
        following = np.where(
            left > 0, np.interp(left, rates, rates * 0 if rest is None else rest), 1
        )
        own = frontier.cost + _USUAL_CHANCE * frontier.check
        costs = shares * own + (1 - shares) * following
        best = (costs / np.where(_PARTS == 1, 1, WORTHWHILE)).argmin(axis=1)
        chosen = np.arange(len(rates)), best
        steps = [*map(Step, thresholds[chosen].tolist(), left[chosen].tolist())]
        usual, low, high = (nearest(rates.tolist(), alpha * times) for times in (1, 0.5, 2))
        slope = (shares[high, 0] - shares[low, 0]) * (1 - frontier.cost) / np.log(4)
        price = np.sqrt(np.clip(frontier.check * shares[usual, 0] / max(slope, 1e-9), 2, 40))
        hits = 1 - misses[usual, 0] / shares[usual, 0] if shares[usual, 0] else 0
        is_unchecked = frontier.name == ROUTER and hits * frontier.break_even < _USUAL_CHANCE
        return cls(frontier, rates.tolist(), steps, costs[chosen], float(price), bool(is_unchecked))

    def at(self, rate: float) -> Step:
        return self.steps[nearest(self.rates, rate)] if rate else Step(0, 0)


def gates_before(frontiers: Sequence[Frontier], plans: Plans | None, alpha: float) -> list[Gate]:
    """Put each gate before the next, and the last before the plans, or before the full run."""
    gates, rest = list[Gate](), np.array(plans.costs) if plans else None
    for frontier in reversed(frontiers):
        gates.insert(0, Gate.before(frontier, rest, alpha))
        rest = gates[0].costs
    return gates


class Offer(NamedTuple):
    """A gate's view of one request."""

    gate: Gate
    risk: float
    is_kept: bool | None = None
    """Whether the turn before it in its conversation went through the gate, if that is known."""
