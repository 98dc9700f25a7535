"""A table as its file holds it, with each row's place in that file."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import polars as pl

from confgen.core.data import BLANK_RECORD, Array, TaskRecord, key_text
from confgen.errors import Error, NoLabels

_PLAIN = {str: pl.String, bool: pl.Boolean, int: pl.Int64, float: pl.Float64}
Typed = Mapping[tuple[str, str], tuple[float, str]]
"""By a workbook's column and text: the number, date or boolean behind it, and its format."""


@dataclass(frozen=True)
class Frame:
    data: pl.DataFrame
    rows: Array
    """The number by which the user's editor shows each row."""
    source: str
    unit: str = "row"
    decimal_comma: bool = False
    """Whether a comma in a number can only be a decimal mark."""
    record: TaskRecord = BLANK_RECORD
    """How the items were made and judged, if the source says."""
    is_log: bool = False
    """Whether another tool wrote it, so that it cannot be expected to have a score or a label."""
    stored_numbers: Mapping[str, str] | None = None
    """The number behind each text that a workbook shows for one, as 1234.5 for $1,234.50."""
    typed: Typed | None = None

    def where(self, index: int) -> str:
        return f"{self.source}, {self.unit} {self.rows[index]}"


def fold(name: object) -> str:
    """Column names are the same whatever their case, and with spaces or underscores."""
    return "_".join(str(name).replace("-", " ").casefold().split())


def find(frame: Frame, name: str) -> str | None:
    """The column called `name`, ignoring case, if there is one."""
    matches = [column for column in frame.data.columns if fold(column) == fold(name)]
    if len(matches) > 1:
        matches = [column for column in matches if column.rstrip() == name] or matches
    if len(matches) > 1:
        raise Error(f"In {frame.source}, more than one column is called {name!r}. Rename one.")
    return matches[0] if matches else None


def require(frame: Frame, name: str) -> str:
    if (column := find(frame, name)) is None:
        raise (NoLabels if name == "admissible" else Error)(lacking(frame, name))
    return column


def lacking(frame: Frame, name: str) -> str:
    columns = ", ".join(repr(column[:60]) for column in frame.data.columns)
    option = {"score": "score", "admissible": "label", "id": "id"}.get(name)
    advice = (
        f" Say which one to use with --{option} (in Python, {option}= to confgen.read)."
        if option
        else ""
    )
    return f"There is no column {name!r} in {frame.source}. It has: {columns}.{advice}"


def renamed(frame: Frame, columns: Mapping[str, str]) -> Frame:
    """With each of those names given to the column beside it. One that had the name makes way."""
    new = {require(frame, own): fold(name) for name, own in columns.items()}
    old = (find(frame, name) for name in columns)
    displaced = {name: f"{name} (input)" for name in old if name and name not in new}
    return replace(frame, data=frame.data.rename(new | displaced))


def from_columns(columns: Mapping[Any, Sequence[Any]]) -> pl.DataFrame:
    return pl.DataFrame([series(str(name), values) for name, values in columns.items()])


def from_records(records: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    names = dict.fromkeys(chain.from_iterable(records))
    return from_columns({name: [record.get(name) for record in records] for name in names})


def series(name: str, values: Sequence[Any], levels: int = 3) -> pl.Series:
    """A column of Python values. Mixed types and deeper lists become text, as in a CSV cell."""
    if len(kinds := set(map(type, values)) - {type(None)}) == 1 and kinds <= set(_PLAIN):
        with suppress(UnicodeError, TypeError):  # Half a surrogate pair, or a huge number.
            plain = pl.Series(name, values, _PLAIN[kinds.pop()])
            if plain.dtype != pl.Int64 or plain.is_between(-(2**53), 2**53).all():
                return plain
    cells = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    present = [cell for cell in cells if cell is not None]
    if fold(name) == "id":
        _refuse_lookalikes(present)
    if fold(name) == "reference" and _is_mixed(present):
        aliases = not any(map(_is_nested_deeply, present))
        return pl.Series(name, [_text(_as_texts(c) if aliases else c) for c in cells], pl.String)
    if levels and present and all(isinstance(cell, list | tuple) for cell in present):
        if fold(name) == "reference" and any(map(_is_nested_deeply, present)):
            return _plain(cells).alias(name)
        items = series(name, [item for cell in present for item in cell], levels - 1)
        rest = iter(items.to_list())
        lists = [None if cell is None else [next(rest) for _ in cell] for cell in cells]
        return pl.Series(name, lists, pl.List(items.dtype))
    return _plain(cells).alias(name)


def _refuse_lookalikes(ids: Sequence[Any]) -> None:
    written = {one for one in ids if isinstance(one, str)}
    for one in ids if written else ():
        if isinstance(one, int | float) and key_text(one) in written:
            raise Error(
                f"The ids {one!r} and {key_text(one)!r} both occur. If they are different "
                "examples, give each its own id. If they are one, write it in one way."
            )


def _is_mixed(cells: Sequence[Any]) -> bool:
    """Whether one type for the column would change some cell, as floats make 46 into 46.0."""
    members = {type(one) for cell in cells if isinstance(cell, list | tuple) for one in cell}
    return len({type(cell) for cell in cells}) > 1 or len(members - {type(None)}) > 1


def _is_nested_deeply(cell: Any) -> bool:
    members = cell if isinstance(cell, list | tuple) else ()
    return isinstance(cell, dict) or any(isinstance(one, list | dict) for one in members)


def _as_texts(cell: Any) -> Any:
    return [_text(one) for one in cell if one == one] if isinstance(cell, list | tuple) else cell


def _plain(cells: Sequence[Any]) -> pl.Series:
    kinds = {type(cell) for cell in cells if cell is not None}
    huge = int in kinds and any(type(cell) is int and abs(cell) > 2**53 for cell in cells)
    for allowed, dtype in (({bool}, pl.Boolean), ({int}, pl.Int64), ({int, float}, pl.Float64)):
        if kinds and kinds <= allowed and not huge:
            return pl.Series(cells, dtype=dtype, strict=False)
    return pl.Series([_text(cell) for cell in cells], dtype=pl.String)


def _text(cell: Any) -> str | None:
    if cell is None:
        return None
    nested = isinstance(cell, list | tuple | dict)
    try:
        text = json.dumps(cell, ensure_ascii=False, default=str) if nested else str(cell)
    except RecursionError:
        raise Error("A cell holds lists or objects that are nested too deeply.") from None
    return text.encode(errors="replace").decode()  # Half a surrogate pair is not text.
