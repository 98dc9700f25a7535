"""The records of a file, a part at a time, so that a long log need not fit in memory."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import polars as pl

from confgen.errors import Error
from confgen.files import ENCODING, decoded
from confgen.tables import cells
from confgen.tables.filetypes import delimited
from confgen.tables.frames import Frame, fold
from confgen.tables.sources import format_of, open_frame

BYTES, ROWS = 1 << 22, 20_000
_BETWEEN, _NEXT_OBJECT = re.compile(r"[\s,\[\]]*"), re.compile(r"\n(?=\{)|\Z")


def records(path: Path, names: Collection[str], numbers: Collection[str]) -> Iterator[Any]:
    """Yield each row or JSON value, and None for broken JSON.

    `names` help to find a header. A table's columns that are among `numbers` are read as such.
    """
    kind, opener = format_of(path), gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            if kind in ("json", "jsonl"):
                for value in _values(file, path):
                    yield from _unwrapped(value, names)
                return
            for frame in _frames(file, path, kind, names):
                own = [name for name in frame.data.columns if fold(name) in numbers]
                texts = (frame.data[k] for k in own if frame.data[k].dtype == pl.String)
                bare = frame.data.with_columns(one.str.strip_prefix("$") for one in texts)
                frame = frame if frame.stored_numbers else replace(frame, data=bare)
                read = (pl.Series(k, cells.numbers(frame, k), nan_to_null=True) for k in own)
                yield from frame.data.with_columns(read).iter_rows(named=True)
    except (OSError, EOFError, zlib.error, UnicodeError, pl.exceptions.PolarsError) as error:
        raise Error(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _values(file: Any, path: Path) -> Iterator[Any]:
    """Decode values that follow each other, on a line each or not, and in a list or not."""
    rest: IO[str]
    if len(start := file.read(BYTES)) < BYTES:
        rest = io.StringIO(decoded(start, path), newline=None)
    else:
        file.seek(0)
        rest = io.TextIOWrapper(file, ENCODING.get() or json.detect_encoding(start))
    with rest:
        text, at, decode = rest.read(BYTES), 0, json.JSONDecoder().raw_decode
        is_list = re.match(r"\s*\[\s*\{", text)
        while True:
            at = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
            try:
                value, at = decode(text, at)
            except (ValueError, RecursionError) as error:
                is_cut = text.find("\n", getattr(error, "pos", at)) < 0
                if is_cut and (more := rest.read(max(BYTES, len(text) - at))):
                    text, at = text[at:] + more, 0
                    continue
                if at == len(text):
                    return
                if is_list:
                    raise Error(f"{path} is not valid JSON, from {text[at : at + 60]!r}.") from None
                value, at = None, _NEXT_OBJECT.search(text, at).end()  # type: ignore[union-attr]
            yield value


def _unwrapped(value: Any, names: Collection[str]) -> list[Any]:
    """Take the rows out of an API's page, or out of a table that is written by columns."""
    match value:
        case {"data": [dict(), *_] as rows} if not any(fold(name) in names for name in value):
            return list(rows)
        case {"columns": [*header], "data": [*rows]}:
            return [dict(zip(header, row, strict=False)) for row in rows]
        case dict() if value and all(
            isinstance(one, dict) and "0" in one for one in value.values()
        ):
            return [
                {name: value[name].get(k) for name in value} for k in next(iter(value.values()))
            ]
    return [value]


def _frames(file: Any, path: Path, kind: str, names: Collection[str]) -> Iterator[Frame]:
    if kind == "parquet":
        scan = pl.scan_parquet(path, glob=False)
        for start in range(0, scan.select(pl.len()).collect().item(), ROWS):
            frame = open_frame(scan.slice(start, ROWS), names)
            yield replace(frame, rows=frame.rows + start, source=str(path))
    elif kind not in ("csv", "tsv") or b"\0" in (part := _whole_rows(file)):
        yield open_frame(path, names)
    else:
        above = delimited.Layout.of(part.decode("utf-8-sig", "replace"), names).skipped
        header = b"".join(part.splitlines(keepends=True)[:above])
        yield (frame := delimited.read(part, str(path), names))
        done = 0
        while part := _whole_rows(file):
            done += len(frame.data)
            yield (frame := delimited.read(header + part, f"{path} less {done} rows", names))


def _whole_rows(file: IO[bytes]) -> bytes:
    """Read on to the end of a line that is outside any quotes."""
    parts = [file.read(BYTES) + file.readline()]
    quotes = parts[0].count(b'"')
    while quotes % 2 and len(parts) < ROWS and (line := file.readline()):
        parts.append(line)
        quotes += line.count(b'"')
    return b"".join(parts)
