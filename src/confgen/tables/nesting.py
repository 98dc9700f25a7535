"""Tables with one row an example, and lists in their columns."""

import ast
import json
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from confgen.errors import Error
from confgen.tables import cells
from confgen.tables.frames import Frame, find, fold, series


def lists_from_text(frame: Frame, lead: str) -> Frame:
    """Parse cells such as "[0.2, 0.9]", which is how lists come out in a CSV file."""

    def bracketed(column: pl.Series) -> bool:
        return column.dtype == pl.String and bool(column.str.contains(r"(?s)^\s*\[.*\]\s*$").all())

    if not bracketed(frame.data[lead]):
        return frame
    parsed = [
        series(column.name, [_list(frame, row, cell) for row, cell in enumerate(column)])
        for column in frame.data
        if bracketed(column)
        # A reference such as [3, 8] is an interval, not two aliases.
        and (fold(column.name) != "reference" or column.str.contains(r"""^\s*\[\s*['"]""").all())
    ]
    return replace(frame, data=frame.data.with_columns(parsed))


def _list(frame: Frame, row: int, cell: str | None) -> Any:
    if cell is None:
        return None
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(cell.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise Error(f"{frame.where(row)}: cannot read {cell[:60]!r} as a list such as [0.2, 0.9].")


def one_row_an_item(frame: Frame, lead: str, id_name: str) -> Frame:
    data = frame.data.with_columns(
        column.arr.to_list() for column in frame.data if isinstance(column.dtype, pl.Array)
    )
    if not isinstance(data[lead].dtype, pl.List):
        raise Error(f"{frame.source}: column {lead!r} must hold numbers, or lists of numbers.")
    ids, lengths = cells.texts(frame, id_name), data[lead].list.len().fill_null(0)
    if (bad := (lengths == 0) | ~ids.is_first_distinct()).any():
        row = bad.arg_true()[0]
        problem = "has no items" if lengths[row] == 0 else "is repeated from an earlier row"
        raise Error(f"{frame.where(row)}: example {ids[row]!r} {problem}.")
    per_item = []
    for column in data:
        if not isinstance(column.dtype, pl.List) or fold(column.name) == "reference":
            continue
        differs = column.list.len().fill_null(0) != lengths
        if not differs.any():
            per_item.append(column.name)
        elif fold(column.name) in ("step", "admissible", "output") or differs.mean() < 0.5:  # type: ignore[operator]
            row = differs.arg_true()[0]
            raise Error(
                f"{frame.where(row)}: example {ids[row]!r} has {lengths[row]} values of {lead!r} "
                f"but {column.list.len()[row] or 0} of {column.name!r}."
            )
    rows = np.repeat(frame.rows, lengths.to_numpy())
    data = data.explode(per_item)
    if (answer := find(frame, "answer")) and answer not in per_item:
        data = data.rename({answer: "input_answer"})  # One for the example is not an item's.
    return replace(frame, data=data, rows=rows)
