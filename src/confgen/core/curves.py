"""The sum of the examples' curves, exactly.

Each example's admissibility is rounded once, to a multiple of 2⁻³², and all sums are of integers.
So nothing drifts, and nothing depends on the order of the examples.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from confgen.core.samples import Array
from confgen.core.traces import Rule, Trace
from confgen.errors import Error

ONE = 1 << 32
LAYERS = 10
_CHUNK = 1 << 18


@dataclass(frozen=True)
class Shape:
    """What the bounds need to know about the curves in a sum."""

    whole: bool = True
    """Every value is a whole number, so none was rounded."""
    monotone: bool = True
    top: float = 1.0
    """No value is higher."""
    binary: bool = True
    """Every example's own admissibility is 0 or 1, before any share is applied."""


@dataclass(frozen=True)
class Curve:
    """Σ (A_i(λ) − floor) is `total[k]` / ONE from `at[k]` until `at[k + 1]`; `at[0]` is −∞."""

    at: Array
    total: Array
    shape: Shape = Shape()
    layers: tuple[Curve, ...] = ()
    """For `betting`: the sums of each tenth of the values' range, scaled to [0, 1]."""

    def value(self, at: float | Array) -> Array:
        return np.asarray(self.total[np.searchsorted(self.at, at, side="right") - 1])

    def reach(self, monotone: str) -> Array:
        """A rising curve whose first crossing of a bar is the threshold under that rule."""
        if self.shape.monotone or monotone == "enforce":
            return self.total
        return self._highest_so_far if monotone == "assume" else self._lowest_from_here

    @cached_property
    def _highest_so_far(self) -> Array:
        return np.maximum.accumulate(self.total)

    @cached_property
    def _lowest_from_here(self) -> Array:
        return np.minimum.accumulate(self.total[::-1])[::-1].copy()


@dataclass(frozen=True)
class Sums:
    """All that calibration needs from a set of examples."""

    low: Curve
    high: Curve
    """The same as `low`, unless missing labels leave room above it."""
    answered: Curve
    """How many examples get something back."""
    n: int
    """The exchangeable units: examples, or clusters."""
    examples: int
    may_answer: Curve | None = None
    """For `among_answered`: `answered`, and the sequences that were cut before they could be."""


@dataclass
class Steps:
    """Collects the steps of many curves, to be summed in one sort."""

    at: list[Array] = field(default_factory=lambda: [np.array([-np.inf])])
    delta: list[Array] = field(default_factory=lambda: [np.zeros(1, np.int64)])
    shape: Shape = Shape()

    def add(self, start: Array, values: Array, monotone: bool = True) -> None:
        """Add the curves that take the fixed-point `values` from `start` on."""
        width = start.shape[1]
        change = values[1:] - values[:-1]
        if values.shape[1] < width:
            rows = np.flatnonzero(change)
            at, delta = start[rows + 1].ravel(), np.repeat(change[rows], width)
        else:
            moves = np.flatnonzero(change != 0)
            at, delta = start[1:].take(moves), change.take(moves)
        first, delta = np.broadcast_to(values[0], width).astype(np.int64), delta.astype(np.int64)
        self.delta[0] = self.delta[0] + first.sum()
        self.at.append(at)
        self.delta.append(delta)
        old = self.shape
        self.shape = Shape(
            old.whole and not (first & (ONE - 1)).any() and not (delta & (ONE - 1)).any(),
            old.monotone and monotone,
        )

    def copy(self) -> Steps:
        return Steps(list(self.at), list(self.delta), self.shape)

    def curve(self, top: float = 1.0, binary: bool = True) -> Curve:
        """The sum. It uses the steps up, and works in place: they can outweigh the input."""
        at = _drain(self.at)
        delta = _drain(self.delta)
        total = np.argsort(at)
        at.sort()
        for start in range(0, len(total), _CHUNK):
            total[start : start + _CHUNK] = delta[total[start : start + _CHUNK]]
        del delta
        np.cumsum(total, out=total)
        last = last_of_ties(at)
        at = at[last]
        at += 0.0  # −0.0 becomes 0.0.
        return Curve(at, total[last], replace(self.shape, top=top, binary=binary))


