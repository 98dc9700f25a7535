"""Fitting and comparing stop scores on the examples that are set aside for it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from confgen.core.curves import ONE, Curves, StepFunctions, Steps
from confgen.core.data import Array, Block, Samples, Strata, blocks, scan
from confgen.core.fitting.features import Features, Numbers, Scale
from confgen.core.fitting.model import Cost, Fitted
from confgen.core.fitting.regression import logistic, rounded
from confgen.core.rules import AnyOf, Auto, Rule, Stopping
from confgen.errors import Error

_PRUNING = (0.0, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.45)
_READING = 8.0
"""When pruning, an item that is returned counts as this many calls."""
_UNMET_RIDGE = 16.0
_RIDGE = 8.0


def fit(
    samples: Samples, part: Samples | None, rule: Rule, rng: np.random.Generator
) -> Callable[[float], Rule]:
    """Fit on `part` of the samples alone, and return the rule to calibrate for each γ."""
    request = rule.selector.stop_score
    assert isinstance(request, Auto)
    if not rule.requirement.needs_labels or rule.requirement.against_full_run:
        raise Error(
            f"`auto` learns from the items' labels, so it cannot serve {rule.requirement.name}."
        )
    if request.prune and rule.selector.returns == "one item":
        raise Error("Only prefix returns a set that can be pruned.")
    if part is None:
        for name in filter(None, [*request.features, request.cost]):
            samples.columns.numbers(name)  # A wrong name should not wait for more examples to show.
        return lambda _: _with(rule, "max-mix")
    fitting = _Fit(part, rule, request, samples.budget, rng.random(len(part)))
    winner = fitting.winner()
    if not request.prune:
        return lambda _: _with(rule, winner)
    pruned = [replace(winner, item=fitting.item_weights, prune_below=cut) for cut in _PRUNING]
    frontiers = [fitting.frontier(one, with_sizes=True) for one in pruned]

    def best_pruned(gamma: float) -> Rule:
        targets = np.clip(gamma + np.linspace(-0.04, 0.04, 5), None, frontiers[0].ceiling)
        prices = np.array([one.price(targets) for one in frontiers])
        # Pruning lowers the ceiling, and must not bring it within luck's reach of the target.
        margin = 0.57 / np.sqrt(len(part))
        prices[1:][[one.ceiling < gamma + margin for one in frontiers[1:]]] = np.inf
        return _with(rule, pruned[int(prices.argmin())])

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
class _Fit:
    samples: Samples
    rule: Rule
    request: Auto
    budget: int
    draws: Array

    def curves(self, accumulate: Fitted | str) -> Iterable[StepFunctions]:
        rule, strata = _with(self.rule, accumulate), Strata.of(self.samples)
        return Curves(self.samples, rule, strata, self.draws).computed(sizes=True)

    def winner(self) -> Fitted:
        """The cheapest candidate. Judged where it was fitted, the model has a head start."""
        base = Fitted("count", self.budget, self.features)
        sums = Scale.of(self._flat(scan(np.add, block.scores) for block in self.blocks))
        candidates = [
            self._gain_model(base)
            if self.rule.selector.returns != "one item"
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
        for curves in self.curves(candidate):
            block, start, cost = curves.block, curves.start, curves.used
            if self.request.cost:
                paid = scan(np.add, block.numbers(self.request.cost)) / self.mean_cost
                cost = np.take_along_axis(paid, np.broadcast_to(cost - 1, start.shape), 0)
            admissible.add(start, curves.enforced(curves.low)[0], block.examples)
            spent.add(start, 1.0 * cost + with_sizes * _READING * curves.size, block.examples)
        curve, unit = admissible.sum(), ONE * len(self.samples)
        return _Frontier(curve.total / unit, spent.sum().value(curve.at) / unit)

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
        return replace(raw, centres=rounded(summaries.mean(axis=0)), spreads=rounded(spreads))

    @cached_property
    def item_weights(self) -> Numbers:
        design = self._design(self.features.terms(block, latest=True) for block in self.blocks)
        labels = self._flat(block.labels for block in self.blocks)
        return logistic(design, labels, np.ones(len(labels)), _RIDGE)

    def _gain_model(self, base: Fitted) -> Fitted:
        terms, unmet, success, emphasis = [], [], [], []
        for curves in self.curves("count"):
            block = curves.block
            met = curves.enforced(curves.low)[0][: block.steps]
            top = self.budget if self.rule.requirement.top == np.inf else 1
            room = np.clip(1 - met[:-1] / top, 0, 1)
            gained = np.clip(np.diff(met, axis=0) / top / np.maximum(room, 1e-9), 0, 1)
            if self.rule.requirement == AnyOf():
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
            unmet=logistic(design, room, weights, _UNMET_RIDGE),
            success=logistic(design, self._flat(success), weights * room, _RIDGE),
            cost=self._cost_model(self.request.cost) if self.request.cost else None,
        )

    def _cost_model(self, column: str) -> Cost:
        logs = [Cost(column, ()).logs(block) for block in self.blocks]
        steps = self._flat(np.indices(one.shape)[0] for one in logs)
        cost = Cost(column, rounded(np.bincount(steps, self._flat(logs)) / np.bincount(steps)))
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


def stand_in(rule: Rule) -> Rule:
    return _with(rule, "max")


def _with(rule: Rule, accumulate: Fitted | str) -> Rule:
    assert isinstance(rule.selector, Stopping)
    return replace(rule, selector=replace(rule.selector, accumulate=accumulate))
