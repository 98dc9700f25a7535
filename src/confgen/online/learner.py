"""One process's decisions: where a request stops, and whether it is checked.

It has no lock, clock or store, so a simulation runs the very code that serves requests.
"""

import math
import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from confgen.core.rules import Rule, Vote
from confgen.formats.live_store import FullRun
from confgen.online.credit import Credit
from confgen.online.examples import Examples
from confgen.online.plans import Plans, cheapest_plans

SHARE = 0.02
"""The least chance of a check."""
FIRST_EXAMPLES = 49
# The rest set only the cost. They were chosen by simulation, on the benchmarks' steady traffic.
_RESERVE, _MOST_RESERVE, _MOST_CREDIT = 1.3, 4, 3
"""The credit to aim at: a factor; at most so many missed checks; and the most that is kept."""
_GAIN, _AT_RESERVE, _LOWEST, _HIGHEST = 0.22, -0.2, -1.1, 1
"""The log of a plan's rate of misses over α: its slope in the credit, and three values."""
_STAKE, _STAKE_POWER = 0.5, -0.6
"""The share of the credit that one check may risk, and how that falls as a miss gets likelier."""
_CARE = 0.02
"""The least chance of a check for a request that misses at the rate α."""
_CHECKS_A_MISS = 0.3
"""About how many checks it takes to count one miss of the first item unseen."""


class Route(NamedTuple):
    """What is decided when a request arrives, without a look at it."""

    threshold: float | None
    """None if it goes straight to the full run."""
    coin: float
    """It is checked if this is below its chance, which never depends on it."""
    floor: float
    """The least that this chance can be."""
    is_unseen: bool = False
    """Whether the first item is its answer, whatever that is like."""
    is_paid: bool = False
    """Whether it has been counted as a miss, and so needs no check."""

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
        self._due, self._since = FIRST_EXAMPLES, 0

    def route(self, may_try: bool = True) -> Route:
        """Choose a plan that misses a little less than α while credit is short, and else more.

        Unless it `may_try` a cheap stage, the request goes straight to the full run.
        """
        credit, coin = self.credit, self.rng.random()
        self.requests += 1
        earned = credit.alpha * credit.requests
        floor = max(self.share, 1 / (1 + earned))
        if not may_try:
            return Route(None, 1, 1)
        if self.plans is None:
            return Route(None, coin, 1 if self.examples.count < FIRST_EXAMPLES else floor)
        price, risk = self.plans.check_price, self.plans.unseen_risk
        most = _MOST_RESERVE / min(self.share, SHARE)
        # A long easy spell must not pay for a long bad one.
        credit.balance = min(credit.balance, _MOST_CREDIT * most)
        reserve = min(_RESERVE * price * math.sqrt(earned + 1), most)
        level = _AT_RESERVE + _GAIN * price * (credit.room / reserve - 1)
        rate = credit.alpha * math.exp(min(max(level, _LOWEST), _HIGHEST))
        threshold, direct, break_even, is_unseen = self.plans.at(rate)
        if is_unseen and break_even > 0 and break_even * (1 - risk) < _CHECKS_A_MISS * risk:
            # Checks would cost more than the hits that they find can save, so this is a random mix
            # in which all count as misses. The less a better plan could save, the rarer its probes.
            floor = self.share / 2 * break_even
            if coin >= floor and self.rng.random() < 2 * credit.alpha and credit.pay_for_miss():
                return Route(threshold, 1, floor, is_unseen=True, is_paid=True)
            direct = 1
        if max(floor, credit.least_chance(_STAKE)) > break_even or self.rng.random() < direct:
            return Route(None, coin, floor)
        return Route(threshold, coin, floor, is_unseen)

    def stop_early(self, route: Route, stop_score: float | None) -> float | None:
        """Count a request that would stop early. If it is to be checked, return the chance it had.

        The caller must then settle it with the credit. One that goes out unseen has no score.
        """
        credit = self.credit
        credit.earn()
        # Checks go where the misses are, which steadies the credit and the plan.
        risk = self.plans.risk(stop_score) / credit.alpha if self.plans else 1
        stake = min(_STAKE * risk**_STAKE_POWER, 1)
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

    def refit(self, rule: Rule) -> Callable[[], Plans] | None:
        """Return the work of finding new plans, if that is due. It may run on another thread."""
        if (count := self.examples.count) < self._due:
            return None
        self._due = count + max(min(count - self._since, self.examples.size) // 12, 10)
        alpha = self.credit.alpha
        rng = np.random.default_rng(self.rng.getrandbits(64))
        samples, weights, first_costs = self.examples.weighted(
            self.requests, alpha, rng if isinstance(rule.selector, Vote) else None
        )
        draws = rng.random(len(samples))
        return partial(
            cheapest_plans, rule, samples, weights, first_costs, draws, alpha, self.share
        )
