"""Which of a cascade's stages are worth their cost, and one scale for how sure each is.

For each stage, a logistic regression gives the chance that its result is admissible, from its own
sureness and from which earlier stages agree with it. Stages are added while that lowers the cost.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from confgen.core.data import Array, Block, Samples, scan
from confgen.core.fitting.features import Scale
from confgen.core.fitting.regression import logistic
from confgen.core.rules import Cascade, Rule, Single, spent
from confgen.core.rules.cascade import StageSpan, Sureness, regressors
from confgen.errors import Error

_RIDGE = 1.0
_HANDICAPS = (0.0, 0.7, 1.4)
"""How much surer a stage must be if another cheap one follows, in log chance of error."""
_WORTH = 0.02
"""A further stage must lower the log of the cost by this much."""
_MOST = 4
_QUANTILES = np.linspace(0, 1, 40)
_NEAR = np.array([-0.015, 0, 0.015])


def stand_in(rule: Rule) -> Rule:
    """Only the first stage and the last."""
    assert isinstance(rule.selector, Cascade)
    first, *_, last = rule.selector.spans
    return replace(rule, selector=replace(rule.selector, spans=(first, last)))


def fit(
    samples: Samples, part: Samples | None, rule: Rule, rng: np.random.Generator
) -> Callable[[float], Rule]:
    cascade = rule.selector
    assert isinstance(cascade, Cascade)
    if samples.costs is None:
        raise Error(
            f"To choose among {len(cascade.spans)} stages, a cascade needs their costs. Name the "
            "column with --cost, give each stage a price, or name just two stages with --stage."
        )
    if not rule.requirement.vectorised:
        raise Error("With your own requirement, name just two stages: Cascade(stages=[…, …]).")
    whole = None if part is None else np.flatnonzero(part.lengths >= cascade.spans[-1].end)
    if part is None or whole is None or not len(whole):
        return lambda _: stand_in(rule)
    block = Block(part, whole, cascade.spans[-1].end, rng.random(len(part)))
    search = _Search(block, rule, cascade)
    return lambda gamma: replace(rule, selector=replace(cascade, spans=search.best(gamma)))


class _Search:
    """Stages are known by their places, and a choice of them never includes the last."""

    def __init__(self, block: Block, rule: Rule, cascade: Cascade) -> None:
        self.block, self.abstains = block, cascade.abstains
        self.results = [span.result(block) for span in cascade.spans]
        scales = (Scale.of(result.sure) for result in self.results)
        self.spans = [
            replace(span, **vars(one)) for span, one in zip(cascade.spans, scales, strict=True)
        ]
        items = np.array([result.item for result in self.results])
        ((_, values, _),) = rule.requirement.bounds([Single(items * 0.0, 0, items)], block)
        self.admissible = np.clip(values, 0, 1)
        masks = (span.mask(block.samples.budget) for span in self.spans)
        self.costs = np.array(
            [spent(block.samples, mask, block.examples, at_once=True) for mask in masks]
        )
        self.weights, self.frontier = cache(self._weights), cache(self._frontier)
        self.stage = cache(self._stage)

    def best(self, gamma: float) -> tuple[StageSpan, ...]:
        def price(chosen: tuple[int, ...], handicap: float) -> float:
            reached, cost = self.frontier(chosen, handicap if len(chosen) > 1 else 0)
            near = np.interp(gamma + _NEAR, reached, cost)
            return float(np.log(near + 1e-300).sum()) / len(near) + _WORTH * len(chosen)

        best: tuple[float, tuple[int, ...], float] = (price((), 0), (), 0)
        for _ in range(_MOST):
            others = set(range(len(self.spans) - 1)) - set(best[1])
            longer = [tuple(sorted((*best[1], other))) for other in others]
            tried = [
                (price(one, handicap), one, handicap) for one in longer for handicap in _HANDICAPS
            ]
            if best is (best := min([best, *tried])):
                break
        return self._fitted(*best[1:])

    def _fitted(self, chosen: tuple[int, ...], handicap: float) -> tuple[StageSpan, ...]:
        places = (*chosen, len(self.spans) - 1)
        spans = [
            replace(
                self.spans[place],
                weights=self.weights(places[: k + 1]),
                handicap=handicap * (k < len(chosen) - 1),
            )
            for k, place in enumerate(places if self.abstains else chosen)
        ]
        last = replace(self.spans[-1], knots=(), ranks=())
        return tuple(spans if self.abstains else [*spans, last])

    def _design(self, places: tuple[int, ...]) -> Array:
        terms = regressors([self.spans[k] for k in places], [self.results[k] for k in places])
        return np.stack(np.broadcast_arrays(*terms), axis=1)

    def _weights(self, places: tuple[int, ...]) -> tuple[float, ...]:
        ones = np.ones(self.block.width)
        return logistic(self._design(places), self.admissible[places[-1]], ones, _RIDGE)

    def _stage(self, places: tuple[int, ...], handicap: float) -> tuple[Array, Array]:
        """The stop score of the last of these stages, and its admissibility if it stops there."""
        *earlier, own = (self.spans[place] for place in places)
        spans = (*earlier, replace(own, weights=self.weights(places), handicap=handicap))
        results = [self.results[place] for place in places]
        values = Sureness(spans, self.abstains).value(results, self.block.draws)
        # Half the model's chance, so that a few lucky examples do not decide.
        chance = -np.expm1(-np.maximum(values + handicap, 0))
        return values, (self.admissible[places[-1]] + chance) / 2

    def _frontier(self, chosen: tuple[int, ...], handicap: float) -> tuple[Array, Array]:
        """The mean admissibility and cost as the threshold rises."""
        places = [*chosen, len(self.spans) - 1]
        values = np.full((len(places), self.block.width), np.inf)
        admissible = self.admissible[places]
        for k in range(len(chosen)):
            values[k], admissible[k] = self.stage(chosen[: k + 1], handicap * (k < len(chosen) - 1))
        ordered = np.sort(np.append(values[np.isfinite(values)], 0))
        # As np.quantile, which takes longer than all the rest.
        thresholds = np.interp(_QUANTILES * (len(ordered) - 1), np.arange(len(ordered)), ordered)
        passed = scan(np.maximum, values)[:-1, None] <= np.append(-np.inf, thresholds)[:, None]
        stops = passed.sum(axis=0, dtype=np.int8)
        at = stops.astype(np.intp) * self.block.width + np.arange(self.block.width)
        costs = self.costs[places].cumsum(axis=0)
        reached, cost = (one.take(at).mean(axis=1) for one in (admissible, costs))
        return np.maximum.accumulate(reached), cost
