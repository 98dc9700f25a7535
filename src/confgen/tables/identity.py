"""Rows that share an id without being one example, as when two files are joined."""

import numpy as np
import polars as pl

from confgen.core.data import Array
from confgen.errors import Error
from confgen.tables.frames import Frame, find

_ADVICE = (
    "If these are different examples, give each its own id. If they are one, add a column `step` "
    "that numbers its items."
)


def refuse_merged(frame: Frame, ids: pl.Series, examples: Array, order: Array) -> None:
    """For a table with no steps. `order` brings each example's rows together."""
    later, earlier = order[1:], order[:-1]
    together = examples[later] == examples[earlier]
    later, earlier = later[together], earlier[together]
    columns = [name for role in ("input", "reference") if (name := find(frame, role))]
    for name in columns:
        column = frame.data[name]
        changes = (column.gather(later) != column.gather(earlier)).fill_null(False).arg_true()
        new, old = column.gather(later[changes]), column.gather(earlier[changes])
        if new.dtype == pl.String:
            # A conversation's input grows, and a sheet may give an input in the first row only.
            grown = pl.select(
                pl.lit(new).str.starts_with(pl.lit(old).str.strip_chars_end("]"))
            ).to_series() & (name == find(frame, "input"))
            changes = changes.filter((new != "") & (old != "") & ~grown)
        if len(changes):
            row, other = int(later[changes[0]]), int(earlier[changes[0]])
            raise Error(
                f"{frame.where(row)}: the id {ids[row]!r} has another {name!r} here than in "
                f"{frame.unit} {frame.rows[other]}. {_ADVICE}"
            )
    # Rows in random order, or one round of samples after another, come back one by one.
    returns = later[later - earlier > 1]
    in_blocks = np.isin(returns + 1, later[later - earlier == 1])
    if not find(frame, "input") and not frame.is_log and in_blocks.sum() > max(len(returns) / 2, 1):
        row = int(returns[in_blocks][0])
        raise Error(
            f"{frame.where(row)}: the id {ids[row]!r} begins again after other examples, and so do "
            f"{in_blocks.sum() - 1:,} more, as if two files were joined. {_ADVICE}"
        )
