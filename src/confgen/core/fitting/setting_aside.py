"""Which examples are set aside for fitting, and which rules need any."""

from collections.abc import Callable

import numpy as np

from confgen.core.data import Array, Samples, random_part
from confgen.core.fitting import auto, stages
from confgen.core.rules import Auto, Cascade, Rule
from confgen.errors import Error

FEWEST = 200
"""With fewer examples, fitting costs more than it saves, and a simple rule is used."""
MOST = 20_000


class MissingLabels(Error):
    """`items` are the labels that fitting lacks, by their places in the flat arrays."""

    items: Array


def needs_fitting(rule: Rule) -> bool:
    selector = rule.selector
    many = (
        isinstance(selector, Cascade) and len(selector.spans) > 2 and not selector.spans[0].weights
    )
    return many or isinstance(selector.stop_score, Auto)


def stand_in(rule: Rule) -> Rule:
    """The rule, or a simple one like it if it is not fitted yet."""
    if not needs_fitting(rule):
        return rule
    return stages.stand_in(rule) if isinstance(rule.selector, Cascade) else auto.stand_in(rule)


def fitting_part(units: Array, whole: int, rng: np.random.Generator) -> Array:
    """A mask of the examples to fit on. `units` numbers each example, or its cluster.

    An evaluation has only part of the `whole` number at hand, and does as would be done with all.
    """
    count = int(np.count_nonzero(np.bincount(units)))
    if whole < FEWEST or count < FEWEST / 4:
        return np.zeros(len(units), bool)
    # Where examples are scarce, a steady threshold saves more than a better model would.
    share, round_to = (0.3, 100) if min(whole, 3 * count) >= 1500 else (0.2, 20)
    # With n + 1 a round number, (n + 1)γ is whole for the usual γ, and nothing is overshot.
    calibrating = round((count - min(share * count, MOST)) / round_to) * round_to - 1
    return random_part(units, count - calibrating, rng)


def fit(
    samples: Samples, aside: Array, rule: Rule, rng: np.random.Generator
) -> Callable[[float], Rule]:
    """Fit on the examples in `aside` alone, and return the rule to calibrate for each γ."""
    missing = np.repeat(aside, samples.lengths)
    if samples.labels is not None:
        missing &= np.isnan(samples.labels)
    if missing.any():
        missing &= rule.requirement.labels_read(samples, stand_in(rule).selector)
    if missing.any():
        error = MissingLabels(
            f"`{rule.selector}` needs every label of the examples that it sets aside for fitting, "
            f"and that of {samples.name_item(int(missing.argmax()))} is missing. To have `collect` "
            "judge them all, name this rule under [rule]."
        )
        error.items = np.flatnonzero(missing)
        raise error
    examples = np.flatnonzero(aside)
    part = samples.take(examples[np.argsort(samples.ranks[examples])]) if len(examples) else None
    fitter = stages.fit if isinstance(rule.selector, Cascade) else auto.fit
    return fitter(samples, part, rule, rng)
