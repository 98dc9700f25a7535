"""The result of an evaluation: a table, with plots and a report on request."""

from __future__ import annotations

import html
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from confgen.evaluation.cells import cells, text_table
from confgen.evaluation.comparison import OVERALL, Comparison
from confgen.evaluation.study import Study
from confgen.files import PathLike, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """One row for each rule and target, in `table`.

    `unreachable` is the share of the splits that yielded no policy. Every other figure is over the
    splits that did, and null if there were none. `error` is the Monte Carlo standard error of
    `admissibility`, and `low` and `high` are its 5% and 95% quantiles over the splits.
    """

    comparison: Comparison
    table: pl.DataFrame

    @property
    def by_group(self) -> pl.DataFrame:
        """The same figures within each group, if there are groups."""
        return self.comparison.rows.filter(~OVERALL)

    @property
    def in_order(self) -> pl.DataFrame | None:
        """With `order_by`: the figures for the latest examples, calibrated on the earlier ones."""
        return self.comparison.in_order

    @property
    def alternatives(self) -> pl.DataFrame | None:
        """For one answer against the full run: that run, each model alone, and their best mix."""
        return self.comparison.alternatives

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
        from confgen.evaluation import plots

        return plots.draw(Study(self.comparison, gamma), *names or ["admissibility"])

    def report(self, path: PathLike, gamma: float | None = None) -> None:
        """Write one self-contained HTML page, with its verdict on the first rule at `gamma`."""
        from confgen.evaluation import report

        write_text(path, report.render(Study(self.comparison, gamma).swept()), "report")


def _html_row(row: list[str], tag: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in row)}</tr>"
