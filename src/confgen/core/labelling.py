"""Which labels can still move the threshold.

Missing labels leave a highest and a lowest summed curve, and so a lowest and a highest possible
threshold. Labelling is done when the two meet, whatever order the labels were asked in, so the
threshold is exactly what labelling everything would give. The order only decides how soon.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from confgen.core.auto import fitting
from confgen.core.curves import ONE, add_up
from confgen.core.lookahead import refuse_looking_ahead
from confgen.core.samples import Array, Samples
from confgen.core.selections import select_all
from confgen.core.targets import Search, Target
from confgen.core.traces import Rule, Trace, cut_short, traces
from confgen.core.units import seeded_draws


@dataclass(frozen=True)
class Wanted:
    """Items are given by their places in the flat arrays."""

    items: Array
    """What to label next, most telling first; empty when labelling is done."""
    sure: int
    """How many of those can be labelled side by side without one proving needless."""
    possible: Array
    """True for every item that may yet be asked for."""
    threshold: float | None = None
    """The threshold, once it is settled; None if it is not, or is out of reach."""


def everything(missing: Array) -> Wanted:
    items = np.flatnonzero(missing)
    return Wanted(items, len(items), missing)


def wanted(
    samples: Samples, rule: Rule, target: Target, seed: int = 0, *, trust_lengths: bool = False
) -> Wanted:
    """The labels to get next for `calibrate` with this rule, target and seed."""
    assert samples.labels is not None
    missing = np.isnan(samples.labels)
    target.check(rule, clusters=False, weights=False)
    refuse_looking_ahead(samples, rule.selector)
    cut, rng = cut_short(samples, rule, trust_lengths), np.random.default_rng(seed)
    draws = seeded_draws(samples, rng)
    members = np.arange(len(samples))
    if fitting.request_of(rule):
        aside = fitting.set_aside(samples.ranks, rng)
        if (first := missing & np.repeat(aside, samples.lengths)).any():
            return Wanted(np.flatnonzero(first), int(first.sum()), missing)
        rule, members = fitting.fit(samples, aside, rule, rng)(float(target.gamma)), members[~aside]
    upward = _walks_upward(rule)
    if target.among_answered or (upward is None and missing.any()):
        return everything(missing)
    part = samples if len(members) == len(samples) else samples.take(members)
    places = np.flatnonzero(np.repeat(np.isin(np.arange(len(samples)), members), samples.lengths))
    found = _walk(
        part, rule, target, draws[members], None if cut is None else cut[members], bool(upward)
    )
    possible = np.zeros(len(missing), bool)
    possible[places] = found.possible
    return Wanted(places[found.items], found.sure, possible, found.threshold)


def _walks_upward(rule: Rule) -> bool | None:
    """True if good items settle an example, False if a bad one does, None if all labels count."""
    selector, kind = rule.selector, rule.requirement.kind
    if rule.monotone != "enforce" or not selector.vectorised:
        return None
    if (selector.name, kind) in (("first", "any"), ("first", "all"), ("filter", "all")):
        return False
    grows = selector.name in ("prefix", "top", "cover", "span") and kind in ("any", "at-least")
    return True if grows else None


def _walk(
    samples: Samples, rule: Rule, target: Target, draws: Array, cut: Array | None, upward: bool
) -> Wanted:
    assert samples.labels is not None
    paths = list(traces(samples, rule, draws, cut, sizes=True))
    search = Search(add_up(paths, rule, layered=target.bets), rule, target)
    sums, bar = search.sums, search.bar
    lowest, highest = search.crossing(sums.high), search.crossing(sums.low)
    nothing = np.zeros(len(samples.scores), bool)
    if lowest is None:
        return everything(nothing)
    span = (lowest, np.inf if highest is None else highest)
    if lowest == highest:
        return Wanted(np.flatnonzero(nothing), 0, nothing, search.threshold())
    at, until, undecided = (np.full(len(samples), np.nan) for _ in range(3))
    for trace in paths:
        examples = trace.block.examples
        at[examples], until[examples], undecided[examples] = _open_stretch(trace, span, upward)
    unknown = np.isnan(samples.labels)
    open_items = select_all(samples, rule.selector, at, draws).mask & unknown
    items, examples = _best_of_each(samples, open_items)
    if upward:
        # Examples that have taken the fewest labels so far are the likeliest to be settled by one.
        tried = np.add.reduceat(~unknown, samples.offsets[:-1], dtype=np.int64)[examples]
        order = np.lexsort((-samples.scores[items], tried, at[examples]))
        short = math.ceil((bar - int(sums.low.value(lowest))) / ONE)
        sure = min(short, int((at[examples] == lowest).sum()))
    else:
        order = np.argsort(-until[examples], kind="stable")
        room = sums.high.value(np.nextafter(until[examples][order], -np.inf)) - bar
        sure = int(np.logical_and.accumulate(room >= ONE * np.arange(len(order))).sum())
    possible = unknown & np.repeat(undecided == 1, samples.lengths)
    return Wanted(items[order], max(sure, 1), possible)


def _open_stretch(
    trace: Trace, span: tuple[float, float], upward: bool
) -> tuple[Array, Array, Array]:
    """For each example: where its first (or last) undecided stretch in `span` starts and ends."""
    ends = np.vstack([trace.start[1:], np.full(trace.block.width, np.inf)])
    differs = trace.enforced(trace.low)[0] < trace.enforced(trace.high)[0]
    differs &= trace.live & (ends > span[0])
    undecided = (differs & (trace.start < span[1])).any(axis=0)
    row = differs.argmax(axis=0) if upward else len(differs) - 1 - differs[::-1].argmax(axis=0)
    columns = np.arange(trace.block.width)
    start = np.maximum(trace.start[row, columns], span[0])
    return np.where(undecided, start, np.nan), ends[row, columns], np.asarray(undecided)


def _best_of_each(samples: Samples, among: Array) -> tuple[Array, Array]:
    """Each example's highest-scored item of those marked, and which example that is."""
    items = np.flatnonzero(among)
    examples = np.searchsorted(samples.offsets, items, "right") - 1
    order = np.lexsort((-samples.scores[items], examples))
    examples, first = np.unique(examples[order], return_index=True)
    return items[order][first], examples
