"""Excel workbooks."""

from collections.abc import Collection
from pathlib import Path

import fastexcel
import polars as pl

from confgen.errors import Error
from confgen.tables.frames import Frame
from confgen.tables.headers import HEADER_WITHIN, find_header, under


def read(path: Path, expected: Collection[str]) -> Frame:
    """The sheet that holds most of the `expected` column names."""
    try:
        book = fastexcel.read_excel(path)
        starts = {name: _sheet(book, name, "string", HEADER_WITHIN) for name in book.sheet_names}
        found = {
            name: find_header(one.fill_null("").rows(), expected) for name, one in starts.items()
        }
        most = max(fitness[0] for fitness, _, _ in found.values())
        best = [name for name, (fitness, row, _) in found.items() if fitness[0] == most and row]
        if not best:
            raise Error(f"{path} is empty.")
        if len(best) > 1:
            raise Error(
                f"In {path}, the sheets {best[0]!r} and {best[1]!r} could both be the table. Save "
                "the one that you mean as a file of its own."
            )
        texts, numbers = (_sheet(book, best[0], kind) for kind in ("string", "float"))
    except fastexcel.FastExcelError as error:
        raise Error(f"Cannot read {path} as a workbook: {str(error).splitlines()[0]}") from None
    # As text, a number has only nine decimals.
    cells = pl.DataFrame(
        number.cast(pl.String).zip_with(
            (text.cast(float, strict=False) != number).fill_null(False), text
        )
        for text, number in zip(texts, numbers, strict=True)
    )
    _, row, header = found[best[0]]
    return under([*header, *[""] * (cells.width - len(header))], cells.slice(row), row, str(path))


def _sheet(
    book: fastexcel.ExcelReader, name: str, kind: fastexcel.DType, rows: int | None = None
) -> pl.DataFrame:
    return book.load_sheet(name, header_row=None, skip_rows=0, n_rows=rows, dtypes=kind).to_polars()
