"""Each example's admissibility A(λ) under a rule, as a table of stretches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from confgen.core.blocks import Block, blocks, scan
from confgen.core.legs import from_minus_infinity
from confgen.core.requirements import OwnRequirement, Picked, Requirement
from confgen.core.samples import Array, Samples
from confgen.core.selectors import Filter, Prefix, Selector, Stopping
from confgen.errors import Error, check_choice

MONOTONE = ("enforce", "average", "assume")
CUT_EVIDENCE = 24
"""This many sequences that end at their first admissible item are no coincidence."""


@dataclass(frozen=True)
class Rule:
    """Everything that turns an example into its curve."""

    selector: Selector
    requirement: Requirement
    monotone: str = "enforce"
    floor: Fraction = Fraction(0)

    def __post_init__(self) -> None:
        check_choice("`monotone` rule", self.monotone, MONOTONE)
        if self.selector.abstains and self.requirement.kind == "sum":
            raise Error(
                "An abstention counts as admissible, which has no meaning for the requirement "
                "`sum`. Use at-least:K, or exhausted='keep'."
            )


@dataclass(frozen=True)
class Trace:
    """Row k describes each example of a block from `start[k]` until `start[k + 1]`.

    A row is empty where the next begins at the same λ. `low` and `high` enclose A, and are one
    array unless something is unknown. The other matrices have one column if all examples agree.
    """

    block: Block
    start: Array
    low: Array
    high: Array
    size: Array
    used: Array

    @property
    def live(self) -> Array:
        live = np.ones(self.start.shape, bool)
        np.less(self.start[:-1], self.start[1:], out=live[:-1])
        return live

    def enforced(self, values: Array) -> tuple[Array, bool]:
        """The minimum of `values` over λ' ≥ λ, and whether that changed nothing."""
        if (values[1:] >= values[:-1]).all():
            return values, True
        live = self.live
        least = scan(np.minimum, np.where(live, values, np.inf)[::-1])[::-1]
        return least, not (live & (least < values - 2.0**-40)).any()


def traces(
    samples: Samples,
    rule: Rule,
    draws: Array | None = None,
    cut: Array | None = None,
    *,
    sizes: bool = False,
    budget: int | None = None,
) -> Iterator[Trace]:
    """Trace every example. Those marked in `cut` are taken to go on in some unknown way.

    Without `sizes`, a trace may tell only whether a selection is empty, not how large it is.
    """
    singly = not rule.selector.vectorised or isinstance(rule.requirement, OwnRequirement)
    for block in blocks(samples, draws, budget=budget, singly=singly):
        trace = (None if sizes else _filter_all(block, rule)) or _trace(block, rule)
        if cut is not None and cut[block.examples].any():
            trace = _continued(trace, rule, cut[block.examples])
        yield trace


def cut_short(samples: Samples) -> Array | None:
    """The sequences that visibly ended because of a label, if there are any."""
    if samples.logged:
        raise logged_error()
    if samples.labels is None or samples.lengths.min() == samples.budget:
        return None
    return visibly_cut(samples.lengths, *endings(samples), np.ones(len(samples), int))


def endings(samples: Samples) -> tuple[Array, Array]:
    """Whether each example has an admissible item, and whether it ends at the first one."""
    assert samples.labels is not None
    good = samples.labels >= 0.5
    count = np.add.reduceat(good, samples.offsets[:-1], dtype=np.int64)
    return count > 0, (count == 1) & good[samples.offsets[1:] - 1]


def visibly_cut(lengths: Array, good: Array, stopped: Array, counts: Array) -> Array | None:
    """`cut_short` for kinds of example, of which there are `counts`."""
    short = lengths < lengths.max()
    for suspects in (short, good):
        if short.any() and counts[suspects].sum() >= CUT_EVIDENCE and stopped[suspects].all():
            return np.asarray(stopped & short) if (stopped & short).any() else None
    return None


def logged_error() -> Error:
    return Error(
        "These sequences were cut short by a policy: they have its columns picked, used and "
        "abstained. They can be audited, but calibration needs whole sequences."
    )


