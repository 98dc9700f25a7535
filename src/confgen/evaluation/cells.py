"""A table of results as text."""

import polars as pl

from confgen.evaluation.baselines import shown
from confgen.money import amount

_SHOWN = {
    "gamma": ("target", "{:g}"),
    "admissibility": ("achieved", "{:.3f}"),
    "spread": ("5–95% of splits", "{}"),
    "accuracy": ("accuracy", "{:.3f}"),
    "calls": ("generated", "{:.2f}"),
    "cost": ("cost per 1,000", "{}"),
    "size": ("returned", "{:.2f}"),
    "abstention": ("no answer", "{:.1%}"),
    "unreachable": ("no policy", "{:.1%}"),
}


def cells(table: pl.DataFrame, lead: str) -> list[list[str]]:
    """The table as text, under a header. `lead` is the column that names the rows."""
    names = [name for name in _SHOWN if ("low" if name == "spread" else name) in table.columns]
    if "abstention" in names and not table["abstention"].fill_null(0).gt(1e-9).any():
        names.remove("abstention")
    lines = [[lead, *(_SHOWN[name][0] for name in names)]]
    for row in table.iter_rows(named=True):
        row["spread"] = None if row.get("low") is None else f"{row['low']:.3f}–{row['high']:.3f}"
        row["cost"] = None if row.get("cost") is None else amount(1000 * row["cost"], None)
        figures = (
            "–" if row[name] is None else _SHOWN[name][1].format(row[name]) for name in names
        )
        lines.append([shown(row[lead]) if lead == "rule" else str(row[lead]), *figures])
    return lines


def text_table(table: pl.DataFrame, lead: str) -> str:
    lines = cells(table, lead)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text, previous = [], None
    for name, *figures in lines:
        first = ("" if name == previous else name).ljust(widths[0])
        text.append("  ".join([first, *map(str.rjust, figures, widths[1:])]))
        previous = name
    return "\n".join(text)
