"""Fitting and comparing stop scores on the examples that are set aside for it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from confgen.core.accumulators import Auto
from confgen.core.auto.features import Features, Numbers, Scale
from confgen.core.auto.model import Cost, Fitted
from confgen.core.blocks import Block, blocks, scan
from confgen.core.curves import ONE, Steps, fixed
from confgen.core.samples import Array, Samples
from confgen.core.selectors import Prefix, Stopping
from confgen.core.traces import Rule, traces
from confgen.core.units import random_part
from confgen.errors import Error

FEWEST = 200
"""With fewer examples, fitting costs more than it saves, and a simple rule is used."""
MOST = 20_000
_PRUNING = (0.0, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.45)
_READING = 8.0
"""When pruning, an item that is returned counts as this many calls."""
_UNMET_RIDGE = 16.0
_RIDGE = 8.0


def request_of(rule: Rule) -> Auto | None:
    """What the user asked `auto` for, if the rule still has to be fitted."""
    request = rule.selector.stop_score
    if not isinstance(request, Auto):
        return None
    if rule.requirement.kind == "judgement":
        raise Error("`auto` learns from the items' labels, so it cannot serve a Judgement.")
    if request.prune and not isinstance(rule.selector, Prefix):
        raise Error("Only prefix returns a set that can be pruned.")
    return request


def set_aside(units: Array, rng: np.random.Generator, whole: int | None = None) -> Array:
    """A mask of the examples to fit on. `units` numbers each example, or its cluster.

    An evaluation has only part of the `whole` number at hand, and does as would be done with all.
    """
    count = len(np.unique(units))
    whole = whole or count
    if whole < FEWEST or count < FEWEST / 4:
        return np.zeros(len(units), bool)
    # Where examples are scarce, a steady threshold saves more than a better model would.
    share, round_to = (0.3, 100) if min(whole, 3 * count) >= 1500 else (0.2, 20)
    # With n + 1 a round number, (n + 1)γ is whole for the usual γ, and nothing is overshot.
    calibrating = round((count - min(share * count, MOST)) / round_to) * round_to - 1
    return random_part(units, count - calibrating, rng)


def fit(
    samples: Samples, aside: Array, rule: Rule, rng: np.random.Generator
) -> Callable[[float], Rule]:
    """Fit on the examples in `aside` alone, and return the rule to calibrate for each γ."""
    request, selector = request_of(rule), rule.selector
    assert request is not None
    assert isinstance(selector, Stopping)
    if not aside.any():
        for name in filter(None, [*request.features, request.cost]):
            samples.columns.numbers(name)  # A wrong name should not wait for more examples to show.
        return lambda _: replace(rule, selector=replace(selector, accumulate="max-mix"))
    examples = np.flatnonzero(aside)
    part = samples.take(examples[np.argsort(samples.ranks[examples])])
    trial = _Trial(part, rule, selector, request, samples.budget, rng.random(len(part)))
    winner = trial.winner()
    if not request.prune:
        return lambda _: trial.rule_with(winner)
    pruned = [replace(winner, item=trial.item_weights, prune_below=cut) for cut in _PRUNING]
    frontiers = [trial.frontier(one, with_sizes=True) for one in pruned]

    def best_pruned(gamma: float) -> Rule:
        targets = np.clip(gamma + np.linspace(-0.04, 0.04, 5), None, frontiers[0].ceiling)
        prices = np.array([one.price(targets) for one in frontiers])
        # Pruning lowers the ceiling, and must not bring it within luck's reach of the target.
        margin = 0.57 / np.sqrt(len(part))
        prices[1:][[one.ceiling < gamma + margin for one in frontiers[1:]]] = np.inf
        return trial.rule_with(pruned[int(prices.argmin())])

    return best_pruned


@dataclass(frozen=True)
class _Frontier:
    """Mean admissibility and mean cost on the fitting examples, as λ grows."""

    admissibility: Array
    cost: Array

    @property
    def ceiling(self) -> float:
        return float(self.admissibility[-1])

    def price(self, targets: Array) -> float:
        """The mean log cost of reaching the targets."""
        reached = np.searchsorted(self.admissibility, targets - 1e-9)
        return float(np.log(np.append(self.cost, np.inf)[reached]).mean())


@dataclass(frozen=True)
class _Trial:
    samples: Samples
    rule: Rule
    selector: Stopping
    request: Auto
    budget: int
    draws: Array

    def rule_with(self, accumulate: Fitted | str) -> Rule:
        return replace(self.rule, selector=replace(self.selector, accumulate=accumulate))

    def winner(self) -> Fitted:
        """The cheapest candidate. Judged where it was fitted, the model has a head start."""
        labels = self.samples.labels
        if labels is None or np.isnan(labels).any():
            first = 0 if labels is None else int(np.isnan(labels).argmax())
            raise Error(
                "`auto` needs every label of the examples that it sets aside for fitting, and that "
                f"of {self.samples.name_item(first)} is missing. To have `collect` judge them all, "
                "set accumulate = 'auto' under [rule]."
            )
        base = Fitted("count", self.budget, self.features)
        sums = Scale.of(self._flat(scan(np.add, block.scores) for block in self.blocks))
        candidates = [
            self._gain_model(base)
            if isinstance(self.selector, Prefix)
            else replace(base, kind="item", item=self.item_weights),
            replace(base, kind="max", scale=self.features.scales[0]),
            replace(base, kind="sum", scale=sums),
            base,
        ]
        if self.request.cost and candidates[0].kind == "item":
            candidates.append(replace(candidates[0], cost=self._cost_model(self.request.cost)))
        frontiers = [self.frontier(candidate) for candidate in candidates]
        lowest, ceiling = frontiers[0].admissibility[0], frontiers[0].ceiling
        targets = lowest + (ceiling - lowest) * np.linspace(0.15, 0.9, 16)
        return candidates[int(np.argmin([frontier.price(targets) for frontier in frontiers]))]

    def frontier(self, candidate: Fitted, with_sizes: bool = False) -> _Frontier:
        admissible, spent = Steps(), Steps()
        for trace in traces(self.samples, self.rule_with(candidate), self.draws, sizes=True):
            block, cost = trace.block, trace.used
            if self.request.cost:
                paid = scan(np.add, block.numbers(self.request.cost)) / self.mean_cost
                cost = np.take_along_axis(paid, np.broadcast_to(cost - 1, trace.start.shape), 0)
            admissible.add(trace.start, fixed(trace.enforced(trace.low)[0]))
            spent.add(trace.start, fixed(1.0 * cost + with_sizes * _READING * trace.size))
        curve, unit = admissible.curve(), ONE * len(self.samples)
        return _Frontier(curve.total / unit, spent.curve().value(curve.at) / unit)

    @cached_property
    def blocks(self) -> list[Block]:
        return list(blocks(self.samples))

    @cached_property
    def mean_cost(self) -> float:
        assert self.request.cost
        return float(self.samples.columns.numbers(self.request.cost).mean())

    @cached_property
    def features(self) -> Features:
        columns = tuple(self.request.features)
        values = [self._flat(block.numbers(name) for block in self.blocks) for name in columns]
        scales = tuple(map(Scale.of, [self.samples.scores.astype(float), *values]))
        raw = Features(scales, columns, self.request.answers)
        summaries = self._design(raw.summaries(block) for block in self.blocks)
        spreads = np.maximum(summaries.std(axis=0), 0.02)
        return replace(raw, centres=_numbers(summaries.mean(axis=0)), spreads=_numbers(spreads))

    @cached_property
    def item_weights(self) -> Numbers:
        design = self._design(self.features.terms(block, latest=True) for block in self.blocks)
        labels = self._flat(block.labels for block in self.blocks)
        return _logistic(design, labels, np.ones(len(labels)), _RIDGE)

    def _gain_model(self, base: Fitted) -> Fitted:
        by_count = replace(self.rule, selector=replace(self.selector, accumulate="count"))
        terms, unmet, success, emphasis = [], [], [], []
        for trace in traces(self.samples, by_count, sizes=True):
            block = trace.block
            met = trace.enforced(trace.low)[0][: block.steps]
            top = self.budget if self.rule.requirement.kind == "sum" else 1
            room = np.clip(1 - met[:-1] / top, 0, 1)
            gained = np.clip(np.diff(met, axis=0) / top / np.maximum(room, 1e-9), 0, 1)
            if self.rule.requirement.kind == "any":
                # Samples are alike, so all the later labels speak of the next one. Far less noise.
                later = scan(np.add, block.labels[::-1])[::-1][1:]
                gained = (gained + later / np.arange(block.steps - 1, 0, -1)[:, None]) / 2
            terms.append([term[:-1] for term in self.features.terms(block, latest=False)])
            unmet.append(room)
            success.append(gained)
            # Most decisions fall in the first few steps.
            emphasis.append(np.arange(1.0, block.steps)[:, None] ** -0.5 + 0 * room)
        design, room, weights = self._design(terms), self._flat(unmet), self._flat(emphasis)
        if not len(room):
            return base
        weights /= weights.mean()
        return replace(
            base,
            kind="gain",
            unmet=_logistic(design, room, weights, _UNMET_RIDGE),
            success=_logistic(design, self._flat(success), weights * room, _RIDGE),
            cost=self._cost_model(self.request.cost) if self.request.cost else None,
        )

    def _cost_model(self, column: str) -> Cost:
        logs = [Cost(column, ()).logs(block) for block in self.blocks]
        steps = self._flat(np.indices(one.shape)[0] for one in logs)
        cost = Cost(column, _numbers(np.bincount(steps, self._flat(logs)) / np.bincount(steps)))
        excess = self._flat(cost.excess(block)[:-1] for block in self.blocks)
        following = self._flat(one[1:] - cost.at(np.arange(1, len(one))[:, None]) for one in logs)
        return replace(cost, slope=float(excess @ following / (excess @ excess + 1e-9)))

    @staticmethod
    def _flat(matrices: Iterable[Array]) -> Array:
        return np.concatenate([matrix.ravel() for matrix in matrices])

    @staticmethod
    def _design(terms_by_block: Iterable[list[Array]]) -> Array:
        """One row an item and one column a term."""
        stacks = (np.stack(np.broadcast_arrays(*terms), axis=-1) for terms in terms_by_block)
        return np.concatenate([stack.reshape(-1, stack.shape[-1]) for stack in stacks])


def _logistic(design: Array, targets: Array, weights: Array, ridge: float) -> Numbers:
    """Ridge logistic regression on targets in [0, 1], by damped Newton steps."""
    penalty = np.append(1e-3, np.full(design.shape[1] - 1, ridge))
    fitted = np.zeros(len(penalty))
    fitted[0] = logit((weights @ targets + 0.5) / (weights.sum() + 1))
    for _ in range(50):
        chance = expit(design @ fitted)
        curvature = (design.T * (weights * chance * (1 - chance))) @ design + np.diag(penalty)
        slope = design.T @ (weights * (targets - chance)) - penalty * fitted
        step = np.linalg.solve(curvature, slope)
        fitted += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-4:
            break
    return _numbers(fitted)


def _numbers(values: Array) -> Numbers:
    return tuple(np.round(values, 6).tolist())
