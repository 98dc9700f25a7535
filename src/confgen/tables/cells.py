"""Numbers and labels, as people and spreadsheets write them."""

import polars as pl

from confgen.core.data import Array
from confgen.errors import Error
from confgen.tables.frames import Frame

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-"]
_WORDS = dict.fromkeys(["true", "yes", "y", "t"], "1") | dict.fromkeys(
    ["false", "no", "n", "f"], "0"
)
_COULD_BE_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"


def numbers(frame: Frame, name: str) -> Array:
    """A column as floats, with NaN where a cell is empty."""
    column = frame.data[name]
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.Float64).to_numpy()
    if column.dtype.is_nested() or column.dtype == pl.Object:
        raise Error(f"{frame.source}: column {name!r} must hold one number for each item.")
    if frame.stored_numbers and column.dtype == pl.String:
        column = column.replace(frame.stored_numbers)
    values = column.cast(pl.String).cast(pl.Float64, strict=False)
    if not values.null_count():
        return values.to_numpy()
    text = column.cast(pl.String).str.strip_chars().str.to_lowercase().fill_null("")
    values = text.cast(pl.Float64, strict=False)
    if values.null_count():
        text = _with_decimal_points(frame, name, text).replace(_WORDS)
        text = text.str.replace("\N{MINUS SIGN}", "-").str.replace(r"\s*%$", "e-2")
        values = text.cast(pl.Float64, strict=False)
        if (unread := values.is_null() & ~text.is_in(_MISSING)).any():
            row = unread.arg_true()[0]
            raise Error(f"{frame.where(row)}: {name!r} is {column[row]!r}, which is not a number.")
    return values.to_numpy()


def _with_decimal_points(frame: Frame, name: str, text: pl.Series) -> pl.Series:
    commas = text.str.contains(",", literal=True)
    if not commas.any():
        return text
    doubtful = text.str.contains(_COULD_BE_THOUSANDS)
    points = text.str.contains(".", literal=True)
    if points.any() or not (frame.decimal_comma or (commas & ~doubtful).any()):
        row = commas.arg_true()[0]
        raise Error(
            f"{frame.where(row)}: in {name!r}, the comma of {text[row]!r} could mark decimals or "
            "thousands. Use one decimal mark throughout, and no thousands separators."
        )
    return text.str.replace(",", ".", literal=True)


def texts(frame: Frame, name: str) -> pl.Series:
    """A column of names, such as ids, as text: 007 stays 007, and 7.0 is 7."""
    column = frame.data[name]
    if column.dtype.is_nested() or column.dtype == pl.Object:
        raise Error(f"{frame.source}: column {name!r} must hold one plain value in each row.")
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0").fill_null("")
    return column.cast(pl.String).str.strip_chars().fill_null("")
