"""CSV and TSV, as spreadsheets and scripts save them."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import polars as pl

from confgen.errors import Error
from confgen.files import decoded
from confgen.tables.filetypes.headers import find_header, under
from confgen.tables.frames import Frame

SEPARATORS = ",;\t|"
_START, _LONG, _CHUNK = 1_000_000, 100_000, 50_000
_CELL = r'(?: *"(?:[^"]|"")*"|[^"\t]*)'
_QUOTED_LINE = re.compile(rf"{_CELL}(?:\t{_CELL})*")


@dataclass(frozen=True)
class Layout:
    separator: str
    skipped: int
    """The rows before the first of the data, with the header."""
    header: Sequence[str]
    is_spaced: bool
    """Whether spaces follow every separator of the header, and so are no part of any cell."""

    @classmethod
    def of(cls, start: str, expected: Collection[str]) -> "Layout":
        found = {one: find_header(_reader(start, one, True), expected) for one in SEPARATORS}
        separator = max(found, key=lambda one: found[one][0])
        _, skipped, names = found[separator]
        _, row, written = find_header(_reader(start, separator, False), expected)
        if 0 < sum(map(bool, names[1:])) <= sum(cell[:1] == " " for cell in written[1:]):
            return cls(separator, skipped, names, True)
        return cls(separator, row, written, False)


def read(raw: bytes, source: str, expected: Collection[str]) -> Frame:
    """The table under the row that holds most of the `expected` column names."""
    csv.field_size_limit(2**31 - 1)
    layout = Layout.of(raw[:_START].decode("utf-8-sig", "replace"), expected)
    if len(raw) < _LONG or (cells := _regular(raw, layout)) is None:
        text = decoded(raw, source)
        if not (layout := Layout.of(text[:_START], expected)).header:
            raise Error(f"{source} is empty.")
        if "\0" in "".join(layout.header):
            raise Error(
                f"{source} is no text, or is UTF-16 with no byte-order mark. Save it as UTF-8, "
                "or name its encoding with --encoding (encoding=)."
            )
        rows, names = _rows(text, source, layout), list(map(str, range(len(layout.header))))
        parts = [pl.DataFrame(schema=dict.fromkeys(names, pl.String))]
        while chunk := list(islice(rows, _CHUNK)):
            parts.append(pl.DataFrame(dict(zip(names, zip(*chunk, strict=True), strict=True))))
        cells = pl.concat(parts)
    frame = under(layout.header, cells, layout.skipped, source)
    return replace(frame, decimal_comma=layout.separator == ";")


def _regular(raw: bytes, layout: Layout) -> pl.DataFrame | None:
    """The cells as Polars reads them, if the file is UTF-8 and can be read in no other way."""
    has_returns = b"\r" in raw and raw.count(b"\r") != raw.count(b"\r\n")
    if (
        not layout.header
        or layout.is_spaced
        or b"\0" in raw
        or has_returns
        or not _is_well_quoted(raw, layout.separator)
    ):
        return None
    try:
        cells = pl.read_csv(
            raw,
            separator=layout.separator,
            has_header=False,
            skip_rows=layout.skipped - 1,
            infer_schema=False,
        )
    except pl.exceptions.PolarsError:
        return None
    if cells.is_empty() or [cell or "" for cell in cells.row(0)] != layout.header:
        return None
    # A line break in a cell of a TSV file may be two stray quotes.
    is_torn = layout.separator == "\t" and any(one.str.contains("\n").any() for one in cells)
    return None if is_torn else cells.slice(1)


def _is_well_quoted(raw: bytes, separator: str) -> bool:
    """Whether quotes stand only around whole cells, or doubled inside them."""
    mark = len(codecs.BOM_UTF8) * raw.startswith(codecs.BOM_UTF8)
    codes, count = np.frombuffer(raw, np.uint8, offset=mark), 0
    bounds = np.isin(np.arange(256), list(f'{separator}\r\n"'.encode()))
    for at in range(0, len(codes), _START):
        quotes = at + np.flatnonzero(codes[at : at + _START] == ord('"'))
        opens, closes = quotes[count % 2 :: 2], quotes[1 - count % 2 :: 2]
        count += len(quotes)
        # At either end of the file, clipping makes a quote its own neighbour.
        if not bounds[codes.take(np.append(opens - 1, closes + 1), mode="clip")].all():
            return False
    return count % 2 == 0


def _reader(
    text: str, separator: str, is_spaced: bool, strict: bool = False, quotes: bool = True
) -> Iterator[list[str]]:
    lines, quote = io.StringIO(text, newline=""), '"' if quotes else None
    return csv.reader(
        lines, delimiter=separator, quotechar=quote, skipinitialspace=is_spaced, strict=strict
    )


def _has_quoting(text: str, layout: Layout) -> bool:
    """Scripts write TSV with no quoting. Then every line with a stray quote is a whole row."""
    if layout.separator != "\t" or '"' not in text:
        return True
    lines = islice(io.StringIO(text, newline=None), layout.skipped, None)
    stray = [one for one in lines if '"' in one and not _QUOTED_LINE.fullmatch(one.rstrip("\n"))]
    return not stray or any(line.count("\t") + 1 != len(layout.header) for line in stray)


def _rows(text: str, source: str, layout: Layout) -> Iterator[list[str]]:
    width, row, separator = len(layout.header), 0, layout.separator
    rows = _reader(text, separator, layout.is_spaced, True, _has_quoting(text, layout))
    try:
        for row, cells in enumerate(rows, 1):
            if row <= layout.skipped:
                continue
            if len(cells) > width and "".join(cells[width:]).strip():
                raise Error(
                    f"{source}, row {row}: there are {len(cells)} cells under {width} column "
                    f"names. Put quotes around any cell that contains {separator!r}, with no space "
                    "before them."
                )
            yield cells if len(cells) == width else (cells + [""] * width)[:width]
    except csv.Error as error:
        raise Error(
            f"{source}, row {row + 1}: a quote is out of place ({error}). A cell that starts with "
            "a quote must end with one, and double any inside it."
        ) from None
