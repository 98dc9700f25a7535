"""Reading a workbook, with each cell as its sheet shows it."""

import re
import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import polars as pl
from python_calamine import CalamineError, CellError, SheetVisibleEnum, load_workbook
from xlfmt import format_value

from confgen.errors import Error
from confgen.tables.filetypes.headers import HEADER_WITHIN, find_header, names_of, under
from confgen.tables.filetypes.number_formats import formatted_cells
from confgen.tables.filetypes.xlsx import AUTHOR
from confgen.tables.frames import Frame, Typed, fold

_NUMBERS = ("step", "score", "admissible", "cost")
_TEXTS = ("input", "output", "answer", "reference")


def read(path: Path, expected: Collection[str]) -> Frame:
    """Read the visible sheet that holds most of the `expected` column names."""
    try:
        return _read(path, expected)
    except (CalamineError, BadZipFile, SyntaxError, LookupError, OSError) as error:
        raise Error(f"Cannot read {path} as a workbook: {error}") from None


def _read(path: Path, expected: Collection[str]) -> Frame:
    has_merges = (suffix := path.suffix.lower()) != ".ods"
    with load_workbook(path) as book:
        is_ours = book.workbook_properties.creator == AUTHOR
        names = (s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible)
        sheets = {n: book.get_sheet_by_name(n, load_merged_cells=has_merges) for n in names}
    found = {
        name: find_header(
            ([*map(_text, row)] for row in s.to_python(False, HEADER_WITHIN)), expected
        )
        for name, s in sheets.items()
    }
    most = max((fitness[0] for fitness, _, _ in found.values()), default=0)
    best = [name for name, (fitness, row, _) in found.items() if fitness[0] == most and row]
    if not best:
        raise Error(f"{path} is empty.")
    if len(best) > 1:
        raise Error(
            f"In {path}, the sheets {best[0]!r} and {best[1]!r} could both be the table. Hide "
            "one, or save the one that you mean as a file of its own."
        )
    sheet, (_, skipped, header) = sheets[best[0]], found[best[0]]
    values: list[list[Any]] = sheet.to_python(False, preserve_errors=True)
    columns = [list(map(_text, column)) for column in zip(*values, strict=True)]
    roles, stored, show = list(map(fold, header)), dict[str, str](), cache(_shown)
    if suffix in (".xls", ".ods"):
        lost = "number formats" if has_merges else "number formats and merged cells"
        warnings.warn(
            f"The {lost} of {path} are not read, so 02134 may be 2134. If that matters, save it "
            "as .xlsx.",
            stacklevel=1,
        )
    else:
        for row, place, number, code, from_1904 in formatted_cells(path, sheet.name):
            is_quantity = isinstance(values[row][place], float | int)  # It is no date or time.
            if is_quantity or not from_1904:
                values[row][place] = number, code
            if is_quantity and roles[place] in _NUMBERS:
                continue
            plain = f"{number:.15g}"  # Excel's precision, without the noise of its sums.
            shown = show(number, code, from_1904, is_quantity) or plain
            if not is_quantity or roles[place] in _TEXTS or _stands_for(shown, plain, stored):
                columns[place][row] = shown
    typed = _typed(names_of(header), [column[skipped:] for column in columns], values[skipped:])
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
        for column in columns[left : left + 1]:
            column[top : bottom + 1] = column[top : top + 1] * len(column[top : bottom + 1])
    cells = pl.DataFrame(columns, orient="col").slice(skipped)
    frame = under(header, cells, skipped, str(path), is_escaped=not is_ours)
    return replace(frame, stored_numbers=stored, typed=typed)


def _typed(names: list[str], columns: list[list[str]], rows: list[list[Any]]) -> Typed:
    """Note what each text of a column stands for, unless it stands for different things."""
    found: dict[tuple[str, str], Any] = {}
    for name, texts, values in zip(names, columns, zip(*rows, strict=True), strict=False):
        if all(type(value) is str for value in values):
            continue
        for text, value in zip(texts, values, strict=True):
            cell = (value, "") if isinstance(value, float | int) else value
            cell = cell if isinstance(cell, tuple) else None
            if (first := found.setdefault((name, text), cell)) and first[:1] != (cell or ())[:1]:
                found[name, text] = None
    return {key: cell for key, cell in found.items() if cell}


def _text(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, CellError):
        return value.value
    return str(value).upper() if isinstance(value, bool) else str(value)


def _shown(number: float, code: str, from_1904: bool, is_quantity: bool) -> str:
    """Format a number. Returns "" if it has no format, or is a date that no calendar has."""
    if not is_quantity:  # xlfmt drops the bare dots of dd.mm.yyyy.
        code = re.sub(r'("[^"]*"|\\.)|\.(?!0)', lambda found: found[1] or r"\.", code)
    with suppress(OverflowError, ValueError):
        text = str(format_value(number, code, from_1904)).strip() if code else ""
        return text if text.strip("#") else ""
    return ""


def _stands_for(shown: str, plain: str, stored: dict[str, str]) -> bool:
    """Whether `shown` has every digit of `plain` and no other meaning. Notes it in `stored`."""
    with suppress(ValueError):
        return float(shown) == float(plain)
    has_digits = re.sub(r"e.*|\D", "", plain).strip("0") in re.sub(r"\D", "", shown)
    return has_digits and stored.setdefault(shown, plain) == plain
