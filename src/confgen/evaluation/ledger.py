"""Every example's outcome at every λ, traced and sorted once to serve all splits and targets."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from confgen.core.curves import ONE, Curve, Shape, Sums, counted, last_of_ties, layers_of
from confgen.core.samples import Array, Samples
from confgen.core.traces import Rule, traces
from confgen.errors import Error


@dataclass(frozen=True)
class Outcomes:
    """What examples get at given thresholds. `admissibility` is NaN where a label is missing."""

    admissibility: Array
    used: Array
    size: Array


class Ledger:
    """The stretches of all examples under one rule, each example's together and in order of λ."""

    def __init__(
        self,
        samples: Samples,
        rule: Rule,
        draws: Array | None = None,
        among_answered: bool = False,
        budget: int | None = None,
        cut: Array | None = None,
    ) -> None:
        self.samples, self.rule = samples, rule
        parts, monotone = [], True
        for trace in traces(samples, rule, draws, cut, sizes=True, budget=budget):
            summed, rising = counted(trace, trace.low, rule, among_answered)
            monotone &= rising
            known = np.where(trace.low == trace.high, trace.low, np.nan)
            live = trace.live.T
            matrices = (
                trace.block.examples,
                trace.start,
                known,
                summed,
                trace.used,
                trace.size,
                trace.may_answer,
            )
            parts.append([np.broadcast_to(one, trace.start.shape).T[live] for one in matrices])
        columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        self.example, self.start, value, summed, used, size, may_answer = (
            one[order] for one in columns
        )
        self.outcomes = Outcomes(value, used.astype(float), size.astype(float))
        self.first = np.searchsorted(self.example, np.arange(len(samples)))
        binary = bool(np.isin(value[~np.isnan(value)], (0, 1)).all())
        self.shape = Shape(True, monotone, max(1.0, float(summed.max())), binary)
        self.by_start = np.argsort(self.start, kind="stable")
        self.sorted_start, self.sorted_example = (
            self.start[self.by_start],
            self.example[self.by_start],
        )
        self._admissible = self._moves(summed - float(rule.floor))
        self._answered = self._moves((size > 0) * 1.0)
        self._may_answer = self._moves(may_answer * 1.0) if among_answered else None
        self._summed = summed
        if among_answered:
            self.outcomes = replace(self.outcomes, size=np.maximum(size, may_answer) * 1.0)

    def require_labels(self) -> None:
        if len(unknown := np.flatnonzero(np.isnan(self.outcomes.admissibility))):
            raise Error(
                "Evaluation tries many thresholds, so it needs the labels that any of them could "
                "depend on. Some are missing, first in "
                f"{self.samples.name(self.example[unknown[0]])}."
            )

    def sums(self, members: Array, shares: Array | None = None, layered: bool = False) -> Sums:
        """What calibration would see of the examples at `members`, with these shares."""
        share = np.zeros(len(self.samples))
        share[members] = ONE if shares is None else shares * ONE
        curve = self._curve(self._admissible, share)
        if layered and shares is None and (self.rule.floor or not self.shape.binary):
            curve = replace(curve, layers=tuple(self._curve(one, share) for one in self._layers))
        tested = self._may_answer and self._curve(self._may_answer, share)
        n = len(members) if shares is None else round(shares.sum())
        return Sums(curve, curve, self._curve(self._answered, share), n, len(members), tested)

    @cached_property
    def _layers(self) -> list[tuple[Array, Array, Array, Array]]:
        return [self._moves(layer) for layer in layers_of(self._summed, self.rule.floor)]

    def sweep(self, examples: Array, thresholds: Array) -> Outcomes:
        """Outcomes with one row for each of `thresholds`, which all the examples share."""
        found = np.empty((len(thresholds), len(examples)), np.int64)
        current, done = self.first.copy(), 0
        ends = np.searchsorted(self.sorted_start, np.fmax(thresholds, -np.inf), "right")
        for row in np.argsort(ends):
            passed = slice(done, ends[row])
            np.maximum.at(current, self.sorted_example[passed], self.by_start[passed])
            found[row], done = current[examples], ends[row]
        return self._outcomes(found)

    def look_up(self, examples: Array, thresholds: Array) -> Outcomes:
        """Outcomes at each example's own threshold. One whose threshold is NaN abstains."""
        stride = len(self.start) + 1
        keys = self.example * stride + np.searchsorted(self.sorted_start, self.start, "right")
        wanted = examples * stride + np.searchsorted(self.sorted_start, thresholds, "right")
        found, none = (
            self._outcomes(np.searchsorted(keys, wanted, "right") - 1),
            np.isnan(thresholds),
        )
        return Outcomes(
            np.where(none, 1, found.admissibility),
            np.where(none, 0, found.used),
            np.where(none, 0, found.size),
        )

    def _outcomes(self, stretches: Array) -> Outcomes:
        whole = self.outcomes
        return Outcomes(
            whole.admissibility[stretches], whole.used[stretches], whole.size[stretches]
        )

    def _moves(self, values: Array) -> tuple[Array, Array, Array, Array]:
        """Where `values` change, in order of λ: the λ, the example, and the old and new value."""
        before = np.roll(values, 1)
        before[self.first] = 0
        moves = self.by_start[(values != before)[self.by_start]]
        return self.start[moves], self.example[moves], before[moves], values[moves]

    def _curve(self, moves: tuple[Array, Array, Array, Array], share: Array) -> Curve:
        at, example, before, after = moves
        scale = share[example]
        inside = np.flatnonzero(scale)
        scale = scale[inside]
        delta = (np.rint(after[inside] * scale) - np.rint(before[inside] * scale)).astype(np.int64)
        at = np.append(-np.inf, at[inside])
        last = last_of_ties(at)
        shape = replace(self.shape, whole=not (delta & (ONE - 1)).any())
        return Curve(at[last] + 0.0, np.append(0, delta.cumsum())[last], shape)
