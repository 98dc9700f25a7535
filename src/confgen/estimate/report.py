"""An estimate as one HTML page that needs nothing else."""

import textwrap
from dataclasses import replace
from datetime import date

import numpy as np
from matplotlib.figure import Figure

from confgen.estimate import summary
from confgen.estimate.estimate import Estimate
from confgen.evaluation import plots
from confgen.evaluation.report import as_svg, page

_GAMMAS = (0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99)
_MOST_LINES = 5


def render(estimate: Estimate) -> str:
    found = summary.described(estimate)
    rows = summary.rows(found)
    return page("confgen.estimate").render(
        found=found,
        headline=summary.headline(found),
        rows=rows,
        notes=summary.notes(estimate, found),
        plot=as_svg(lambda: _plot(estimate, [row["name"] for row in rows]), "savings"),
        task=estimate.best.text,
        is_judged=estimate.choices.as_good and estimate.best.cheap,
        today=date.today(),
    )


def _plot(estimate: Estimate, names: list[str]) -> Figure:
    choices, forecasts = estimate.choices, estimate.best.forecasts
    gammas = sorted({*_GAMMAS, choices.gamma})
    others = (replace(choices, gamma=gamma) for gamma in gammas)
    savings = np.array(
        [
            [own.saving if other == choices else own.at(other.opening) for own in forecasts]
            for other in others
        ]
    )
    costs = np.array([own.application.cost for own in forecasts])
    figure = Figure(figsize=(8.5, 4.8), layout="constrained")
    axes = figure.add_subplot()
    axes.plot(
        gammas,
        savings @ costs / (costs.sum() or 1),
        "-o",
        color="black",
        label="the whole bill",
        zorder=3,
    )
    studied = [place for place, own in enumerate(forecasts[: len(names)]) if own.replay]
    for place, colour, marker in zip(
        studied[:_MOST_LINES] * (len(forecasts) > 1), plots.COLOURS, "sD^vP", strict=False
    ):
        axes.plot(
            gammas,
            savings[:, place],
            marker=marker,
            color=colour,
            linewidth=1,
            label=" " + textwrap.shorten(names[place], 90, placeholder="…"),
        )
    axes.axvline(choices.gamma, color=plots.GREY, linestyle=":", label="your target")
    axes.set(xlabel="target (γ)", ylabel="share of the bill saved", xticks=gammas)
    axes.set_ylim(min(savings.min(), 0) - 0.02, 1)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
    figure.legend(loc="outside lower center")
    return figure
