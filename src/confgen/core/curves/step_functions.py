"""Each example's admissibility A(λ) under a rule, for a block of examples at a time."""

from dataclasses import dataclass, replace

import numpy as np

from confgen.core.data import Array, Block, scan
from confgen.core.rules import AllOf, Filter, Rule, from_minus_infinity
from confgen.errors import Error


@dataclass(frozen=True)
class StepFunctions:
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


def step_functions(block: Block, rule: Rule, cut: Array | None, *, sizes: bool) -> StepFunctions:
    """Examples that are marked in `cut` go on in the worst way that they could.

    Without `sizes`, they may tell only whether a selection is empty, not how large it is.
    """
    curves = (None if sizes else _filter_all(block, rule)) or _along_path(block, rule)
    if cut is not None and cut[block.examples].any():
        return _continued(curves, rule, cut[block.examples])
    return curves


def _along_path(block: Block, rule: Rule) -> StepFunctions:
    rows = []
    for segment, low, high in rule.requirement.bounds(rule.selector.segments(block), block):
        if segment.abstains:
            low = high = np.ones(segment.start.shape)
        rows.append((segment.start, low, high, segment.size, segment.costs))
    if (rows[0][0][0] > -np.inf).any():
        least, zero = np.full((1, block.width), float(rule.floor)), np.zeros((1, 1))
        rows.insert(0, (np.full((1, block.width), -np.inf), least, least, zero, zero))
    starts, lows, highs, sizes, costs = zip(*rows, strict=True)
    low = _stack(lows)
    known = all(one is other for one, other in zip(lows, highs, strict=True))
    curves = StepFunctions(
        block, _stack(starts), low, low if known else _stack(highs), _stack(sizes), _stack(costs)
    )
    own = rule.requirement.top is None
    return _above_floor(curves, float(rule.floor)) if own or rule.floor else curves


def _filter_all(block: Block, rule: Rule) -> StepFunctions | None:
    """`filter` with `all` and 0/1 labels needs no sort: only the highest bad score matters."""
    if rule != Rule(Filter(), AllOf(), rule.monotone):
        return None
    bad = block.labels == 0
    if not (bad | (block.labels == 1)).all():
        return None
    worst = np.where(bad, block.scores, -np.inf).max(axis=0)
    start = from_minus_infinity(np.vstack([worst, block.scores.max(axis=0)]))
    values = np.broadcast_to(np.array([[0.0], [1.0], [1.0]]), start.shape)
    return StepFunctions(
        block, start, values, values, np.array([[1], [1], [0]]), np.full((3, 1), block.steps)
    )


def _stack(parts: tuple[Array, ...]) -> Array:
    if len(parts) == 1:
        return parts[0]
    width = max(part.shape[1] for part in parts)
    return np.concatenate([np.broadcast_to(part, (len(part), width)) for part in parts])


def _above_floor(curves: StepFunctions, floor: float) -> StepFunctions:
    """Hold the values to the stated floor, and let an unknown one range from there to 1."""
    bad = ((curves.high < floor - 2.0**-40) | np.isinf(curves.high)) & curves.live
    if bad.any():
        row, column = np.argwhere(bad)[0]
        name = curves.block.samples.name(curves.block.examples[column])
        raise Error(
            f"The admissibility of {name} is {curves.high[row, column]:g} at λ = "
            f"{curves.start[row, column]:g}, but it must be finite and at least the floor of "
            f"{floor:g}. Set `floor` to the least admissibility that is possible."
        )
    low = np.fmax(curves.low, floor)
    if curves.high is curves.low and not np.isnan(curves.low).any():
        return replace(curves, low=low, high=low)
    return replace(curves, low=low, high=np.maximum(np.nan_to_num(curves.high, nan=1), floor))


def _continued(curves: StepFunctions, rule: Rule, cut: Array) -> StepFunctions:
    """The same, with the worst value wherever items after the last could have changed it."""
    block, floor = curves.block, float(rule.floor)
    stop_score, requirement = rule.selector.stop_score, rule.requirement
    assert stop_score is not None
    cut = cut & ~stop_score.stops(block, np.inf)

    def ended(values: Array) -> Array:
        if requirement.reads_unpicked:
            values = np.where(cut, floor, values)
        worst = values[block.steps - 1] if rule.only_gains else floor
        return np.vstack(
            [values, np.where(cut, 1 if requirement.against_full_run else worst, values[-1])]
        )

    end = np.maximum(stop_score.peaks(block)[-1], curves.start[-1])
    if requirement.against_full_run:  # At λ = ∞ it is the full run, whatever that would have been.
        end = np.where(cut, np.inf, end)
    low, unknown = ended(curves.low), np.zeros((len(curves.start) + 1, block.width), bool)
    unknown[-1] = cut
    return StepFunctions(
        block,
        np.vstack([curves.start, end]),
        low,
        low if curves.high is curves.low else ended(curves.high),
        np.vstack([curves.size, curves.size[-1]]),
        np.vstack([curves.used, curves.used[-1]]),
        unknown,
    )
