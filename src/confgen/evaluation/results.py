"""The result of an evaluation: a table, with plots and a report on request."""

from __future__ import annotations

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from confgen.core.samples import Array
from confgen.core.targets import Target
from confgen.evaluation.trials import MEASURES, Plan, Trial
from confgen.files import PathLike, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN = {
    "gamma": ("γ", "{:g}"),
    "admissibility": ("admissibility", "{:.3f}"),
    "spread": ("5–95% of splits", "{}"),
    "calls": ("calls", "{:.2f}"),
    "cost": ("cost", "{:.4g}"),
    "size": ("size", "{:.2f}"),
    "abstention": ("abstention", "{:.1%}"),
    "unreachable": ("unreachable", "{:.1%}"),
}


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """One row for each rule and target, in `table`.

    `unreachable` is the share of the splits that yielded no policy. Every other figure is over the
    splits that did, and null if there were none. `error` is the Monte Carlo standard error of
    `admissibility`, and `low` and `high` are its 5% and 95% quantiles over the splits.
    """

    rows: pl.DataFrame
    trials: Mapping[str, Trial]
    compared: tuple[str, ...]
    """The names of the rules that were asked for, as against the baselines."""
    targets: tuple[Target, ...]
    options: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        trials: Mapping[str, Trial],
        compared: tuple[str, ...],
        targets: Sequence[Target],
        options: Mapping[str, Any],
    ) -> Evaluation:
        runs = {name: trial.run(targets) for name, trial in trials.items()}
        rows = summarise(runs, targets, trials[compared[0]].plan)
        return cls(rows, trials, compared, tuple(targets), options)

    @property
    def table(self) -> pl.DataFrame:
        return self.rows.filter(pl.col("group").is_null()).drop("group")

    @property
    def by_group(self) -> pl.DataFrame:
        """The same figures within each group, if there are groups."""
        return self.rows.filter(pl.col("group").is_not_null())

    @cached_property
    def in_order(self) -> pl.DataFrame | None:
        """With `order_by`: the figures for the latest examples, calibrated on the earlier ones."""
        plan = self.trials[self.compared[0]].plan
        if plan.times is None:
            return None
        runs = {name: trial.in_order.run(self.targets) for name, trial in self.trials.items()}
        rows = summarise(runs, self.targets, plan).filter(pl.col("group").is_null())
        return rows.drop("group", "error", "low", "high")

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, column: str) -> pl.Series:
        return self.table[column]

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        return text_table(self.table, "rule")

    def _repr_html_(self) -> str:
        header, *body = cells(self.table, "rule")
        lines = [_html_row(header, "th"), *(_html_row(row, "td") for row in body)]
        return f"<table>{''.join(lines)}</table>"

    def plot(self, *names: str, gamma: float | None = None) -> Figure:
        """A Matplotlib figure with one panel for each name; "admissibility" by default.

        Against γ: "admissibility", "calls", "size", "abstention", "cost" or "groups". For the first
        rule at `gamma`: "curve", "scores" or "examples" (what more of them would buy).
        """
        from confgen.evaluation import plots, study

        return plots.draw(study.Study(self, gamma), *names or ["admissibility"])

    def report(self, path: PathLike, gamma: float | None = None) -> None:
        """Write one self-contained HTML page, with its verdict on the first rule at `gamma`."""
        from confgen.evaluation import report, study

        write_text(path, report.render(study.Study(self, gamma).swept()), "report")


def summarise(
    runs: Mapping[str, tuple[Array, Array]], targets: Sequence[Target], plan: Plan
) -> pl.DataFrame:
    """The table of what `Trial.run` returned for each rule."""
    rows = []
    for rule, (made, results) in runs.items():
        for place, group in enumerate(plan.reported):
            for number, target in enumerate(targets):
                seen = results[:, number, place]
                rows.append(
                    {"rule": rule, "group": group, "gamma": float(target.gamma)}
                    | _figures(seen[~np.isnan(seen[:, 1])])
                    | {"unreachable": float((~made[:, number]).mean())}
                )
    measures = [name for name in MEASURES[1:] if name != "cost" or plan.costs is not None]
    numbers = ["gamma", "admissibility", "error", "low", "high", *measures, "unreachable"]
    schema = {"rule": pl.String, "group": pl.String} | dict.fromkeys(numbers, pl.Float64)
    return pl.DataFrame(rows, schema=schema)


def _figures(seen: Array) -> dict[str, float]:
    if not len(seen):
        return {}
    figures = dict(zip(MEASURES[1:], seen[:, 1:].mean(axis=0).tolist(), strict=True))
    achieved = seen[~np.isnan(seen[:, 0]), 0]
    if len(achieved):
        figures["admissibility"] = float(achieved.mean())
        figures["low"], figures["high"] = np.quantile(achieved, [0.05, 0.95]).tolist()
    if len(achieved) > 1:
        figures["error"] = float(achieved.std(ddof=1) / np.sqrt(len(achieved)))
    return figures


def cells(table: pl.DataFrame, lead: str) -> list[list[str]]:
    """The table as text, under a header. `lead` is the column that names the rows."""
    names = [name for name in _SHOWN if ("low" if name == "spread" else name) in table.columns]
    if not table["abstention"].fill_null(0).gt(1e-9).any():
        names.remove("abstention")
    lines = [[lead, *(_SHOWN[name][0] for name in names)]]
    for row in table.iter_rows(named=True):
        row["spread"] = None if row.get("low") is None else f"{row['low']:.3f}–{row['high']:.3f}"
        figures = (
            "–" if row[name] is None else _SHOWN[name][1].format(row[name]) for name in names
        )
        lines.append([str(row[lead]), *figures])
    return lines


def text_table(table: pl.DataFrame, lead: str) -> str:
    lines = cells(table, lead)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text, previous = [], None
    for name, *figures in lines:
        shown = ("" if name == previous else name).ljust(widths[0])
        text.append("  ".join([shown, *map(str.rjust, figures, widths[1:])]))
        previous = name
    return "\n".join(text)


def _html_row(row: list[str], tag: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in row)}</tr>"
