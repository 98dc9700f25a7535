"""An evaluation's plots, as Matplotlib figures. Lines differ by marker too, for print."""

from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Any

import matplotlib as mpl
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from confgen.core.policy import Policy
from confgen.errors import Error, check_choice
from confgen.evaluation import baselines
from confgen.evaluation.alternatives import FULL, MIX
from confgen.evaluation.comparison import OVERALL
from confgen.evaluation.study import Study

COLOURS = ("#0b62a4", "#d1600a", "#1a8a5c", "#a8327f", "#8a6d00", "#4aa3df")
GREY = "#6b7280"
STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaed",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.markersize": 4,
    "text.parse_math": False,
}
_LABELS = {
    "calls": "items generated per example",
    "size": "items returned per example",
    "abstention": "examples that get nothing",
    "cost": "cost per 1,000 examples",
    "accuracy": "accuracy",
}


def draw(study: Study, *names: str) -> Figure:
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(4.8 * len(names), 3.3), layout="constrained")
        for place, name in enumerate(names, 1):
            check_choice("plot", name, _PLOTS)
            axes = figure.add_subplot(1, len(names), place)
            _PLOTS[name](axes, study)
            if axes.get_legend_handles_labels()[0]:
                axes.legend()
    return figure


def _rules(study: Study) -> Iterator[tuple[pl.DataFrame, dict[str, Any]]]:
    """Each rule's rows, and its line's style."""
    comparison = study.comparison
    colours, markers, dashes = cycle(COLOURS), cycle("osD^vP"), cycle(("--", ":"))
    for name in comparison.trials:
        style: dict[str, Any] = {"color": GREY, "marker": ".", "linewidth": 1.2}
        if name in comparison.compared:
            style = {"color": next(colours), "marker": next(markers), "zorder": 3}
        else:
            style["linestyle"] = next(dashes)
        rows = comparison.table.filter(rule=name)
        if not rows["calls"].is_null().all():
            yield rows, style | {"label": baselines.shown(name)}


def _line(axes: Axes, rows: pl.DataFrame, column: str, style: dict[str, Any]) -> None:
    """A line against γ, with hollow points where some splits found no policy."""
    axes.plot(rows["gamma"], rows[column], **style)
    partly = rows.filter(pl.col("unreachable") > 0)
    hollow = {"color": style["color"], "markerfacecolor": "white", "markersize": 6, "zorder": 4}
    axes.plot(partly["gamma"], partly[column], "o", **hollow)
    axes.set_xlabel("target")


def _diagonal(axes: Axes, study: Study) -> None:
    gammas = study.comparison.table["gamma"].unique().sort()
    axes.plot(gammas, gammas, color="black", linewidth=0.8, label="target")
    shown = " of answers" if study.guarantee.answers_only else ""
    axes.set_ylabel(f"achieved rate{shown}")


def _admissibility(axes: Axes, study: Study) -> None:
    for rows, style in _rules(study):
        _line(axes, rows, "admissibility", style)
        if style["label"] == study.name:
            gammas, low, high = (rows[name].to_numpy() for name in ("gamma", "low", "high"))
            axes.fill_between(gammas, low, high, color=style["color"], alpha=0.13, linewidth=0)
    _diagonal(axes, study)


def _measure(column: str) -> Callable[[Axes, Study], None]:
    def plot(axes: Axes, study: Study) -> None:
        if column not in study.comparison.table.columns:
            raise Error(f"There is no {column} to plot; the result has no such column.")
        for rows, style in _rules(study):
            _line(axes, _as_shown(rows), column, style)
        axes.set_ylabel(_LABELS[column])
        axes.ticklabel_format(axis="y", style="plain", useOffset=False)
        _alternatives(axes, study, column)
        if column != "accuracy":
            axes.set_ylim(0, axes.get_ylim()[1] * 1.04)
        if column == "abstention":
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))

    return plot


