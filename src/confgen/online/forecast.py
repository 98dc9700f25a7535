"""What a process would save outside shadow mode: its `Learner`, run on its own examples."""

import math
import random
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from confgen.core.curves.step_functions import step_functions
from confgen.core.data import Array, Block, Samples
from confgen.core.rules import Rule, spent, spent_in_rounds
from confgen.online.credit import Credit
from confgen.online.examples import Examples
from confgen.online.learner import Learner
from confgen.online.plans import cheapest_plans

GAMMAS, HORIZON = (0.9, 0.95, 0.98, 0.99), 20_000
"""A forecast is for this many requests, since checks get rarer as the credit grows."""
_EXAMPLES_A_RUN, _MOST_RUNS = 300, 6
"""Runs differ by their coins. With more examples, it is worth averaging more of them."""


def forecast(
    rule: Rule, weighted: tuple[Samples, Array, Array], credits: list[Credit], share: float
) -> list[float]:
    """For each opening credit, find the share of the full run's cost that would be saved."""
    (samples, weights, first_costs), selector = weighted, rule.selector
    rng, everyone = np.random.default_rng(0), np.arange(len(weights))
    block = Block(samples, everyone, samples.budget, draws := rng.random(len(weights)))
    curves = step_functions(block, rule, None, sizes=True)
    assert selector.stop_score is not None
    peaks, used = selector.stop_score.peaks(block), np.broadcast_to(curves.used, curves.start.shape)
    alone = spent(samples, selector.generates(samples.budget, in_full=True), everyone, at_once=True)
    assert alone is not None

    @cache
    def at(threshold: float) -> list[Any]:
        """List each example's cost, stop score and whether it is a miss."""
        rows = (curves.start <= threshold).sum(axis=0) - 1
        items, limit = used[rows, everyone], np.array(threshold)
        costs = spent_in_rounds(samples, selector, everyone, items, limit, draws)
        assert costs is not None
        scores = np.where(rows < block.steps - 1, peaks[rows, everyone], np.inf)
        return [*np.column_stack([costs, scores, 1 - curves.low[rows, everyone]]).tolist()]

    # Each example comes as often as its weight says, so that only the coins are left to chance.
    places = (np.arange(HORIZON) + 0.5) / HORIZON * weights.sum()
    order = rng.permutation(np.searchsorted(weights.cumsum(), places)).tolist()
    whole, direct = at(math.inf), alone.tolist()

    def cost_of_a_run(learner: Learner) -> float:
        credit, total = learner.credit, 0.0
        for row in order:
            if (route := learner.route()).threshold is None:
                credit.earn()
                total += whole[row][0] if route.is_sampled else min(whole[row][0], direct[row])
                continue
            cost, score, missed = at(route.threshold)[row]
            cost, score = (first_costs[row], None) if route.is_unseen else (cost, score)
            if score == math.inf:
                credit.earn()
            elif not route.is_paid and (chance := learner.stop_early(route, score)):
                credit.settle(chance, bool(missed))
                cost = whole[row][0]
            total += cost
        return total

    savings, runs = [], min(1 + len(weights) // _EXAMPLES_A_RUN, _MOST_RUNS)
    for opening in credits:
        plans, costs = cheapest_plans(rule, *weighted, draws, opening.alpha, share), []
        for seed in range(runs):
            learner = Learner(replace(opening), Examples(range(1), []), share, random.Random(seed))
            learner.plans = plans
            costs.append(cost_of_a_run(learner))
        savings.append(float(1 - np.mean(costs) / alone[order].sum()))
    return savings
