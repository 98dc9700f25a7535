"""Each example's admissibility A(λ) under a rule, as a table of stretches."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from confgen.core.blocks import Block, blocks, scan
from confgen.core.legs import from_minus_infinity
from confgen.core.requirements import OwnRequirement, Picked, Requirement
from confgen.core.samples import Array, Samples
from confgen.core.selectors import Filter, Prefix, Selector
from confgen.errors import Error, Unreachable, check_choice

MONOTONE = ("enforce", "average", "assume")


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
    unknown: Array | bool = False
    """Where the selection rests on items after the last, and so may be a wrong answer."""

    @property
    def may_answer(self) -> Array:
        return np.asarray((self.size > 0) | self.unknown)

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
    """Trace every example. Those marked in `cut` go on in the worst way that they could.

    Without `sizes`, a trace may tell only whether a selection is empty, not how large it is.
    """
    singly = not rule.selector.vectorised or isinstance(rule.requirement, OwnRequirement)
    for block in blocks(samples, draws, budget=budget, singly=singly):
        trace = (None if sizes else _filter_all(block, rule)) or _trace(block, rule)
        if cut is not None and not goes_on_harmlessly(rule) and cut[block.examples].any():
            trace = _continued(trace, rule, cut[block.examples])
        yield trace


def cut_short(samples: Samples, rule: Rule, trust_lengths: bool) -> Array | None:
    """The sequences that may have been cut, if any. No test on the data can tell which were."""
    if trusts_lengths(samples, trust_lengths):
        return None
    if samples.logged:
        raise logged_error()
    short = samples.lengths < samples.budget
    return short if rule.selector.stop_score and short.any() else None


def trusts_lengths(samples: Samples, asked: bool) -> bool:
    """Some tasks end their sequences themselves, in calibration as in production."""
    return asked or (bool((samples.process or {}).get("own_lengths")) and not samples.logged)


def goes_on_harmlessly(rule: Rule) -> bool:
    return _only_gains(rule) and not rule.selector.abstains and not rule.selector.may_be_empty


def logged_error() -> Error:
    return Error(
        "These sequences were cut short by a policy: they have its columns picked, used and "
        "abstained. They can be audited, but calibration needs whole sequences."
    )


@contextmanager
def blaming_cuts(rule: Rule, count: int, budget: int) -> Iterator[None]:
    """Name the short sequences as a cause if the target is out of reach."""
    try:
        yield
    except Unreachable as error:
        if not count or goes_on_harmlessly(rule):
            raise
        best = (
            f"The highest γ within reach is {error.highest_gamma:g}." if error.highest_gamma else ""
        )
        raise Unreachable(
            f"The target cannot be reached: {count:,} sequences are shorter than the budget of "
            f"{budget} items, the length of the longest. They may have been cut short by their "
            "labels, a policy or the end of a recording, so what would have followed counts at its "
            "worst. Generate them to full length, or cut the longer ones down; or, if production "
            "ends sequences in the same places, pass trust_lengths (--trust-lengths). "
            f"{f'Besides, {error}' if error.examples_needed else best}".rstrip(),
            error.examples_needed,
            error.highest_gamma,
        ) from None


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


def _only_gains(rule: Rule) -> bool:
    """Whether no further item can lower the admissibility."""
    selector, kind = rule.selector, rule.requirement.kind
    return (
        isinstance(selector, Prefix) and selector.vectorised and kind in ("any", "at-least", "sum")
    )


def _continued(trace: Trace, rule: Rule, cut: Array) -> Trace:
    """The trace, with the worst value wherever items after the last could have changed it."""
    block, floor = trace.block, float(rule.floor)
    assert rule.selector.stop_score is not None

    def ended(values: Array) -> Array:
        if rule.requirement.kind == "recall":  # Later items add to what there is to recall.
            values = np.where(cut, floor, values)
        worst = values[block.steps - 1] if _only_gains(rule) else floor
        return np.vstack([values, np.where(cut, worst, values[-1])])

    end = np.maximum(rule.selector.stop_score.along(block).max(axis=0), trace.start[-1])
    low, unknown = ended(trace.low), np.zeros((len(trace.start) + 1, block.width), bool)
    unknown[-1] = cut
    return Trace(
        block,
        np.vstack([trace.start, end]),
        low,
        low if trace.high is trace.low else ended(trace.high),
        np.vstack([trace.size, trace.size[-1]]),
        np.vstack([trace.used, trace.used[-1]]),
        unknown,
    )
