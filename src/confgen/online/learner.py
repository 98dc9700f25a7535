"""One process's decisions: where a request stops, and whether it is checked.

It has no lock, clock or store, so a simulation runs the very code that serves requests.
"""

import math
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from confgen.core.rules import Rule, Vote
from confgen.formats.live_store import FullRun
from confgen.online.credit import Credit
from confgen.online.examples import Examples
from confgen.online.learned.gates import Offer
from confgen.online.plans import Plans, cheapest_plans
from confgen.task.settings import ROUTER, STUDENT

SHARE = 0.02
"""The least chance of a check."""
FIRST_EXAMPLES = 49


class _Tuning(NamedTuple):
    reserve: float
    """A factor in the credit to aim at."""
    gain: float
    at_reserve: float
    highest: float
    """The log of the rate of misses over α: its slope in the credit, at that aim, and at most."""
    stake: float
    stake_power: float
    """The share of the credit that one check may risk, and how that falls with a miss's chance."""


# The rest set only the cost. They were chosen by simulation: on the benchmarks' steady traffic,
# and for gates, which know each request's own risk, on Banking77 with GPT-4.
_OF_PLANS = _Tuning(1.3, 0.22, -0.2, 1, 0.5, -0.6)
_OF_GATES = {
    STUDENT: _Tuning(1.1, 0.3, 0.15, 0.6, 0.9, -0.35),
    ROUTER: _Tuning(1.4, 0.4, -0.03, 1, 1, -0.3),  # Its checks are dearer, so it keeps more credit.
}
_MOST_RESERVE, _MOST_CREDIT = 4, 3
"""The most credit to aim at, in missed checks; and the most that is kept, as a multiple of that."""
_LOWEST = -1.1
"""The least log of the rate of misses over α."""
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
    gate: str | None = None
    """The student or the router, if its input alone has decided."""
    risk: float | None = None
    """Its chance of a miss, by that gate."""
    probe: float | None = None
    """The chance that it has every stage run to learn from, where that is not the floor."""

    @property
    def sample_chance(self) -> float:
        return self.floor if self.probe is None else self.probe

    @property
    def is_sampled(self) -> bool:
        """Whether it runs in full whatever happens, as one of a random sample."""
        return self.coin < self.sample_chance


class Learner:
    def __init__(
        self, credit: Credit, examples: Examples, share: float, rng: random.Random
    ) -> None:
        self.credit, self.examples, self.share, self.rng = credit, examples, share, rng
        self.plans: Plans | None = None
        self.requests = 0
        self._due, self._since = FIRST_EXAMPLES, 0

    def route(
        self, may_try: bool = True, offers: Sequence[Offer] = (), probe: float | None = None
    ) -> Route:
        """Choose a plan that misses a little less than α while credit is short, and else more.

        The gates' `offers` come first. Unless it `may_try` a cheap stage, a request that none of
        them takes goes straight to the full run. `probe` is given where there is a router.
        """
        credit, coin, plans = self.credit, self.rng.random(), self.plans
        self.requests += 1
        floor = max(self.share, 1 / (1 + credit.alpha * credit.requests))
        # Under a router, only its gate knows whether this client may wait for a reply's score.
        first = offers[0].gate if offers else plans if probe is None else None
        tuning = _OF_GATES[offers[0].gate.frontier.name] if offers else _OF_PLANS
        rate = self._rate(first.check_price, tuning) if first else 0
        for offer in offers:
            threshold, rate = offer.gate.at(rate)
            if route := self._through(offer, threshold, coin, floor):
                return route
            rate *= offer.is_kept is not False
        if not may_try:
            return Route(None, 1, 1)
        if plans is None:
            floor = 1 if self.examples.count < FIRST_EXAMPLES else floor
        route = self._by(plans, rate, coin, floor) if plans and rate else Route(None, coin, floor)
        return route._replace(probe=probe)

    def _rate(self, check_price: float, tuning: _Tuning) -> float:
        """Choose the rate of misses to aim at. The dearer a check, the more credit is kept."""
        credit, most = self.credit, _MOST_RESERVE / min(self.share, SHARE)
        # A long easy spell must not pay for a long bad one.
        credit.balance = min(credit.balance, _MOST_CREDIT * most)
        earned = credit.alpha * credit.requests
        reserve = min(tuning.reserve * check_price * math.sqrt(earned + 1), most)
        level = tuning.at_reserve + tuning.gain * check_price * (credit.room / reserve - 1)
        return credit.alpha * math.exp(min(max(level, _LOWEST), tuning.highest))

    def _through(self, offer: Offer, threshold: float, coin: float, floor: float) -> Route | None:
        """Let a gate answer, if that pays. A conversation stays where it was, if it can."""
        (gate, risk, is_kept), credit = offer, self.credit
        name, break_even = gate.frontier.name, gate.frontier.break_even
        if risk >= 1 or is_kept is False or break_even <= 0:
            return None
        route = Route(-math.inf, coin, floor, is_unseen=True, gate=name, risk=risk, probe=0)
        if gate.is_unchecked:
            is_drawn = is_kept or self.rng.random() < 2 * credit.alpha
            return route._replace(is_paid=True) if is_drawn and credit.pay_for_miss() else None
        is_taken = (is_kept or risk <= threshold) and self._chance(route, risk) < break_even
        return route if is_taken else None

    def _by(self, plans: Plans, rate: float, coin: float, floor: float) -> Route:
        credit, risk = self.credit, plans.unseen_risk
        threshold, direct, break_even, is_unseen = plans.at(rate)
        if is_unseen and break_even > 0 and break_even * (1 - risk) < _CHECKS_A_MISS * risk:
            # Checks would cost more than the hits that they find can save, so this is a random mix
            # in which all count as misses. The less a better plan could save, the rarer its probes.
            floor = self.share / 2 * break_even
            if coin >= floor and self.rng.random() < 2 * credit.alpha and credit.pay_for_miss():
                return Route(threshold, 1, floor, is_unseen=True, is_paid=True)
            direct = 1
        if (
            max(floor, credit.least_chance(_OF_PLANS.stake)) > break_even
            or self.rng.random() < direct
        ):
            return Route(None, coin, floor)
        return Route(threshold, coin, floor, is_unseen)

    def stop_early(self, route: Route, stop_score: float | None) -> float | None:
        """Count a request that would stop early. If it is to be checked, return the chance it had.

        The caller must then settle it with the credit. One that goes out unseen has no score.
        """
        self.credit.earn()
        risk = route.risk or (self.plans.risk(stop_score) if self.plans else self.credit.alpha)
        if route.coin >= (chance := self._chance(route, risk)):
            return None
        self.credit.hold(chance)
        return chance

    def _chance(self, route: Route, risk: float) -> float:
        """Choose the chance of a check. Checks go where the misses are, which steadies the plan."""
        risk = max(risk / self.credit.alpha, 1e-9)
        tuning = _OF_GATES[route.gate] if route.gate else _OF_PLANS
        stake = min(tuning.stake * risk**tuning.stake_power, 1)
        return max(route.floor, self.credit.least_chance(stake), min(_CARE * math.sqrt(risk), 1))

    def add(self, run: FullRun) -> None:
        self.examples.add(run, self.requests)

    def fade(self) -> None:
        """Let new examples soon outweigh the old ones, since something is known to have changed."""
        self.examples.fade(FIRST_EXAMPLES)
        self._due, self._since = self.examples.count + 10, self.examples.count

    def refit(self, rule: Rule, judging: float = 0) -> Callable[[], Plans] | None:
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
            cheapest_plans, rule, samples, weights, first_costs, draws, alpha, self.share, judging
        )
