"""One process's decisions: where a request stops, and whether it is checked.

It has no lock, clock or store, so a simulation runs the very code that serves requests.
"""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from confgen.core.rules import Rule
from confgen.formats.live_store import FullRun
from confgen.online.credit import Credit
from confgen.online.examples import Examples
from confgen.online.plans import Plans, cheapest_plans

SHARE = 0.02
"""The least chance of a check."""
FIRST_EXAMPLES = 49
_RESERVE, _MOST_RESERVE = 1.1, 4
_GAIN, _LOW, _OFF = 0.27, -1.1, -0.27
_CARE = 0.017
_STAKE, _SR = 0.45, 0.6


class Route(NamedTuple):
    """What is decided when a request arrives, without a look at it."""

    threshold: float | None
    """None if it goes straight to the full run."""
    coin: float
    """It is checked if this is below its chance, which never depends on it."""
    floor: float
    """The least that this chance can be."""

    @property
    def is_sampled(self) -> bool:
        """Whether it runs in full whatever happens, as one of a plain random sample."""
        return self.coin < self.floor


class Learner:
    def __init__(
        self, credit: Credit, examples: Examples, share: float, rng: random.Random
    ) -> None:
        self.credit, self.examples, self.share, self.rng = credit, examples, share, rng
        self.plans: Plans | None = None
        self.requests = 0
        self._due = FIRST_EXAMPLES

    def route(self) -> Route:
        """Choose a plan that misses a little less than α while credit is short, and else more."""
        credit, coin = self.credit, self.rng.random()
        self.requests += 1
        if self.plans is None:
            return Route(math.inf, coin, 1)
        earned = credit.alpha * credit.requests
        reserve = min(
            _RESERVE * self.plans.check_price * math.sqrt(earned + 1), _MOST_RESERVE / self.share
        )
        surplus = _OFF + _GAIN * self.plans.check_price * (credit.room / reserve - 1)
        threshold, direct = self.plans.at(credit.alpha * math.exp(min(max(surplus, _LOW), 1)))
        floor = max(self.share, 1 / (1 + earned))
        return Route(None if self.rng.random() < direct else threshold, coin, floor)

    def stop_early(self, route: Route, stop_score: float) -> float | None:
        """Count a request that would stop early. If it is to be checked, return the chance it had.

        The caller must then settle it with the credit.
        """
        credit = self.credit
        credit.earn()
        risk = self.plans.risk(stop_score) / credit.alpha if self.plans else 1
        stake = min(_STAKE * risk**-_SR, 1)
        chance = max(route.floor, credit.least_chance(stake), min(_CARE * math.sqrt(risk), 1))
        if route.coin >= chance:
            return None
        credit.hold(chance)
        return chance

    def add(self, run: FullRun) -> None:
        self.examples.add(run, self.requests)

    def fade(self) -> None:
        """Let new examples soon outweigh the old ones, since something is known to have changed."""
        self.examples.fade(FIRST_EXAMPLES)
        self._due, self._since = self.examples.count + 10, self.examples.count

    _since = 0

    def refit(self, rule: Rule) -> Callable[[], Plans] | None:
        """Return the work of finding new plans, if that is due. It may run on another thread."""
        if (count := self.examples.count) < self._due:
            return None
        self._due = count + max(min(count - self._since, self.examples.size) // 12, 10)
        alpha = self.credit.alpha
        samples, weights = self.examples.weighted(self.requests, alpha)
        draws = np.random.default_rng(self.rng.getrandbits(64)).random(len(samples))
        return partial(cheapest_plans, rule, samples, weights, draws, alpha, self.share)
