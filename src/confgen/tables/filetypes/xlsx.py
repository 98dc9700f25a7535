"""Writing a table as an Excel workbook."""

import io
from functools import cache
from pathlib import Path

import polars as pl
from xlsxwriter import Workbook

from confgen.errors import Error
from confgen.files import PathLike
from confgen.tables.frames import Typed

AUTHOR = "confgen"
_ROWS, _COLUMNS, _CHARACTERS = 1_048_575, 16_384, 32_767
_OTHERS = "Write .csv, .jsonl or .parquet instead."


class _Exact(float):
    """A float that is written with all its digits. XlsxWriter keeps 16 of the 17."""

    def __format__(self, _: str) -> str:
        return repr(self)


def write_xlsx(data: pl.DataFrame, scratch: Path, path: PathLike, typed: Typed) -> None:
    """Write numbers and booleans as such, and all else as text, to the stand-in for `path`."""
    if data.height > _ROWS or data.width > _COLUMNS:
        raise Error(
            f"Cannot write {path}: the table has {data.height:,} rows and {data.width:,} columns, "
            f"and Excel holds {_ROWS:,} and {_COLUMNS:,}. {_OTHERS}"
        )
    book = Workbook(written := io.BytesIO(), {"in_memory": True})
    book.set_properties({"author": AUTHOR})
    sheet = book.add_worksheet()
    style = cache(lambda code: book.add_format({"num_format": code}) if code else None)
    sheet.freeze_panes(1, 0)
    sheet.set_column(0, data.width - 1, 16)
    for place, column in enumerate(data):
        sheet.write_string(0, place, column.name, book.add_format({"bold": True}))
        is_number = column.dtype.is_numeric()
        for row, text in enumerate(column.cast(pl.String), 1):
            if not text:
                continue
            value, code = typed.get((column.name, text), (None, ""))
            if column.dtype == pl.Boolean or isinstance(value, bool):
                sheet.write_boolean(row, place, text.lower() == "true")
            elif value is not None:
                sheet.write_number(row, place, _Exact(value), style(code))
            elif is_number and abs(number := _Exact(text)) < 1e15:  # Excel rounds longer ids.
                sheet.write_number(row, place, number)
            elif (length := len(text.encode("utf-16-le")) // 2) > _CHARACTERS:
                raise Error(
                    f"Cannot write {path}: {column.name!r} has {length:,} characters in row "
                    f"{row + 1}, and a cell of Excel holds {_CHARACTERS:,}. {_OTHERS}"
                )
            else:
                sheet.write_string(row, place, text)
    book.close()
    scratch.write_bytes(written.getvalue())
