"""JSON Lines: a long file of uniform records by Polars, and any other by the standard library."""

import io
import json
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from confgen.errors import Error
from confgen.tables.filetypes import logs
from confgen.tables.frames import from_records

_START = 1000


def documents(text: str, source: str) -> tuple[list[Any], list[int]]:
    """Each JSON document in the text, and the line on which it begins."""
    decoder, found, lines = json.JSONDecoder(), [], []
    at, counted, line = 0, 0, 1
    while (at := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
        line += text.count("\n", counted, at)
        counted = at
        try:
            document, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            raise Error(f"{source} is not valid JSON: {error}.") from None
        found.append(document)
        lines.append(line)
    return found, lines


def of_objects(lines: Sequence[str]) -> pl.DataFrame:
    """The table of JSON objects that are known to be valid, each on one line."""
    data = regular("\n".join(lines).encode())
    return from_records(json.loads(f"[{','.join(lines)}]")) if data is None else data


def regular(raw: bytes) -> pl.DataFrame | None:
    """The table, if every line is a record with the fields and types of the first ones."""
    lines = list(islice(io.BytesIO(raw), _START))
    try:
        start = [json.loads(line) for line in lines] if len(lines) == _START else [None]
        if not all(isinstance(one, dict) and one and "items" not in one for one in start):
            return None
        if logs.reader_of(start[0]):
            return None
        data = pl.read_ndjson(raw, schema=from_records(start).schema)  # type: ignore[arg-type]
    except (ValueError, RecursionError, pl.exceptions.PolarsError):
        return None
    # Polars passes over other fields, and makes text of anything. Either shows in the quotes.
    breaks, *marks = _counts(raw)
    expected = np.sum([_marks(column, raw) for column in data], axis=0).tolist()
    return data if (len(data), expected) == (breaks + (raw[-1:] != b"\n"), marks) else None


def _counts(raw: bytes) -> list[int]:
    """Of line breaks, of quotes, and of quotes before a colon."""
    codes, found, step = np.frombuffer(raw, np.uint8), np.zeros(3, int), 1 << 18
    for at in range(0, len(codes), step):
        part, after = codes[at : at + step], codes[at + 1 : at + step + 1]
        quotes = part == ord('"')
        ends = quotes[: len(after)] & (after == ord(":"))
        found += [np.count_nonzero(one) for one in (part == ord("\n"), quotes, ends)]
    return list(found)


def _marks(column: pl.Series, raw: bytes) -> tuple[int, int]:
    """The quotes that the file has for this field, and those of them that stand before a colon."""
    named = raw.count(f'"{column.name}":'.encode()) if column.null_count() else len(column)
    while isinstance(column.dtype, pl.List):
        column = column.explode()
    if column.dtype != pl.String:
        return 2 * named, named
    quoting = column.filter(column.str.contains('"', literal=True)).str
    inside, ends = (int(quoting.count_matches(one, literal=True).sum()) for one in ('"', '":'))
    return 2 * (named + column.count()) + inside, named + ends + int(
        column.str.starts_with(":").sum()
    )
