"""Any file or data frame, opened as a `Frame`."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from confgen.core.data import TaskRecord
from confgen.errors import Error
from confgen.files import TABLE_FORMATS, decoded, read_bytes
from confgen.formats import store
from confgen.formats.store_file import SUFFIXES
from confgen.tables import stores
from confgen.tables.filetypes import delimited, json_lines, logs
from confgen.tables.frames import Frame, from_columns, from_records
from confgen.tables.records import recorded

FORMATS = TABLE_FORMATS | {".eval": "inspect"} | dict.fromkeys(SUFFIXES, "store")
FORMATS |= dict.fromkeys((".xlsm", ".xls", ".ods"), "workbook")


def format_of(path: Path) -> str:
    is_packed = path.suffix.lower() == ".gz"
    kind = FORMATS.get((Path(path.stem) if is_packed else path).suffix.lower())
    if kind is None or (is_packed and kind not in ("csv", "tsv", "json", "jsonl")):
        raise Error(
            f"Cannot tell the format of {path} from its name. Use .csv, .tsv, .json or .jsonl, "
            "each also with .gz; or .xlsx, .parquet or .db."
        )
    return kind


def shard_files(folder: Path) -> list[Path]:
    """The Parquet files in and below a folder, less those that writers mark as not data."""
    found = (path for path in folder.rglob("*") if FORMATS.get(path.suffix.lower()) == "parquet")
    files = [
        path
        for path in sorted(found)
        if path.is_file() and not any(part[0] in "._" for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise Error(f"There are no Parquet files in {folder}.")
    return files


def open_frame(source: Any, expected: Collection[str], known: Collection[str] = ()) -> Frame:
    """Open a path or a table.

    `expected` column names help to find a header. `known` are the ids that a batch should have.
    """
    is_path = isinstance(source, str | os.PathLike)
    frame = _file(Path(source), expected, known) if is_path else _table(source, "the table")
    if frame.data.is_empty():
        raise Error(f"There are no rows in {frame.source}.")
    return recorded(frame)


def _file(path: Path, expected: Collection[str], known: Collection[str]) -> Frame:
    if not path.exists():
        raise Error(f"Cannot read {path}: there is no such file.")
    match "parquet" if path.is_dir() else format_of(path):
        case "parquet":
            try:
                files = shard_files(path) if path.is_dir() else [path]
                shards = [pl.read_parquet(file, glob=False) for file in files]
                return _table(pl.concat(shards, how="diagonal_relaxed"), str(path))
            except (pl.exceptions.PolarsError, OSError) as error:
                raise Error(f"Cannot read {path} as Parquet: {error}") from None
        case "store":
            with store.Store(path, reading=True) as opened:
                return stores.as_frame(opened)
        case "inspect":
            return _log(logs.inspect(path), str(path), "sample")
        case "json" | "jsonl":
            return _json(read_bytes(path), str(path), known)
        case "workbook":
            from confgen.tables.filetypes import workbooks

            return workbooks.read(path, expected)
        case _:
            return delimited.read(read_bytes(path), str(path), expected)


def _table(table: Any, source: str) -> Frame:
    if isinstance(table, pl.LazyFrame):
        data = table.collect()
    elif isinstance(table, pl.DataFrame):
        data = table
    elif type(table).__module__.startswith("pandas") and hasattr(table, "columns"):
        data = _from_pandas(table)
    elif hasattr(table, "__arrow_c_stream__") or hasattr(table, "__arrow_c_array__"):
        data = pl.DataFrame(table)
    elif isinstance(table, Mapping):
        data = _from_mapping(table, source)
    elif isinstance(table, list):
        return _from_records(table, np.arange(len(table)) + 1, source, "record")
    else:
        raise Error(
            f"Cannot read a {type(table).__name__}. Give a path, or a pandas, Polars or Arrow "
            "table. For arrays, use confgen.Samples(scores, labels)."
        )
    return Frame(data, np.arange(len(data)) + 1, source)


def _from_pandas(table: Any) -> pl.DataFrame:
    if table.columns.has_duplicates:
        raise Error(f"The table repeats a column name: {list(table.columns)}.")
    levels = [name for name in table.index.names if name is not None and name not in table]
    columns = {}
    for name, column in (table.reset_index(levels) if levels else table).items():
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            columns[str(name)] = pl.Series(column.to_numpy())
        else:
            cells = column.astype(object).where(column.notna(), None).tolist()
            columns[str(name)] = from_columns({name: cells}).to_series()
    return pl.DataFrame(columns)


def _from_mapping(columns: Mapping[Any, Any], source: str) -> pl.DataFrame:
    lists = {
        name: list(values.values()) if isinstance(values, Mapping) else values
        for name, values in columns.items()
    }
    if not all(isinstance(values, list | tuple | np.ndarray) for values in lists.values()):
        return _from_records([columns], np.array([1]), source, "record").data
    if len({len(values) for values in lists.values()}) > 1:
        raise Error(f"The columns of {source} differ in length.")
    return from_columns(lists)


def _json(raw: bytes, source: str, known: Collection[str]) -> Frame:
    """One JSON document, or one after another, as in JSON Lines."""
    if (data := json_lines.regular(raw)) is not None:
        return Frame(data, np.arange(len(data)) + 1, source, "line")
    documents, lines = json_lines.documents(decoded(raw, source), source)
    if (
        len(documents) == 1
        and isinstance(documents[0], dict)
        and {"eval", "plan"} <= set(documents[0])
    ):
        return _log(logs.inspect(Path(source)), source, "sample")
    if len(documents) == 1 and _holds_records(documents[0]):
        logged = logs.from_records(documents[0], range(1, len(documents[0]) + 1), source, known)
    else:
        logged = logs.from_records(documents, lines, source, known)
    if logged is not None:
        return _log(logged, source, "line")
    if len(documents) != 1 or not isinstance(documents[0], list | dict):
        return _from_records(documents, np.array(lines), source, "line")
    (document,) = documents
    if isinstance(document, dict) and "id" not in document:
        wrapped = [value for value in document.values() if _holds_records(value)]
        is_wrapped = len(wrapped) == 1 and "role" not in wrapped[0][0]  # Messages are one cell.
        document = wrapped[0] if is_wrapped else [document] if len(wrapped) == 1 else document
    return _table(document, source)


def _log(numbered: list[tuple[int, logs.Row]], source: str, unit: str) -> Frame:
    places, rows = np.array([place for place, _ in numbered]), [row for _, row in numbered]
    record = TaskRecord(answer={"kind": "code"} if rows and "completion" in rows[0] else None)
    return replace(_from_records(rows, places, source, unit), is_log=True, record=record)


def _holds_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(one, dict) for one in value)


def _from_records(records: Sequence[Any], rows: Any, source: str, unit: str) -> Frame:
    flat = []
    for record, row in zip(records, rows, strict=True):
        if not isinstance(record, Mapping):
            raise Error(f"{source}, {unit} {row}: expected an object with named fields.")
        flat.append(_unpacked(record))
    return Frame(from_records(flat), rows, source, unit)


def _unpacked(record: Mapping[str, Any]) -> Mapping[str, Any]:
    """A list of items such as `[{"score": …}, …]` becomes one list for each of their fields."""
    if not _holds_records(items := record.get("items", ())):
        return record
    fields = dict.fromkeys(name for item in items for name in item)
    lists = {name: [item.get(name) for item in items] for name in fields}
    return lists | {name: value for name, value in record.items() if name != "items"}