def _as_shown(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(pl.col("^cost$") * 1000)


def _alternatives(axes: Axes, study: Study, column: str) -> None:
    table = study.comparison.alternatives
    if table is None or column not in table.columns:
        return
    table = _as_shown(table)
    mixes, fixed = table.filter(rule=MIX), table.filter(pl.col("rule") != MIX)
    if len(mixes):
        axes.plot(mixes["gamma"], mixes[column], ".--", color=GREY, linewidth=1.2, label=MIX)
    axes.axhline(fixed[column][-1], color="black", linewidth=0.8, label=FULL)


def _groups(axes: Axes, study: Study) -> None:
    groups = study.comparison.rows.filter(~OVERALL, rule=study.name).partition_by("group")
    if not groups:
        raise Error("There are no groups to plot. Name their column with `report_by`.")
    for rows, colour, marker in zip(groups, cycle(COLOURS), cycle("osD^vPX")):
        label = f" {rows['group'][0][:30]}" if len(groups) <= 8 else None
        _line(axes, rows, "admissibility", {"color": colour, "marker": marker, "label": label})
    _diagonal(axes, study)


def _curve(axes: Axes, study: Study) -> None:
    at, mean = study.curve
    policy = study.policy
    found = [one.threshold for one in policy.cutoffs] if isinstance(policy, Policy) else []
    thresholds = [one for one in found if isinstance(one, float)]
    finite = at[np.isfinite(at)] if np.isfinite(at).any() else np.zeros(1)
    ends = [*np.quantile(finite, [0.02, 0.99], method="nearest"), *filter(np.isfinite, thresholds)]
    margin = 0.06 * (max(ends) - min(ends)) or 1
    left, right = min(ends) - margin, max(ends) + margin
    points = np.linspace(left, right, 600)
    heights = mean[np.maximum(np.searchsorted(at, points, "right") - 1, 0)]
    axes.step(points, heights, where="post", color=COLOURS[0])
    axes.axhline(study.gamma, color="black", linewidth=0.8, label=f"target {study.gamma:g}")
    if not (study.guarantee.answers_only or study.trial.rule.requirement.against_full_run):
        ceiling = study.sums.ceiling
        axes.axhline(ceiling, color=GREY, linestyle=":", label=f"best possible {ceiling:.3f}")
    for number, threshold in enumerate(thresholds):
        label = f"threshold {threshold:.5g}" if len(thresholds) == 1 else "each group's threshold"
        shown = None if number else label
        axes.axvline(np.clip(threshold, left, right), color=COLOURS[1], linestyle="--", label=shown)
    axes.set(xlabel="threshold (more cautious to the right)", ylabel="mean rate")


def _scores(axes: Axes, study: Study) -> None:
    if study.scores is None:
        raise Error("Scores can be compared only if some items are good and some are not.")
    everything = np.concatenate(study.scores).astype(float)
    low, high = np.quantile(everything, [0.005, 0.995])
    edges = np.histogram_bin_edges([], min(30, 2 * len(np.unique(everything))), (low, high))
    looks: tuple[dict[str, Any], ...] = (
        {"label": "good items", "color": COLOURS[0], "fill": True, "alpha": 0.45},
        {"label": "bad items", "color": COLOURS[1], "linewidth": 1.6},
    )
    for scores, look in zip(study.scores, looks, strict=True):
        counts = np.histogram(np.clip(scores, low, high), edges)[0]
        axes.stairs(counts / len(scores), edges, **look)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set(xlabel=study.trial.samples.names.get("score", "score"), ylabel="share of such items")


def _examples(axes: Axes, study: Study) -> None:
    rows = study.fewer_examples
    places = np.arange(len(rows))
    axes.vlines(places, rows["low"], rows["high"], color=COLOURS[0], alpha=0.35, linewidth=9)
    axes.plot(places, rows["admissibility"], "o", color=COLOURS[0])
    axes.axhline(study.gamma, color="black", linewidth=0.8, label=f"target {study.gamma:g}")
    axes.set_xticks(places, rows["n"])
    axes.set_xlim(-0.5, len(rows) - 0.5)
    axes.set(xlabel="calibrated on", ylabel="achieved rate")


_PLOTS: dict[str, Callable[[Axes, Study], None]] = {
    "admissibility": _admissibility,
    **{column: _measure(column) for column in _LABELS},
    "groups": _groups,
    "curve": _curve,
    "scores": _scores,
    "examples": _examples,
}
