"""What a rule achieves, over repeated splits into calibration and test examples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from confgen.core.bounds import check_share
from confgen.core.calibration import rule_of
from confgen.core.custom import Measured
from confgen.core.lookahead import refuse_looking_ahead
from confgen.core.promise import rule_name
from confgen.core.requirements import Require
from confgen.core.samples import Column, Samples
from confgen.core.selectors import Selector
from confgen.core.targets import Target
from confgen.core.traces import cut_short
from confgen.core.units import Units, codes
from confgen.errors import Error
from confgen.evaluation.baselines import baselines
from confgen.evaluation.results import Evaluation
from confgen.evaluation.trials import Plan, Trial

Select = Selector | str | None
MOST_GROUPS = 30
"""A `group` column with more values than this is not broken down unless that is asked for."""

MOST_SPLITS = 100_000


def evaluate(
    samples: Samples,
    gammas: float | Sequence[float] | None = None,
    *,
    splits: int = 200,
    seed: int = 0,
    test_share: float = 1 / 3,
    select: Select | Sequence[Select] | Mapping[str, Select] = None,
    scores: Sequence[str] = (),
    require: Require | None = None,
    monotone: str = "enforce",
    floor: float = 0,
    confidence: float | None = None,
    group: Column | None = None,
    cluster: Column | None = None,
    weight: Column | None = None,
    among_answered: bool = False,
    max_abstain: float | None = None,
    trust_lengths: bool = False,
    split_by: Column | None = None,
    report_by: Column | None = None,
    order_by: Column | None = None,
    cost: str | None = None,
) -> Evaluation:
    """Calibrate on one part of the examples and test on the rest, many times over.

    The options that `calibrate` has mean the same here. Beside the given rules, the result always
    has a calibrated fixed number of items as the baseline.

    Args:
        gammas: the targets; by default, about ten across the range that is within reach.
        test_share: the share of the examples that each split tests on.
        select: a selector, or several to compare: a list, or a dict that names them.
        scores: score columns to compare.
        split_by: keep the examples that share a value of this column on one side of each split.
        report_by: also give results for each value of this column; by default, for each group.
        order_by: also calibrate on the earlier examples, by this column of numbers or ISO dates,
            and test on the latest. Random splits cannot show drift.
        cost: a column of the items' costs, to be totalled beside the calls.
    """
    check_share(test_share, "test_share")
    if not 2 <= splits <= MOST_SPLITS:
        raise Error(f"It takes at least 2 splits to measure a spread, and at most {MOST_SPLITS:,}.")
    given = _selectors(select)
    rules = [rule_of(samples, one, require, monotone, floor) for _, one in given]
    units = Units.of(samples, group, cluster, weight)
    if cost is not None:
        samples.check_finite(samples.columns.numbers(cost), repr(cost))
    plan = Plan(
        units,
        _together(samples, units, split_by),
        splits,
        seed,
        test_share,
        None if cost is None else samples.columns.numbers(cost),
        _reported(samples, group if report_by is None else report_by),
        None if order_by is None else _times(samples, order_by),
    )
    trials = {}
    for scored in [samples.scored_by(name) for name in scores] or [samples]:
        suffix = f" on {scored.names['score']}" if len(scores) > 1 else ""
        for (name, _), rule in zip(given, rules, strict=True):
            name = (name or rule_name(rule)) + suffix
            if name in trials:
                raise Error(f"Two rules are both called {name!r}. Name them: select={{name: …}}.")
            refuse_looking_ahead(scored, rule.selector)
            cut = cut_short(scored, rule, trust_lengths)
            trials[name] = Trial(scored, rule, plan, among_answered, cut)
    main, compared = next(iter(trials.values())), tuple(trials)
    sweep = main.reachable() if gammas is None else np.atleast_1d(np.asarray(gammas)).tolist()
    if not sweep:
        raise Error("Give at least one target in `gammas`.")
    targets = [
        Target.of(one, confidence, among_answered, max_abstain) for one in sorted(set(sweep))
    ]
    for rule in rules:
        for target in targets:
            target.check(rule, clusters=cluster is not None, weights=weight is not None)
    if not isinstance(samples, Measured):
        for name, selector in baselines(main.rule.selector).items():
            rule = replace(main.rule, selector=selector)
            trials.setdefault(name, Trial(main.samples, rule, plan, among_answered, main.cut))
    options = {"group": group, "cluster": cluster, "weight": weight, "trust_lengths": trust_lengths}
    return Evaluation.of(trials, compared, targets, options)


def _selectors(
    select: Select | Sequence[Select] | Mapping[str, Select],
) -> list[tuple[str | None, Select]]:
    if isinstance(select, Mapping):
        return list(select.items()) or [(None, None)]
    if isinstance(select, Sequence) and not isinstance(select, str):
        return [(None, one) for one in select or [None]]
    return [(None, select)]


def _together(samples: Samples, units: Units, split_by: Column | None) -> np.ndarray:
    if split_by is None:
        return samples.ranks if units.clusters is None else units.clusters
    together = codes(samples.per_example(split_by))
    clusters = units.clusters
    if clusters is not None and len(set(zip(clusters, together, strict=True))) > clusters.max() + 1:
        raise Error("split_by would tear clusters apart. Leave it out, and they stay together.")
    return together


def _times(samples: Samples, column: Column) -> np.ndarray:
    """Each example's place in time, by its first item. Equal times go in the order of the rows."""
    given = (
        samples.columns.values(column)[samples.offsets[:-1]] if isinstance(column, str) else column
    )
    times = []
    for example, written in enumerate(samples.per_example(given)):
        try:
            times.append(float(written))
        except ValueError:
            try:
                moment = datetime.fromisoformat(written)
            except ValueError:
                raise Error(
                    f"The time of {samples.name(example)} is {written!r}. To order examples, give "
                    "numbers, or dates such as 2026-01-31 or 2026-01-31T09:30."
                ) from None
            times.append(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    return np.argsort(np.argsort(times, kind="stable"))


def _reported(samples: Samples, column: Column | None) -> Units | None:
    if column is not None:
        return Units.of(samples, column, None, None)
    if not samples.columns.has("group"):
        return None
    try:
        groups = samples.per_example("group")
    except Error:
        return None  # The column is not one of groups, and nobody asked for it.
    return Units(len(samples), groups) if 1 < len(set(groups)) <= MOST_GROUPS else None
