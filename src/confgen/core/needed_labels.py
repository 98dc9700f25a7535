"""Which labels can still move the threshold.

Missing labels leave a highest and a lowest summed curve, and so a lowest and a highest possible
threshold. Labelling is done when the two meet, whatever order the labels were asked in, so the
threshold is exactly what labelling everything would give. The order only decides how soon.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from confgen.core.calibration import Calibration
from confgen.core.curves import ONE, Curves, StepFunctions
from confgen.core.data import Array, Samples
from confgen.core.fitting.setting_aside import MissingLabels, needs_fitting, stand_in
from confgen.core.guarantees import AmongAnswered, Guarantee, first_true
from confgen.core.rules import Rule, select_all
from confgen.core.rules.full_run import AgainstFullRun
from confgen.core.rules.selections import full_run
from confgen.core.threshold import Solution
from confgen.errors import Error, Unreachable


@dataclass(frozen=True)
class Wanted:
    """Items are given by their places in the flat arrays."""

    items: Array
    """What to label next, most telling first; empty when labelling is done."""
    sure: int
    """How many of those can be labelled side by side without one proving needless."""
    possible: Array
    """True for every item that may yet be asked for."""
    smallest: Solution | None = None
    """How the calibration stands in its smallest group, if that was worked out."""


def everything(missing: Array) -> Wanted:
    items = np.flatnonzero(missing)
    return Wanted(items, len(items), missing)


def can_spare(rule: Rule, guarantee: Guarantee) -> bool:
    """Whether fewer than all the labels can do."""
    walks = _walks_upward(rule) is not None and not guarantee.takes_weights
    return walks or not rule.requirement.needs_labels


def wanted(calibration: Calibration, guarantee: Guarantee) -> Wanted:
    """The labels to get next for this calibration."""
    assert calibration.samples.labels is not None
    missing = np.isnan(calibration.samples.labels)
    guarantee = guarantee.checked(calibration.rule, calibration.strata)
    if not can_spare(calibration.rule, guarantee):
        return everything(missing)
    try:
        ((curves, solutions),) = calibration.reusable().solved([guarantee])
    except MissingLabels as error:
        return Wanted(error.items, len(error.items), missing)
    undecided = [one for one in solutions if one and not one.is_settled]
    # One group that is out of reach leaves no policy, whatever the others' labels are.
    if not undecided or any(not one or one.is_out_of_reach for one in solutions):
        return everything(missing & False)
    spans = np.full((2, len(curves.samples)), np.nan)
    for one in undecided:
        spans[:, one.members] = np.reshape(_span(one), (2, 1))
    orders, examples = (_tests if guarantee.answers_only else _walks)(curves, undecided, spans)
    sure = np.concatenate([items[:count] for items, count in orders])
    items = np.concatenate([sure, *(items[count:] for items, count in orders)])
    smallest = min(filter(None, solutions), key=lambda one: one.sums.n)
    return Wanted(items, len(sure), missing & _ever_picked(curves, examples, spans), smallest)


def highest_possible(calibration: Calibration, guarantee: Guarantee) -> Guarantee | None:
    """Lower the target, in hundredths, until the labels so far no longer rule it out."""
    calibration = calibration.reusable()

    def at(step: int) -> Guarantee:
        return replace(guarantee, gamma=min(Fraction(step, 100), guarantee.gamma))

    def is_ruled_out(step: int) -> bool:
        try:
            calibration.policy(at(step))
        except Error as error:  # Any other error says that labels are missing.
            return isinstance(error, Unreachable)
        return False

    least, own = math.floor(calibration.rule.floor * 100) + 1, math.ceil(guarantee.gamma * 100)
    step = first_true(is_ruled_out, least, own - 1) - 1 if is_ruled_out(own) else own
    return at(step) if step >= least else None


def compared_items(calibration: Calibration, guarantee: Guarantee) -> Array:
    """Mark what any target needs: items unlike the full run's and, for `no-worse`, that one."""
    samples, rule = calibration.samples, stand_in(calibration.rule)
    assert isinstance(rule.requirement, AgainstFullRun)
    curves, ends = calibration.reusable().curves(rule), np.full((1, len(samples)), np.inf)
    full = full_run(samples, rule.selector).mask & (not rule.requirement.takes_verdicts)
    marked = rule.requirement.unlike_full_run(samples, rule.selector)
    if needs_fitting(calibration.rule):
        marked[wanted(calibration.labelled(np.full(len(full), np.nan)), guarantee).items] = True
    else:
        marked &= _ever_picked(curves, np.ones(len(samples), bool), -ends)
    differs = np.logical_or.reduceat(marked, samples.offsets[:-1])
    return np.asarray(marked | (full & np.repeat(differs, samples.lengths)))


_Orders = tuple[list[tuple[Array, int]], Array]
"""For each group, its items in order and how many are sure; and a mask of undecided examples."""


def _span(solution: Solution) -> tuple[float, float]:
    """The lowest and the highest threshold that the missing labels allow."""
    assert solution.sums.best is not None
    lowest, highest = solution.guarantee.threshold(solution.sums.best), solution.crossing
    assert isinstance(lowest, float)
    # Tests at more cautious thresholds hand their risk down, so they matter too.
    bounded = isinstance(highest, float) and not solution.guarantee.answers_only
    return lowest, highest if bounded else np.inf  # type: ignore[return-value]


def _walks_upward(rule: Rule) -> bool | None:
    """True if good items settle an example, False if a bad one does, None if all labels count."""
    selector, requirement = rule.selector, rule.requirement
    if rule.monotone != "enforce":
        return None
    if (selector.returns_one or selector.shrinks) and requirement.falls:
        return False
    stepwise = selector.grows or selector.returns_one
    return selector.grows if requirement.enough and stepwise else None


