"""The column in which an exported table keeps what its store recorded for the promise."""

import json
import warnings
from contextlib import suppress
from dataclasses import replace

import polars as pl

from confgen.core.data import TaskRecord
from confgen.core.rules import STATED
from confgen.errors import Error
from confgen.tables.frames import Frame, find

COLUMN = "confgen_record"
# Not the model and its scorer: a table can be edited, so it cannot vouch for its scores.
_KEPT = {"kind", "rule", "answer", "own_lengths", "currency", "withdrawn", "outdated"}
_KEPT |= {"sample", "judged_by", "label_from_text", "judge_overruled"}


def with_record(frame: Frame) -> pl.DataFrame:
    """The table with its record in every row, so that any part of it has the record too."""
    added = {STATED: pl.lit(True)} if frame.record.looks_ahead else {}
    if record := {name: value for name, value in frame.record.described().items() if name in _KEPT}:
        added[COLUMN] = pl.lit(json.dumps(record, ensure_ascii=False))
    return frame.data.with_columns(**added)


def recorded(frame: Frame) -> Frame:
    """The frame, with that column taken out and read as its record."""
    if (name := find(frame, COLUMN)) is None:
        return frame
    texts = set(frame.data[name].unique()) - {None, ""}
    frame = replace(frame, data=frame.data.drop(name))
    if len(texts) > 1:
        warnings.warn(
            f"{frame.source} joins different runs, so a promise from it lacks their judges and "
            "caveats.",
            stacklevel=1,
        )
    if len(texts) != 1:
        return frame
    from pydantic import TypeAdapter

    with suppress(ValueError):
        return replace(frame, record=TypeAdapter(TaskRecord).validate_json(texts.pop()))
    raise Error(f"In {frame.source}, {name!r} is not as confgen wrote it. Delete that column.")
