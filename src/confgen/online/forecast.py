"""What a process would save outside shadow mode: its `Learner`, run on its own examples."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from confgen.core.curves.step_functions import step_functions
from confgen.core.data import Array, Block, Samples
from confgen.core.rules import Rule, spent, spent_in_rounds
from confgen.online.credit import Credit
from confgen.online.examples import Examples
from confgen.online.learned.gates import Frontier, Offer, gates_before
from confgen.online.learner import Learner, Route
from confgen.online.plans import cheapest_plans
from confgen.task.settings import STUDENT

GAMMAS, HORIZON = (0.9, 0.95, 0.98, 0.99), 20_000
"""A forecast is for this many requests, since checks get rarer as the credit grows."""
_EXAMPLES_A_RUN, _MOST_RUNS = 300, 6
"""Runs differ by their coins. With more examples, it is worth averaging more of them."""


@dataclass(frozen=True)
class Evidence:
    rule: Rule
    weighted: tuple[Samples, Array, Array] | None
    """The examples of the models' stages, if a plan can use them."""
    frontiers: Sequence[Frontier] = ()
    judging: float = 0
    """What a judge adds to a check, as a share of the full run's cost."""
    probe: float | None = None


def forecast(evidence: Evidence, credits: list[Credit], share: float) -> list[float]:
    """For each opening credit, find the share of the full run's cost that would be saved."""
    replay = Replay(evidence, share)
    runs = min(1 + replay.examples // _EXAMPLES_A_RUN, _MOST_RUNS)
    return [float(np.mean(replay.savings(opening, runs))) for opening in credits]


class Replay:
    """Sends simulated requests, drawn from the evidence, through the code that decides live."""

    def __init__(self, evidence: Evidence, share: float, horizon: int = HORIZON) -> None:
        self._evidence, self._share, self._horizon = evidence, share, horizon
        self._weights, self._first_costs, self._direct = np.ones(1), np.ones(1), [1.0]
        self.answered = Counter[str | None]()
        """Over all runs, the early answers: by the student, or under None by a model."""
        self._at = cache(self._outcomes)
        if evidence.weighted:
            (self._samples, self._weights, self._first_costs) = evidence.weighted
            samples, selector = self._samples, evidence.rule.selector
            everyone, rng = np.arange(len(samples)), np.random.default_rng(0)
            block = Block(samples, everyone, samples.budget, rng.random(len(samples)))
            self._curves = step_functions(block, evidence.rule, None, sizes=True)
            assert selector.stop_score is not None
            self._peaks = selector.stop_score.peaks(block)
            last = selector.generates(samples.budget, in_full=True)
            alone = spent(samples, last, everyone, at_once=True)
            assert alone is not None
            self._direct = alone.tolist()
        self.examples = max([len(self._weights), *(own.examples for own in evidence.frontiers)])

    def savings(self, opening: Credit, runs: int, resampled: bool = False) -> list[float]:
        """Find each run's saving. If `resampled`, they differ as other examples would have."""
        evidence, plans, savings = self._evidence, None, []
        if evidence.weighted:
            terms = self._curves.block.draws, opening.alpha, self._share, evidence.judging
            plans = cheapest_plans(evidence.rule, *evidence.weighted, *terms)  # type: ignore[arg-type]
        gates = gates_before(evidence.frontiers, plans, opening.alpha)
        for seed in range(runs):
            rng = np.random.default_rng(seed * resampled)
            rows = self._drawn(self._weights, len(self._weights) * resampled, rng)
            seen = [
                self._drawn(own.shares, own.examples * resampled, rng) for own in evidence.frontiers
            ]
            examples, coins = Examples(range(1), []), random.Random(seed)
            learner, total = Learner(replace(opening), examples, self._share, coins), 0.0
            learner.plans = plans
            for row, *places in zip(rows, *seen, strict=True):
                pairs = [*zip(gates, places, strict=True)]
                offers = [Offer(gate, gate.frontier.risks[place]) for gate, place in pairs]
                route = learner.route(bool(plans or evidence.probe), offers, evidence.probe)
                if route.gate:
                    (own, place), *_ = (one for one in pairs if one[0].frontier.name == route.gate)
                    total += self._direct[row] * self._gated(learner, route, own.frontier, place)
                else:
                    total += self._cost(learner, route, row)
            savings.append(1 - total / sum(self._direct[row] for row in rows))
        return savings

    def _drawn(self, weights: Array, examples: int, rng: np.random.Generator) -> list[int]:
        """Draw each row as often as its weight says, so that only the coins are left to chance."""
        if examples:
            weights = weights * rng.gamma(examples / len(weights), size=len(weights))
        places = (np.arange(self._horizon) + 0.5) / self._horizon * weights.sum()
        return list(rng.permutation(np.searchsorted(weights.cumsum(), places)).tolist())

    def _gated(self, learner: Learner, route: Route, frontier: Frontier, place: int) -> float:
        """Price a request that a gate takes, as a share of its full run."""
        if route.is_paid or not (chance := learner.stop_early(route, None)):
            self.answered[STUDENT if route.gate == STUDENT else None] += 1
            return frontier.cost
        learner.credit.settle(chance, bool(frontier.missed[place]))
        return frontier.cost + frontier.check

    def _cost(self, learner: Learner, route: Route, row: int) -> float:
        credit, direct, evidence = learner.credit, self._direct[row], self._evidence
        whole = self._at(math.inf)[row][0] if evidence.weighted else direct
        judging = evidence.judging * direct
        if route.threshold is None:
            credit.earn()
            return float(whole + judging if route.is_sampled else min(whole, direct))
        cost, score, missed = self._at(route.threshold)[row]
        cost, score = (self._first_costs[row], None) if route.is_unseen else (cost, score)
        if score == math.inf:
            credit.earn()
            cost += judging * route.is_sampled
        elif not route.is_paid and (chance := learner.stop_early(route, score)):
            credit.settle(chance, bool(missed))
            cost = whole + judging
        else:
            self.answered[None] += 1
        return float(cost)

    def _outcomes(self, threshold: float) -> list[Any]:
        """List each example's cost, stop score and whether it is a miss."""
        curves, block = self._curves, self._curves.block
        rows, everyone = (curves.start <= threshold).sum(axis=0) - 1, block.examples
        items = np.broadcast_to(curves.used, curves.start.shape)[rows, everyone]
        selector, limit = self._evidence.rule.selector, np.array(threshold)
        costs = spent_in_rounds(self._samples, selector, everyone, items, limit, block.draws)
        assert costs is not None
        scores = np.where(rows < block.steps - 1, self._peaks[rows, everyone], np.inf)
        return [*np.column_stack([costs, scores, 1 - curves.low[rows, everyone]]).tolist()]
