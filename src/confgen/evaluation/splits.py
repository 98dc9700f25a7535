"""What a rule achieves, over repeated splits into calibration and test examples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from confgen.core.calibration import Calibration
from confgen.core.data import Column, Samples, Strata, codes
from confgen.core.guarantees import Named, check_share, guarantee_of
from confgen.core.rules import Measured, Require, RuleSpec, Selector
from confgen.errors import Error, typed
from confgen.evaluation.baselines import baselines
from confgen.evaluation.comparison import Comparison
from confgen.evaluation.results import Evaluation
from confgen.evaluation.trials import LARGE, Plan, Trial

Select = Selector | str | None
MOST_GROUPS = 30
"""A `group` column with more values than this is not broken down unless that is asked for."""

MOST_SPLITS, _USUAL_SPLITS = 100_000, 200


def evaluate(
    samples: Samples | Measured | Mapping[str, Samples],
    gammas: float | Sequence[float] | None = None,
    *,
    splits: int | None = None,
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
    guarantee: Named = None,
    trust_lengths: bool = False,
    split_by: Column | None = None,
    report_by: Column | None = None,
    order_by: Column | None = None,
    cost: str | None = None,
    for_report: bool = False,
) -> Evaluation:
    """Calibrate on one part of the examples and test on the rest, many times over.

    The options that `calibrate` has mean the same here. Beside the given rules, the result always
    has a calibrated fixed number of items as the baseline.

    >>> result = confgen.evaluate(confgen.read("answers.csv"), [0.8, 0.9], splits=20)
    >>> result.table.filter(rule="prefix (max), any")["admissibility"].round(1).to_list()
    [0.8, 0.9]

    Args:
        samples: the examples; or several sets by name, such as an old model's and a new one's,
            which then stand beside each other in place of the baseline.
        splits: how many; by default 200, and down to 20 above 20,000 examples.
        gammas: the targets; by default, about ten across the range that is within reach.
        test_share: the share of the examples that each split tests on.
        select: a selector, or several to compare: a list, or a dict that names them.
        scores: score columns to compare.
        split_by: keep the examples that share a value of this column on one side of each split.
        report_by: also give results for each value of this column; by default, for each group.
        order_by: also calibrate on the earlier examples, by this column of numbers or ISO dates,
            and test on the latest. Random splits cannot show drift.
        cost: the column of the items' costs; by default `cost`, if there is one.
        for_report: also measure the targets that `report` plots, which spares it a second pass.
    """
    check_share(test_share, "test_share")
    if splits is not None and not 2 <= splits <= MOST_SPLITS:
        raise Error(f"It takes at least 2 splits to measure a spread, and at most {MOST_SPLITS:,}.")
    weighted = weight is not None
    promised = guarantee_of(0, confidence, among_answered, max_abstain, guarantee, weighted)
    specs = [
        (name, RuleSpec(select=one, require=require, monotone=monotone, floor=floor))
        for name, one in _selectors(select)
    ]
    trials: dict[str, Trial] = {}
    for title, given in samples.items() if isinstance(samples, Mapping) else [("", samples)]:
        usable, rules = zip(
            *(spec.applied_to(given, promised.answers_only) for _, spec in specs), strict=True
        )
        examples = min(usable, key=len).costed_by(cost)
        strata = Strata.of(examples, group, cluster, weight)
        together = _together(examples, strata, split_by)
        plan = Plan(
            strata,
            together,
            splits
            or int(np.clip(_USUAL_SPLITS * LARGE // (together.max() + 1), 20, _USUAL_SPLITS)),
            seed,
            test_share,
            _reported(examples, group if report_by is None else report_by),
            None if order_by is None else _times(examples, order_by),
        )
        for scored in [examples.scored_by(name) for name in scores] or [examples]:
            suffix = f" on {scored.names['score']}" if len(scores) > 1 else ""
            for (own, _), rule in zip(specs, rules, strict=True):
                if (name := f"{title and f'{title}: '}{own or rule}{suffix}") in trials:
                    raise Error(
                        f"Two rules are both called {name!r}. Name them: select={{name: …}}."
                    )
                trials[name] = Trial(
                    Calibration(scored, rule, strata, seed, trust_lengths).reusable(), plan
                )
    if not trials:
        raise Error("There are no examples to evaluate.")
    main, compared = next(iter(trials.values())), tuple(trials)
    sweep = main.reachable(promised) if gammas is None else np.ravel(gammas).tolist()
    if not sweep:
        raise Error("Give at least one target in `gammas`.")
    guarantees = [replace(promised, gamma=typed(one, "gamma")) for one in sorted(set(sweep))]
    for trial in trials.values():
        guarantees = [one.checked(trial.rule, trial.plan.strata) for one in guarantees]
    # A user would pick the first size whose mean agreement reaches γ, which costs less.
    steady = main.rule.requirement.against_full_run and not (promised.has_margin or weighted)
    usual = replace(main.rule, monotone="assume") if steady else main.rule
    for name, selector in ({} if title else baselines(main.rule.selector)).items():
        baseline = main.with_rule(replace(usual, selector=selector))
        trials.setdefault(name, replace(baseline, at_once=True))
    if for_report:
        plotted = main.swept(guarantees)
        for trial in trials.values():
            trial.run(plotted)
    comparison = Comparison(trials, compared, guarantees)
    return Evaluation(comparison, comparison.table)


def _selectors(
    select: Select | Sequence[Select] | Mapping[str, Select],
) -> list[tuple[str | None, Select]]:
    if isinstance(select, Mapping):
        return list(select.items()) or [(None, None)]
    if isinstance(select, Sequence) and not isinstance(select, str):
        return [(None, one) for one in select or [None]]
    return [(None, select)]


def _together(samples: Samples, strata: Strata, split_by: Column | None) -> np.ndarray:
    if split_by is None:
        return strata.units(samples)
    together = codes(samples.per_example(split_by))
    clusters = strata.clusters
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


def _reported(samples: Samples, column: Column | None) -> Strata | None:
    if column is not None:
        return Strata.of(samples, column)
    try:
        strata = Strata.of(samples, "group")
    except Error:
        return None  # There is no column of groups, and nobody asked for one.
    return strata if 1 < len(strata.groups) <= MOST_GROUPS else None