def last_of_ties(at: Array) -> Array:
    """Steps at one λ take effect together, so a sum counts only after the last of them."""
    return np.append(at[:-1] != at[1:], True)


def fixed(values: Array, floor: Fraction | int = 0, share: Array | None = None) -> Array:
    """Values above the floor, in units of 1 / ONE: whole numbers, though still of type float."""
    scale = float(ONE) if share is None else share * ONE
    scaled = (values - float(floor) if floor else values) * scale
    return np.asarray(np.rint(scaled, out=scaled))


def counted(trace: Trace, values: Array, rule: Rule, among_answered: bool) -> tuple[Array, bool]:
    """The values that calibration adds up, and whether the examples' own curves never fall."""
    if among_answered:
        return np.where(trace.may_answer, values, float(rule.floor)), False
    least, monotone = trace.enforced(values)
    return (least if monotone or rule.monotone == "enforce" else values), monotone


def layers_of(values: Array, floor: Fraction) -> Iterator[Array]:
    scaled = (values - float(floor)) * (LAYERS / float(1 - floor))
    return (np.clip(scaled - layer, 0, 1) for layer in range(LAYERS))


def add_up(
    traces: Iterable[Trace],
    rule: Rule,
    shares: Array | None = None,
    among_answered: bool = False,
    layered: bool = False,
) -> Sums:
    """Sum the curves, each weighted by its example's share. The shares add up to the units."""
    low, answered, may_answer = Steps(), Steps(), Steps()
    high: Steps | None = None
    examples, top, binary = 0, 1.0, True
    kept: list[Trace] = []
    for trace in traces:
        share = None if shares is None else shares[trace.block.examples]
        if high is None and trace.high is not trace.low:
            high = low.copy()
        for steps, values in ((low, trace.low), (high, trace.high)):
            if steps is not None:
                top = max(top, float(values.max()))
                check_room(top - float(rule.floor), len(trace.block.samples))
                summed, monotone = counted(trace, values, rule, among_answered)
                steps.add(trace.start, fixed(summed, rule.floor, share), monotone)
        answered.add(trace.start, fixed(trace.size > 0, share=share))
        if among_answered:
            may_answer.add(trace.start, fixed(trace.may_answer))
        examples += trace.block.width
        binary = binary and bool(((trace.low == 0) | (trace.low == 1)).all())
        kept += [trace] * (layered and shares is None)
    n = examples if shares is None else round(shares.sum())
    kept = [] if binary and not rule.floor else kept
    lowest = _layered(low.curve(top, binary), [(one, one.low) for one in kept], rule)
    highest = high and _layered(high.curve(top), [(one, one.high) for one in kept], rule)
    tested = may_answer.curve() if among_answered else None
    return Sums(lowest, highest or lowest, answered.curve(), n, examples, tested)


def _layered(curve: Curve, parts: list[tuple[Trace, Array]], rule: Rule) -> Curve:
    layers = [Steps() for _ in range(LAYERS if parts else 0)]
    for trace, values in parts:
        for steps, layer in zip(
            layers, layers_of(trace.enforced(values)[0], rule.floor), strict=True
        ):
            steps.add(trace.start, fixed(layer))
    return replace(curve, layers=tuple(steps.curve() for steps in layers))


def _drain(parts: list[Array]) -> Array:
    joined = np.concatenate(parts)
    parts.clear()
    return joined


def check_room(height: float, examples: int) -> None:
    if height * examples >= 2**31:
        raise Error(
            f"Admissibilities of up to {height:g} above the floor, over {examples:,} examples, "
            "are too large to add exactly. Scale them so that the product stays below 2³¹."
        )
