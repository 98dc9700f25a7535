"""From rows of cells to a table: titles above the header, blank rows and unnamed columns."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import polars as pl

from confgen.core.data import POLICY_COLUMNS
from confgen.tables.frames import Frame, fold

HEADER_WITHIN = 30
"""Rows of titles and notes that may stand above the header."""
FORMULA = r"('*(?:\s*[=+\-@]|[\t\r]))"
"""Text that begins like this is written after an apostrophe, which reading takes off again."""
_OURS = ({*POLICY_COLUMNS}, {"labelled_by"}, {"item", "label"})
"""The columns by which a table shows that confgen wrote it. In others an apostrophe is text."""

Fitness = tuple[int, int, int]


def find_header(
    rows: Iterable[Sequence[str]], expected: Collection[str]
) -> tuple[Fitness, int, Sequence[str]]:
    """The row that holds most of the `expected` names: how well it fits, its number, its cells."""
    wanted, best = {fold(name) for name in expected}, ((0, 0, 0), 0, list[str]())
    for number, cells in zip(range(1, HEADER_WITHIN + 1), rows, strict=False):
        names = {fold(cell) for cell in cells} - {""}
        best = max(best, ((len(names & wanted), len(names), -number), number, list(cells)))
    return best


def names_of(header: Sequence[str]) -> list[str]:
    """Give each column a name of its own."""
    names: list[str] = []
    for place, cell in enumerate(header, 1):
        name = cell.strip() or f"column {place}"
        names.append(name + " " * sum(earlier.rstrip() == name for earlier in names))
    return names


def under(
    header: Sequence[str], cells: pl.DataFrame, skipped: int, source: str, is_escaped: bool = True
) -> Frame:
    """The table whose `cells`, as text, follow a header in row `skipped`."""
    names = names_of(header)
    data = pl.DataFrame(
        (one.fill_null("") if one.null_count() else one).alias(name)
        for one, name in zip(cells, names, strict=True)
    )
    rows = np.arange(len(data)) + skipped + 1
    # Only a row that begins like a blank one, or like the header again, needs a closer look.
    doubtful = ((data[:, 0] == header[0]) | ~data[:, 0].str.contains(r"\S")).arg_true()
    is_header = pl.all_horizontal(pl.nth(k) == cell for k, cell in enumerate(header))
    is_blank = ~pl.any_horizontal(pl.all().str.contains(r"\S"))
    if len(idle := doubtful.filter(data[doubtful].select(is_header | is_blank).to_series())):
        kept = np.isin(np.arange(len(data)), idle, invert=True)
        data, rows = data.filter(kept), rows[kept]
    if is_escaped and any(ours <= set(map(fold, names)) for ours in _OURS):
        data = data.select(pl.all().str.replace(f"^'{FORMULA}", "$1"))
    unnamed = (name for name, cell in zip(names, header, strict=True) if not cell.strip())
    return Frame(data.drop(name for name in unnamed if (data[name] == "").all()), rows, source)