def cut_error(count: int) -> Error:
    return Error(
        f"These sequences look cut short by their labels: lengths differ, and {count:,} "
        "examples all end at their first admissible item, as in a log of 'retry until it works'. "
        "Production cannot see labels, so the result would flatter it. Generate every sequence to "
        "its full length. If production really does end them there, pass trust_lengths "
        "(--trust-lengths)."
    )


def _trace(block: Block, rule: Rule) -> Trace:
    rows = []
    for leg, low, high in rule.requirement.bounds(rule.selector.legs(block), block):
        if leg.abstains:
            low = high = np.ones(leg.start.shape)
        rows.append((leg.start, low, high, Picked(leg, low).count, leg.costs()[:, None]))
    if (rows[0][0][0] > -np.inf).any():
        least, zero = np.full((1, block.width), float(rule.floor)), np.zeros((1, 1))
        rows.insert(0, (np.full((1, block.width), -np.inf), least, least, zero, zero))
    starts, lows, highs, sizes, costs = zip(*rows, strict=True)
    low = _stack(lows)
    known = all(one is other for one, other in zip(lows, highs, strict=True))
    trace = Trace(
        block, _stack(starts), low, low if known else _stack(highs), _stack(sizes), _stack(costs)
    )
    own = rule.requirement.kind in ("function", "judgement", "measured")
    return _above_floor(trace, float(rule.floor)) if own or rule.floor else trace


def _filter_all(block: Block, rule: Rule) -> Trace | None:
    """`filter` with `all` and 0/1 labels needs no sort: only the highest bad score matters."""
    if rule.selector != Filter() or rule.requirement.kind != "all" or rule.floor:
        return None
    bad = block.labels == 0
    if not (bad | (block.labels == 1)).all():
        return None
    worst = np.where(bad, block.scores, -np.inf).max(axis=0)
    start = from_minus_infinity(np.vstack([worst, block.scores.max(axis=0)]))
    values = np.broadcast_to(np.array([[0.0], [1.0], [1.0]]), start.shape)
    return Trace(
        block, start, values, values, np.array([[1], [1], [0]]), np.full((3, 1), block.steps)
    )


def _stack(parts: tuple[Array, ...]) -> Array:
    if len(parts) == 1:
        return parts[0]
    width = max(part.shape[1] for part in parts)
    return np.concatenate([np.broadcast_to(part, (len(part), width)) for part in parts])


def _above_floor(trace: Trace, floor: float) -> Trace:
    """Hold the values to the stated floor, and let an unknown one range from there to 1."""
    bad = ((trace.high < floor - 2.0**-40) | np.isinf(trace.high)) & trace.live
    if bad.any():
        row, column = np.argwhere(bad)[0]
        name = trace.block.samples.name(trace.block.examples[column])
        raise Error(
            f"The admissibility of {name} is {trace.high[row, column]:g} at λ = "
            f"{trace.start[row, column]:g}, but it must be finite and at least the floor of "
            f"{floor:g}. Set `floor` to the least admissibility that is possible."
        )
    low = np.fmax(trace.low, floor)
    if trace.high is trace.low and not np.isnan(trace.low).any():
        return replace(trace, low=low, high=low)
    return replace(trace, low=low, high=np.maximum(np.nan_to_num(trace.high, nan=1), floor))


def _continued(trace: Trace, rule: Rule, cut: Array) -> Trace:
    """Widen the bounds wherever items after the last could have changed the admissibility."""
    selector, kind, floor = rule.selector, rule.requirement.kind, float(rule.floor)
    best = trace.block.samples.budget if kind == "sum" else 1
    if not isinstance(selector, Stopping) or kind == "recall":
        return replace(
            trace, low=np.where(cut, floor, trace.low), high=np.where(cut, best, trace.high)
        )
    grows = isinstance(selector, Prefix) and kind in ("any", "at-least", "sum")
    worst = trace.low[trace.block.steps - 1] if grows and selector.vectorised else floor
    end = np.maximum(selector.peaks(trace.block)[-1], trace.start[-1])
    return Trace(
        trace.block,
        np.vstack([trace.start, end]),
        np.vstack([trace.low, np.where(cut, worst, trace.low[-1])]),
        np.vstack([trace.high, np.where(cut, best, trace.high[-1])]),
        np.vstack([trace.size, trace.size[-1]]),
        np.vstack([trace.used, trace.used[-1]]),
    )
