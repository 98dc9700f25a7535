"""CSV and TSV, as spreadsheets save them."""

import csv
import io
from collections.abc import Collection, Iterator
from itertools import islice

import numpy as np
import polars as pl

from confgen.errors import Error
from confgen.tables.frames import Frame, fold

SEPARATORS = ",;\t|"
HEADER_WITHIN = 30
"""Rows of titles and notes that may stand above the header."""
FORMULA = r"('*(?:\s*[=+\-@]|[\t\r]))"
"""Text that begins like this is written after an apostrophe, which reading takes off again."""
_CHUNK = 50_000


def read(text: str, source: str, expected: Collection[str]) -> Frame:
    """The table under the row that holds most of the `expected` column names."""
    csv.field_size_limit(2**31 - 1)
    separator, skipped, header = _find_header(text[:1_000_000], {fold(name) for name in expected})
    if not header:
        raise Error(f"{source} is empty.")
    names: list[str] = []
    for place, cell in enumerate(header, 1):
        name = cell.strip() or f"column {place}"
        names.append(name + " " * sum(earlier.rstrip() == name for earlier in names))
    records = _records(text, source, separator, skipped, header)
    parts = [pl.DataFrame(schema=dict.fromkeys(names, pl.String))]
    rows: list[int] = []
    while chunk := list(islice(records, _CHUNK)):
        numbers, cells = zip(*chunk, strict=True)
        rows += numbers
        parts.append(pl.DataFrame(dict(zip(names, zip(*cells, strict=True), strict=True))))
    data = pl.concat(parts).select(pl.all().str.replace(f"^'{FORMULA}", "$1"))
    unnamed = (name for name, cell in zip(names, header, strict=True) if not cell.strip())
    data = data.drop(name for name in unnamed if (data[name] == "").all())
    return Frame(data, np.array(rows), source, decimal_comma=separator == ";")


def _find_header(start: str, expected: set[str]) -> tuple[str, int, list[str]]:
    def fitness(candidate: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        _, row, cells = candidate
        names = {fold(cell) for cell in cells} - {""}
        return len(names & expected), len(names), -row

    candidates = (
        (separator, row, cells)
        for separator in SEPARATORS
        for row, cells in enumerate(islice(_reader(start, separator), HEADER_WITHIN), 1)
        if any(map(str.strip, cells))
    )
    return max(candidates, key=fitness, default=(",", 0, []))


def _reader(text: str, separator: str, strict: bool = False) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _records(
    text: str, source: str, separator: str, skipped: int, header: list[str]
) -> Iterator[tuple[int, list[str]]]:
    width, row = len(header), 0
    try:
        for row, cells in enumerate(_reader(text, separator, strict=True), 1):
            if row <= skipped or cells == header or not "".join(cells).strip():
                continue
            if len(cells) == width:
                yield row, cells
            elif "".join(cells[width:]).strip():
                raise Error(
                    f"{source}, row {row}: there are {len(cells)} cells under {width} column "
                    f"names. Put quotes around any cell that contains {separator!r}."
                )
            else:
                yield row, (cells + [""] * width)[:width]
    except csv.Error as error:
        raise Error(
            f"{source}, row {row + 1}: a quote is out of place ({error}). A cell that starts with "
            "a quote must end with one, and double any inside it."
        ) from None
