"""Before the work starts: about how many labels it takes, and what they can support."""

import math

import numpy as np
from scipy.special import ndtri

from confgen.core.calibration import Calibration
from confgen.core.data import Array, Samples, Strata
from confgen.core.data.answers import answer_counts
from confgen.core.fitting import setting_aside
from confgen.core.guarantees import Guarantee, stated_level
from confgen.core.needed_labels import can_spare, wanted
from confgen.core.rules import percent
from confgen.labels.queue import Queue

_TRIED_ON = 300
_ROUNDS = 12
_ACCURACIES = (-0.3, -0.1, 0.15)
"""Of the simulated models, beside γ. Nobody knows the real one's before it is labelled."""


def forecast(queue: Queue, in_sheets: bool) -> str:
    most = queue.remaining
    if queue.goal is None or queue.may_lower or not can_spare(queue.goal[0].rule, queue.goal[1]):
        amount = f"It takes {'at most ' * queue.may_lower}{most:,} more labels."
    else:
        counts = expected(*queue.goal, queue.members, queue.labels[queue.members], in_sheets)
        items = queue.open_items()
        least = len(items) if in_sheets else min(queue.plan.sure, len(items))
        given = queue.counts[items].sum()
        totals = (max(count, least) * queue.people.needed - given for count in counts)
        low, high = (min(round(float(f"{max(total, 1):.2g}")), most) for total in totals)
        about = f"{low:,} to {high:,}" if low < high else f"{high:,}"
        amount = f"It takes about {about} more labels, and at most {most:,}."
    return f"{amount} {_support(queue)}".strip()


def expected(
    whole: Calibration, guarantee: Guarantee, firsts: Array, labels: Array, in_sheets: bool = False
) -> tuple[float, float]:
    """The fewest and the most items asked for, on some of the examples, with simulated labels.

    Items with the same number in `firsts` share a label. `labels` are those known so far.
    """
    rng, count = np.random.default_rng(0), len(whole.samples)
    chosen = np.isin(np.arange(count), rng.permutation(count)[:_TRIED_ON])
    part, rule = whole.samples.take(chosen), setting_aside.stand_in(whole.rule)
    rows = np.repeat(chosen, whole.samples.lengths)
    trial = Calibration(part, rule, Strata.of(part), whole.seed, whole.trust_lengths)
    _, first, copies = np.unique(firsts[rows], return_index=True, return_inverse=True)
    ease, known = _ease(part, not rule.selector.reads_scores, rng)[first], labels[rows][first]
    # Against the full run, γ says nothing of how often the model is right.
    usual = 0.7 if rule.requirement.against_full_run else float(guarantee.gamma)
    truths = [ease > ndtri(1 - np.clip(usual + gap, 0.1, 0.99)) for gap in _ACCURACIES]
    batch = len(copies) if in_sheets else math.ceil(len(part) / _ROUNDS)
    counts = [_asked(trial, guarantee, known, truth, copies, batch) for truth in truths]
    aside = 0.0
    if setting_aside.needs_fitting(whole.rule):
        aside = setting_aside.fitting_part(np.arange(count), count, rng).mean()
    low, high = (aside * np.isnan(known).sum() + (1 - aside) * f(counts) for f in (min, max))
    return low * count / len(part), high * count / len(part)


def _ease(samples: Samples, is_vote: bool, rng: np.random.Generator) -> Array:
    """A standard normal for each item, from its example, luck, and its score or its votes."""
    telling = answer_counts(samples.answers, samples.lengths)[1] if is_vote else samples.scores
    _, own, ties = np.unique(telling, return_inverse=True, return_counts=True)
    by_score = 2 * ndtri((np.cumsum(ties) - ties / 2) / len(own))[own]
    by_example = np.repeat(rng.normal(size=len(samples)), samples.lengths)
    ease = by_score + by_example + 0.7 * rng.normal(size=len(own))
    return np.asarray((ease - ease.mean()) / (ease.std() or 1))


def _asked(
    trial: Calibration, guarantee: Guarantee, known: Array, truth: Array, copies: Array, batch: int
) -> int:
    labels = known.copy()
    while len((plan := wanted(trial.labelled(labels[copies]), guarantee)).items):
        asked = copies[plan.items[: max(plan.sure, batch)]]
        labels[asked] = truth[asked]
    return int(np.isnan(known).sum() - np.isnan(labels).sum())


def _support(queue: Queue) -> str:
    """The level follows from the number of examples and the target, whatever the labels are."""
    if (solution := queue.plan.smallest) is None:
        return ""
    guarantee, sums = solution.guarantee, solution.sums
    gamma, examples = percent(float(guarantee.gamma)), f"{sums.n:,} examples"
    if len(queue.goal[0].strata.groups if queue.goal else ()) > 1:
        examples = f"the smallest group's {examples}"
    if guarantee.has_margin:
        spare = max(math.floor(sums.n - guarantee.needed(sums)), 0)
        return f"On {examples}, {gamma} can be shown only if at most {spare:,} of them go wrong."
    if (level := guarantee.level(sums)) is None:
        return ""
    return (
        f"If the target is within reach, {examples} support {gamma} on average, and at least "
        f"{percent(stated_level(level))} with 95% confidence."
    )
