"""Data frames in and out of policies and samples."""

from typing import Any

import numpy as np
import polars as pl

from confgen.core.data import POLICY_COLUMNS, Array, Column, Samples
from confgen.core.policy import Policy
from confgen.errors import check_choice
from confgen.tables.frames import fold, series
from confgen.tables.table import Table, read
from confgen.tables.writing import applied_to

__all__ = ["applied", "read", "to_frame"]
_LIBRARIES = ("polars", "pandas", "pyarrow")


def applied(policy: Policy, given: Any, **options: Column | None) -> Any:
    """The rows that `confgen apply` would write, as the same kind of frame."""
    table = Table.open(given, policy.columns.score, policy.columns.other_id)
    chosen, rows = applied_to(policy, table, False, **options)
    library = type(given).__module__.partition(".")[0]
    if library != "pandas":
        return rows.lazy() if isinstance(given, pl.LazyFrame) else _converted(rows, library)
    own, result = given.iloc[table.frame.rows[chosen.shown] - 1], _converted(rows, library)
    result.index, was_nested = own.index, len(table.frame.data) > len(given)
    for name in set(result.columns) & set(own.columns) - {*POLICY_COLUMNS, "spent"}:
        if not (was_nested and own[name].dtype == object):
            result[name] = _blanked(own[name], rows[name].is_null().to_numpy()).array
    return result.drop(
        columns=[name for name in own.index.names if name in result and name not in own]
    )


def _blanked(column: Any, blank: Array) -> Any:
    """A pandas column in its own type, or in the form of that which can hold a gap."""
    if not blank.any():
        return column
    return (column.convert_dtypes() if column.dtype.kind in "biu" else column).mask(blank)


def to_frame(samples: Samples, library: str) -> Any:
    check_choice("kind of frame", library, _LIBRARIES)
    owners = np.repeat(np.arange(len(samples)), samples.lengths)
    ids = (
        pl.Series(owners)
        if samples.ids is None
        else series("id", samples.ids.tolist()).gather(owners)
    )
    columns = {"id": ids, "step": pl.Series(samples.steps)}
    columns |= {} if samples.unscored else {"score": pl.Series(samples.scores)}
    if samples.labels is not None:
        columns["admissible"] = pl.Series(samples.labels.astype(float), nan_to_null=True)
    taken = {*columns, fold(samples.names.get("id", "id"))}
    for name in (name for name in samples.columns.names() if fold(name) not in taken):
        columns[name] = series(name, samples.columns.values(name).tolist())
    return _converted(pl.DataFrame(columns), library)


def _converted(data: pl.DataFrame, library: str) -> Any:
    if library == "pandas":
        import pandas as pd

        # Polars' own conversion would need pyarrow.
        return pd.DataFrame(
            {one.name: one.to_list() if one.dtype.is_nested() else one.to_numpy() for one in data}
        )
    return data.to_arrow() if library == "pyarrow" else data
