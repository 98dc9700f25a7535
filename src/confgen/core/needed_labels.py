"""Which labels can still move the threshold.

Missing labels leave a highest and a lowest summed curve, and so a lowest and a highest possible
threshold. Labelling is done when the two meet, whatever order the labels were asked in, so the
threshold is exactly what labelling everything would give. The order only decides how soon.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from confgen.core.calibration import Calibration
from confgen.core.curves import ONE, Curves, StepFunctions
from confgen.core.data import Array, Samples
from confgen.core.fitting.setting_aside import MissingLabels
from confgen.core.guarantees import Guarantee, Threshold
from confgen.core.rules import Rule, select_all
from confgen.core.threshold import Solution


@dataclass(frozen=True)
class Wanted:
    """Items are given by their places in the flat arrays."""

    items: Array
    """What to label next, most telling first; empty when labelling is done."""
    sure: int
    """How many of those can be labelled side by side without one proving needless."""
    possible: Array
    """True for every item that may yet be asked for."""
    threshold: Threshold | None = None
    """The threshold, once it is settled; None if it is not, or is out of reach."""


def everything(missing: Array) -> Wanted:
    items = np.flatnonzero(missing)
    return Wanted(items, len(items), missing)


def wanted(calibration: Calibration, guarantee: Guarantee) -> Wanted:
    """The labels to get next for this calibration."""
    assert calibration.samples.labels is not None
    missing, upward = np.isnan(calibration.samples.labels), _walks_upward(calibration.rule)
    guarantee = guarantee.checked(calibration.rule, calibration.strata)
    needed = missing.any() and calibration.rule.requirement.needs_labels
    if needed and (guarantee.answers_only or upward is None):
        return everything(missing)
    try:
        ((curves, (solution,)),) = calibration.reusable().solved([guarantee])
    except MissingLabels as error:
        return Wanted(error.items, len(error.items), missing)
    if solution and not solution.is_settled:
        return _walk(curves, solution, bool(upward))
    return replace(everything(missing & False), threshold=solution.threshold if solution else None)


def _walks_upward(rule: Rule) -> bool | None:
    """True if good items settle an example, False if a bad one does, None if all labels count."""
    selector, requirement = rule.selector, rule.requirement
    if rule.monotone != "enforce":
        return None
    if (selector.returns_one or selector.shrinks) and requirement.falls:
        return False
    stepwise = selector.grows or selector.returns_one
    return selector.grows if requirement.enough and stepwise else None


def _walk(curves: Curves, solution: Solution, upward: bool) -> Wanted:
    samples, guarantee, worst = curves.samples, solution.guarantee, solution.sums
    assert samples.labels is not None
    assert worst.best is not None
    lowest, highest = guarantee.threshold(worst.best), solution.crossing
    assert isinstance(lowest, float)
    span = (lowest, highest if isinstance(highest, float) else np.inf)
    bar = worst.bar(guarantee.needed(worst))
    at, until, undecided = (np.full(len(samples), np.nan) for _ in range(3))
    for block in curves.kept:
        examples = block.block.examples
        at[examples], until[examples], undecided[examples] = _open_stretch(block, span, upward)
    unknown = np.isnan(samples.labels)
    open_items = select_all(samples, curves.rule.selector, at, curves.draws).mask & unknown
    if curves.rule.requirement.against_full_run:
        # The full run's label comes first: if it is 0, nothing can be worse.
        full = (
            select_all(
                samples, curves.rule.selector, np.where(np.isnan(at), at, np.inf), curves.draws
            ).mask
            & unknown
        )
        waiting = np.logical_or.reduceat(full, samples.offsets[:-1])
        open_items = np.where(np.repeat(waiting, samples.lengths), full, open_items)
    items, examples = _best_of_each(samples, open_items)
    if upward:
        # Examples that have taken the fewest labels so far are the likeliest to be settled by one.
        tried = np.add.reduceat(~unknown, samples.offsets[:-1], dtype=np.int64)[examples]
        order = np.lexsort((-samples.scores[items], tried, at[examples]))
        short = math.ceil((bar - int(worst.admissibility.value(lowest))) / ONE)
        sure = min(short, int((at[examples] == lowest).sum()))
    else:
        order = np.argsort(-until[examples], kind="stable")
        room = worst.best.admissibility.value(np.nextafter(until[examples][order], -np.inf)) - bar
        sure = int(np.logical_and.accumulate(room >= ONE * np.arange(len(order))).sum())
    possible = unknown & np.repeat(undecided == 1, samples.lengths)
    return Wanted(items[order], max(sure, 1), possible)


def _open_stretch(
    curves: StepFunctions, span: tuple[float, float], upward: bool
) -> tuple[Array, Array, Array]:
    """For each example: where its first (or last) undecided stretch in `span` starts and ends."""
    ends = np.vstack([curves.start[1:], np.full(curves.block.width, np.inf)])
    differs = curves.enforced(curves.low)[0] < curves.enforced(curves.high)[0]
    differs &= curves.live & (ends > span[0])
    undecided = (differs & (curves.start < span[1])).any(axis=0)
    row = differs.argmax(axis=0) if upward else len(differs) - 1 - differs[::-1].argmax(axis=0)
    columns = np.arange(curves.block.width)
    start = np.maximum(curves.start[row, columns], span[0])
    return np.where(undecided, start, np.nan), ends[row, columns], np.asarray(undecided)


def _best_of_each(samples: Samples, among: Array) -> tuple[Array, Array]:
    """Each example's highest-scored item of those marked, and which example that is."""
    items = np.flatnonzero(among)
    examples = samples.example_of(items)
    order = np.lexsort((-samples.scores[items], examples))
    examples, first = np.unique(examples[order], return_index=True)
    return items[order][first], examples