def _walks(curves: Curves, solutions: Sequence[Solution], spans: Array) -> _Orders:
    """Along λ from one end, leaving each example as soon as its enforced curve is known."""
    samples, upward = curves.samples, bool(_walks_upward(curves.rule))
    at, until = np.full((2, len(samples)), np.nan)
    for block in curves.kept:
        examples = block.block.examples
        at[examples], until[examples] = _open_stretch(block, spans[:, examples], upward)
    asked, orders = _asked_at(curves, at), []
    assert samples.labels is not None
    tried = np.add.reduceat(~np.isnan(samples.labels), samples.offsets[:-1], dtype=np.int64)
    for solution in solutions:
        examples, worst = solution.members[asked[solution.members] >= 0], solution.sums
        bar, lowest = worst.bar(solution.guarantee.needed(worst)), spans[0, solution.members[0]]
        if upward:
            # Examples that have taken the fewest labels are the likeliest to be settled by one.
            order = np.lexsort((-samples.scores[asked[examples]], tried[examples], at[examples]))
            short = math.ceil((bar - int(worst.admissibility.value(lowest))) / ONE)
            sure = min(short, int((at[examples] == lowest).sum()))
        else:
            assert worst.best is not None
            order = np.argsort(-until[examples], kind="stable")
            ends = np.nextafter(until[examples][order], -np.inf)
            room = worst.best.admissibility.value(ends) - bar
            sure = int(np.logical_and.accumulate(room >= ONE * np.arange(len(order))).sum())
        orders.append((asked[examples][order], max(sure, 1)))
    return orders, ~np.isnan(at)


def _tests(curves: Curves, solutions: Sequence[Solution], spans: Array) -> _Orders:
    """One test at a time, with the answers that are likeliest to fail it first."""
    at, counts = np.full(len(curves.samples), np.nan), []
    for one in solutions:
        assert isinstance(one.guarantee, AmongAnswered)
        at[one.members], count = one.guarantee.open_test(one.sums)
        counts.append(count)
    known = curves.outcomes.at(np.arange(len(at)), at[None]).admissibility[0]
    asked, orders = _asked_at(curves, np.where(np.isnan(known), at, np.nan)), []
    for one, count in zip(solutions, counts, strict=True):
        examples = one.members[asked[one.members] >= 0]
        order = np.argsort(curves.outcomes.answers_until[examples], kind="stable")
        orders.append((asked[examples][order], count))
    return orders, ~np.isnan(at)


def _open_stretch(curves: StepFunctions, spans: Array, upward: bool) -> tuple[Array, Array]:
    """Where each example's first (or last) undecided stretch in its span starts, and ends."""
    ends = np.vstack([curves.start[1:], np.full(curves.block.width, np.inf)])
    differs = curves.enforced(curves.low)[0] < curves.enforced(curves.high)[0]
    differs &= curves.live & (ends > spans[0])
    undecided = (differs & (curves.start < spans[1])).any(axis=0)
    row = differs.argmax(axis=0) if upward else len(differs) - 1 - differs[::-1].argmax(axis=0)
    columns = np.arange(curves.block.width)
    start = np.maximum(curves.start[row, columns], spans[0])
    return np.where(undecided, start, np.nan), ends[row, columns]


def _asked_at(curves: Curves, at: Array) -> Array:
    """For each example, an item without a label that it returns at its own λ; else −1."""
    samples, selector = curves.samples, curves.rule.selector
    assert samples.labels is not None
    unknown = np.isnan(samples.labels)
    open_items = select_all(samples, selector, at, curves.draws).mask & unknown
    if curves.rule.requirement.against_full_run and not curves.rule.requirement.takes_verdicts:
        # The full run's label comes first: if it is 0, nothing can be worse.
        in_full = np.where(np.isnan(at), at, np.inf)
        full = select_all(samples, selector, in_full, curves.draws).mask & unknown
        waiting = np.logical_or.reduceat(full, samples.offsets[:-1])
        open_items = np.where(np.repeat(waiting, samples.lengths), full, open_items)
    # A sequence that was cut short may abstain there, and still count by the labels that it has.
    idle = ~np.isnan(at) & ~np.logical_or.reduceat(open_items, samples.offsets[:-1])
    return _best_of_each(samples, open_items | (unknown & np.repeat(idle, samples.lengths)))


def _best_of_each(samples: Samples, among: Array) -> Array:
    """Each example's highest-scored item of those marked; −1 if none is."""
    items, best = np.flatnonzero(among), np.full(len(samples), -1)
    examples = samples.example_of(items)
    order = np.lexsort((-samples.scores[items], examples))
    examples, first = np.unique(examples[order], return_index=True)
    best[examples] = items[order][first]
    return best


def _ever_picked(curves: Curves, undecided: Array, spans: Array) -> Array:
    """A mask that holds every item that those examples return at some λ from their span on."""
    samples, selector = curves.samples, curves.rule.selector
    if not selector.returns_one:
        return np.repeat(undecided, samples.lengths)
    picked = np.zeros(len(samples.scores), bool)
    for block in (one.block for one in curves.kept):
        places = samples.offsets[block.examples] + np.arange(block.steps)[:, None]
        path = list(selector.segments(block))
        items = np.vstack([one.fold(np.maximum, places, -1) for one in path]).astype(int)
        start = np.vstack([one.start for one in path])
        ends = np.vstack([start[1:], np.full(block.width, np.nan)])  # The last has no end.
        holds = ~(ends <= np.maximum(start, spans[0, block.examples]))
        picked[items[holds & (items >= 0) & undecided[block.examples]]] = True
    return picked
