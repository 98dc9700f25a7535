"""Simulated traffic through the `Learner` that serves real requests, for tests and benchmarks.

So many clients each send their next request when the last has ended. A phase of a request takes a
random time that grows with its samples, so hard requests and checks end late.
"""

import heapq
import math
import random
from bisect import bisect_right
from dataclasses import dataclass, field

import numpy as np

import confgen
from confgen.core.curves.step_functions import step_functions
from confgen.core.data import Block
from confgen.formats.live_store import FullRun
from confgen.online.credit import Credit
from confgen.online.examples import Examples
from confgen.online.learner import SHARE, Learner


class Requests:
    """Each request's full run, and what it would get at every threshold."""

    def __init__(self, rng, answers, scores=None, costs=None):
        """Votes over the rows or, with `scores`, a cascade of its columns; −1 is no answer."""
        self.count, steps = np.shape(answers)
        answers = np.asarray(answers, int)
        samples = confgen.Samples(scores, answers=np.where(answers < 0, None, answers.astype(str)))
        selector = confgen.Vote() if scores is None else confgen.Cascade()
        rule = confgen.core.rules.RuleSpec(select=selector.bound_to(samples, False)).build()
        block = Block(samples, np.arange(self.count), steps, rng.random(self.count))
        curves = step_functions(block, rule, None, sizes=True)
        self.rule, self.last = rule, range(0 if scores is None else steps - 1, steps)
        self.peaks, self.same = rule.selector.stop_score.peaks(block).T, curves.low.T
        self.used = np.broadcast_to(curves.used, curves.start.shape).T
        self.votes, self.scores = block.votes.T, block.scores.T
        self.costs = np.ones(self.votes.shape) if costs is None else np.asarray(costs)
        self.spent = self.costs.cumsum(axis=1)

    def full_run(self, row, weight):
        own = (
            part[row, : self.used[row, -1]].tolist()
            for part in (self.votes, self.scores, self.costs)
        )
        return FullRun(*own, weight=weight)


@dataclass
class Result:
    """For each request, in the order in which they were decided."""

    missed: list = field(default_factory=list)
    counts: list = field(default_factory=list)
    """Whether its full run would have answered."""
    cost: list = field(default_factory=list)
    full_cost: list = field(default_factory=list)
    checks: int = 0
    learner: Learner | None = None

    @property
    def agreement(self):
        return 1 - sum(self.missed) / sum(self.counts)

    def saving(self, start=0, stop=None):
        return sum(self.full_cost[start:stop]) / sum(self.cost[start:stop])

    def worst_excess(self, gamma):
        """The most by which the misses were ever above their share."""
        return (np.cumsum(self.missed) - (1 - gamma) * np.arange(1, len(self.missed) + 1)).max()


def adversary(requests, rng):
    """Send a request that looks safe and is a miss whenever checks are about as rare as so far."""
    misses, sure = requests.same[:, 0] == 0, requests.peaks[:, 0]
    bad = np.flatnonzero(misses & (sure >= np.quantile(sure[misses], 0.9)))
    good, rarest = np.flatnonzero(~misses), [1]

    def choose(learner, number):
        chance = max(learner.credit.least_chance(), learner.share)
        rarest[0] = min(rarest[0], chance) if number else 1
        rows = bad if chance < min(1.5 * rarest[0], 0.5) else good
        return rows[rng.integers(len(rows))]

    return choose


def simulate(
    requests,
    gamma,
    seed,
    in_flight=16,
    *,
    confidence=None,
    count=None,
    choose=None,
    down=(),
    swaps=(),
    kills=(),
):
    """Serve the requests in order, or those that `choose(learner, number)` names.

    For the numbers in `down` the full run fails. At those in `swaps` another model is noticed, and
    at those in `kills` the program dies, and starts again with its examples.
    """
    rng, result, events, last = random.Random(seed), Result(), [], requests.last
    examples = Examples(last, [None] * last.stop)
    learner = Learner(Credit.opening(gamma, confidence), examples, SHARE, random.Random(~seed))
    numbers = iter(range(count or requests.count))

    def after(now, samples, *event):
        heapq.heappush(events, (now + (1 + samples / 8) * rng.lognormvariate(0, 0.4), *event))

    def arrive(now):
        if (number := next(numbers, None)) is None:
            return
        if number in swaps:
            learner.fade()
        if number in kills:
            lost, events[:] = len(events), []
            learner.credit = Credit.opening(gamma, confidence)
            for _ in range(lost):
                arrive(now)
        row, route = choose(learner, number) if choose else number, learner.route()
        at = math.inf if route.threshold is None else route.threshold
        step = min(bisect_right(requests.peaks[row], at), last.stop - 1)
        if not route.is_unseen:
            after(now, requests.used[row, step], number, row, route, step, None)
        elif not route.is_paid and (chance := learner.stop_early(route, None)):
            whole = requests.used[row, -1]
            note(row, requests.spent[row, whole - 1], False, number not in down)
            result.checks += 1
            after(now, whole, number, row, route, 0, chance)
        else:
            note(row, requests.spent[row, 0], not requests.same[row, 0], number not in down)
            after(now, 1, number, row, route, 0, 0)

    def note(row, cost, missed, counts):
        result.cost.append(cost)
        result.full_cost.append(requests.costs[row, last.start :].sum())
        result.missed.append(missed and counts)
        result.counts.append(counts)

    def learn(row, weight):
        learner.add(requests.full_run(row, weight))
        if refit := learner.refit(requests.rule):
            learner.plans = refit()

    for _ in range(in_flight):
        arrive(0)
    while events:
        now, number, row, route, step, chance = heapq.heappop(events)
        works, missed = number not in down, not requests.same[row, step]
        used, whole = requests.used[row, step], requests.used[row, -1]
        cost, full = requests.spent[row, used - 1], requests.spent[row, whole - 1]
        if chance:
            learner.credit.settle(chance, missed if works else None)
            if works:
                learn(row, 1 / chance)
        elif route.is_unseen:
            pass  # It was counted when it came.
        elif used == whole:
            skips = route.threshold is None and last.start and not route.is_sampled
            note(row, requests.costs[row, -1] if skips else full, False, works)
            if works:
                learner.credit.earn()
                if not skips:
                    learn(row, 1 / route.floor if last.start and route.threshold is None else 1)
        elif chance := learner.stop_early(route, requests.peaks[row, step]):
            note(row, full, False, works)
            result.checks += 1
            after(now, whole - used, number, row, route, step, chance)
            continue
        else:
            note(row, cost, missed, works)
        arrive(now)
    result.learner = learner
    return result
