"""What a user who wants one answer could do with no threshold: one model, or a random mix.

Nothing here is calibrated, so it is measured on all the examples. The mix is the cheapest that
reaches γ on those very examples, which flatters it.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from confgen.core.data import Array, Block, blocks, gather
from confgen.core.fitting.setting_aside import stand_in
from confgen.core.rules import Cascade, Single, spent
from confgen.evaluation.trials import Trial

FULL, MIX = "full run", "best random mix"
_MEASURES = ("admissibility", "accuracy", "calls", "cost")


def alternatives(trial: Trial, gammas: Sequence[float]) -> pl.DataFrame | None:
    """One row for each fixed choice, and one for the mix at each γ that it reaches."""
    rule, samples = trial.rule, trial.samples
    compares = rule.selector.compares or rule.requirement.against_full_run
    if (
        not compares
        or rule.selector.abstains
        or not rule.requirement.vectorised
        or trial.calibration.cut.any()
    ):
        return None
    choices, shares = _choices(trial), trial.plan.shares / trial.plan.shares.sum()
    totals = np.zeros((len(_MEASURES), len(choices)))
    for block in blocks(samples, np.zeros(len(samples))):
        totals[:2] += _results(trial, block) @ shares[block.examples]
    for place, mask in enumerate(choices.values()):
        cost = spent(samples, mask, np.arange(len(samples)), at_once=True)
        totals[2, place] = mask.cumsum()[samples.lengths - 1] @ shares
        totals[3, place] = np.nan if cost is None else cost @ shares
    rows: list[tuple[Any, ...]] = [
        (name, None, *row) for name, row in zip(choices, totals.T, strict=True)
    ]
    if isinstance(rule.selector, Cascade):
        rows += [(MIX, gamma, *mix) for gamma in gammas for mix in _mix(totals.T, gamma)]
    schema = {"rule": pl.String} | dict.fromkeys(["gamma", *_MEASURES], pl.Float64)
    table = pl.DataFrame(rows, schema, orient="row").fill_nan(None)
    return table.drop(name for name in _MEASURES if table[name].is_null().all())


def _choices(trial: Trial) -> dict[str, Array]:
    """A mask of the steps that each one draws, in one request. The full run is last."""
    selector, steps = trial.rule.selector, trial.samples.budget
    if not isinstance(selector, Cascade):
        return {"first item alone": np.arange(steps) == 0, FULL: np.ones(steps, bool)}
    *cheap, last = selector.spans
    alone = {f"{span.name} alone": span.mask(steps) for span in cheap}
    return alone | {f"{FULL} ({last.name})": last.mask(steps)}


def _results(trial: Trial, block: Block) -> Array:
    """The admissibility and the accuracy, each by [choice, example]."""
    selector, samples = trial.rule.selector, block.samples
    if isinstance(selector, Cascade):
        items = np.array([span.result(block).item for span in selector.spans])
    else:
        *_, last = stand_in(trial.rule).selector.segments(block)
        positions = np.indices((block.steps, block.width))[0]
        full = last.fold(np.maximum, positions, 0)[-1].astype(int)
        items = np.array([0 * full, full])
    ((_, admissible, _),) = trial.rule.requirement.bounds([Single(items * 0.0, 0, items)], block)
    unknown = np.full((block.steps, block.width), np.nan)
    labelled = trial.rule.requirement.accuracy_labels(samples) is not None
    return np.array([admissible, gather(block.labels if labelled else unknown, items)])


def _mix(choices: Array, gamma: float) -> list[Array]:
    """The cheapest mix of two choices that reaches γ, if any does."""
    mixes = [one for one in choices if one[0] >= gamma]
    for low, high in product(choices, mixes[:]):
        if low[0] < gamma:
            mixes.append(low + (high - low) * (gamma - low[0]) / (high[0] - low[0]))
    price = 2 if np.isnan(choices[0, 3]) else 3
    return sorted(mixes, key=lambda one: one[price])[:1]
