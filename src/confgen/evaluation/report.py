"""The report: one HTML page that needs nothing else, for someone who has to sign a policy off."""

import io
import warnings
from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import polars as pl
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup
from matplotlib.figure import Figure

from confgen.core.data import Samples
from confgen.core.data.columns import Subset
from confgen.core.policy import Policy
from confgen.core.rules import select_all
from confgen.core.rules.selections import full_run
from confgen.evaluation import plots
from confgen.evaluation.cells import cells
from confgen.evaluation.savings import unit_of
from confgen.evaluation.study import Study
from confgen.evaluation.trials import Trial
from confgen.evaluation.verdict import verdict
from confgen.tables.table import Table

_EXAMPLES, _ITEMS, _CHARACTERS = 5, 12, 240


def render(study: Study) -> str:
    comparison, trial, policy = study.comparison, study.trial, study.policy
    table = comparison.table
    groups = study.rows.filter(pl.col("group").is_not_null(), rule=study.name)
    shown = {
        "admissibility": True,
        "calls": trial.rule.selector.stop_score is not None,
        "size": not trial.rule.selector.returns_one,
        "abstention": table["abstention"].gt(1e-9).any(),
        "cost": "cost" in table.columns,
        "accuracy": "accuracy" in table.columns,
        "curve": len(study.curve[0]) > 0,
        "scores": study.scores is not None,
        "groups": len(groups) > 0,
        "examples": True,
    }
    monotone = study.monotone_rules()
    return page("confgen.evaluation").render(
        study=study,
        files=", ".join(filter(None, dict.fromkeys(map(_file_name, comparison.trials.values())))),
        today=date.today(),
        unit=unit_of(trial.samples),
        samples=trial.samples,
        plan=trial.plan,
        verdict=verdict(study),
        policy=policy if isinstance(policy, Policy) else None,
        refusal=str(policy),
        plots={
            name: as_svg(partial(plots.draw, study, name), name)
            for name, wanted in shown.items()
            if wanted
        },
        at_target=cells(table.filter(gamma=study.gamma), "rule"),
        in_order=None
        if comparison.in_order is None
        else cells(comparison.in_order.filter(gamma=study.gamma), "rule"),
        alternatives=None if study.alternatives is None else cells(study.alternatives, "rule"),
        everything=cells(table, "rule"),
        groups=cells(groups, "group") if len(groups) else None,
        fewer=cells(study.fewer_examples, "n"),
        levels=study.levels(),
        monotone=None if monotone is None else cells(monotone, "rule"),
        examples=_examples(study, policy) if isinstance(policy, Policy) else [],
    )


def _file_name(trial: Trial) -> str | None:
    """Without its folder, since a report is passed on."""
    columns = trial.samples.columns
    while isinstance(columns, Subset):
        columns = columns.whole
    return Path(columns.frame.source).name if isinstance(columns, Table) else None


def page(package: str) -> Template:
    """Load a package's report. All reports have one style."""
    loader = ChoiceLoader([PackageLoader(own, "") for own in (package, "confgen.evaluation")])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return pages.get_template("report.html")


def as_svg(draw: Callable[[], Figure], name: str) -> Markup:
    text = io.StringIO()
    settings: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": name}
    with mpl.rc_context(plots.STYLE | settings), warnings.catch_warnings():
        # The browser draws the text, in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        draw().savefig(text, format="svg", metadata=metadata)
    svg = text.getvalue()
    return Markup(svg[svg.index("<svg") :])


def _examples(study: Study, policy: Policy) -> list[dict[str, Any]]:
    """A few examples at random, among them a failure if there is one."""
    if not policy.selector.selects:
        return []
    samples, draws = study.trial.samples, study.curves.draws
    thresholds, (values, *_) = study.under(policy)
    shuffled = np.argsort(samples.ranks)[np.random.default_rng(0).permutation(len(samples))]
    worst = shuffled[values[shuffled].argmin()]
    chosen = np.append(shuffled[shuffled != worst][: _EXAMPLES - 1], worst)
    few = samples.take(chosen)
    picks = select_all(
        few, policy.selector, thresholds[chosen], draws if draws is None else draws[chosen]
    )
    requirement = policy.rule.requirement
    has_answers = requirement.against_full_run and not requirement.takes_verdicts
    full = full_run(few, policy.selector) if has_answers else None
    shown = []
    for number, pick in enumerate(picks):
        first = few.offsets[number]
        compared = pick.indices + full[number].indices if full and pick.indices else ()
        items = [
            {
                "step": step + 1,
                "output": _text(few, "output", first + step) or _text(few, "answer", first + step),
                "stage": _text(few, "stage", first + step) or _text(few, "model", first + step),
                "score": few.scores[first + step],
                "label": np.nan if few.labels is None else float(few.labels[first + step]),
                "picked": step in pick.indices,
            }
            for step in np.flatnonzero(policy.selector.generates(few.lengths[number]))[
                : min(pick.used, _ITEMS)
            ].tolist()
        ]
        shown.append(
            {
                "name": few.name(number),
                "input": _text(few, "input", first),
                "reference": _text(few, "reference", first),
                "admissibility": values[chosen[number]],
                "pick": pick,
                "answers": [_answer(few, first + step) for step in compared],
                "length": few.lengths[number],
                "items": items,
            }
        )
    return shown


def _answer(samples: Samples, item: int) -> str:
    kind, said = samples.kind, samples.cell(samples.kind.source, item)
    answer = kind.given(said) if kind.needs_column else kind.answer(said)
    return "none that can be read" if answer is None else _shortened(answer.text)


def _text(samples: Samples, column: str, item: int) -> str:
    return _shortened(samples.cell(column, item))


def _shortened(value: Any) -> str:
    text = "; ".join(map(str, value if isinstance(value, list) else [value] * (value is not None)))
    return text if len(text) <= _CHARACTERS else text[:_CHARACTERS] + "…"
