"""Tables out, in the format that the file's name asks for."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from confgen.core.data import POLICY_COLUMNS
from confgen.core.policy import Policy
from confgen.core.rules import Selections
from confgen.errors import Error
from confgen.files import TABLE_FORMATS, PathLike, check_output, replacing
from confgen.tables import cells
from confgen.tables.filetypes.headers import FORMULA
from confgen.tables.frames import Frame, Typed, find, fold
from confgen.tables.records import with_record
from confgen.tables.sources import open_frame
from confgen.tables.table import STANDARD, Table

_NUMBER = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"


def applied_to(
    policy: Policy, table: Table, key_by_id: bool = False, **options: Any
) -> tuple[Selections, pl.DataFrame]:
    """What the policy picks, and those rows. An example with none keeps one, with just its id."""
    samples = table.read_as(policy.provenance.answer).samples(policy.columns.score, labelled=False)
    selections = policy.apply(samples, **({"keys": samples.ids} if key_by_id else {}), **options)
    return selections, _picked_rows(table, selections)


def _picked_rows(table: Table, selections: Selections) -> pl.DataFrame:
    examples = np.repeat(np.arange(len(selections)), table.lengths)
    data = table.frame.data
    if find(table.frame, "step") is None:
        data = data.with_columns(step=selections.samples.steps)
    shown = selections.shown
    added: dict[str, Any] = {
        "picked": selections.mask[shown],
        "used": selections.used[examples[shown]],
        "abstained": selections.abstained[examples[shown]],
    }
    if selections.spent is not None:
        added["spent"] = pl.Series(selections.spent[examples[shown]]).round_sig_figs(12)
    data = data.filter(shown).rename(
        {name: f"{name} (input)" for name in data.columns if fold(name) in added}
    )
    of_items = pl.exclude(table.id_name, find(table.frame, "input") or table.id_name)
    return data.with_columns(pl.when(pl.Series(added["picked"])).then(of_items)).with_columns(
        **added
    )


def export(source: Any, path: PathLike) -> None:
    """Write a run store, or any table that `read` takes, with one row an item.

    >>> confgen.export("answers.csv", "answers.parquet")
    >>> len(confgen.read("answers.parquet"))
    821
    """
    check_output(path, "table", source)
    frame = open_frame(source, STANDARD)
    write(with_record(frame), path, typed=frame.typed)


def written_format(path: PathLike) -> str:
    if (kind := TABLE_FORMATS.get(Path(path).suffix.lower())) is None:
        raise Error(
            f"Cannot write a table as {path}. Use .csv, .tsv, .json, .jsonl, .xlsx or .parquet."
        )
    return kind


def write(
    data: pl.DataFrame,
    path: PathLike,
    *,
    for_people: bool = False,
    is_ours: bool = False,
    typed: Typed | None = None,
) -> None:
    """Write a table, all of it or none. It replaces one that `is_ours`, or that looks like it."""
    kind = written_format(path)
    check_output(path, "table")
    if not is_ours and Path(path).exists() and Path(path).stat().st_size:
        _refuse_loss(open_frame(path, data.columns), Frame(data, np.arange(len(data)), ""))
    with replacing(path, "table") as scratch:
        if kind == "parquet":
            data.write_parquet(scratch)
        elif kind == "json":
            data.write_json(scratch)
        elif kind == "jsonl":
            data.write_ndjson(scratch)
        elif kind == "workbook":
            from confgen.tables.filetypes.xlsx import write_xlsx

            flat = pl.DataFrame([_flat(column).alias(column.name) for column in data])
            write_xlsx(flat, scratch, path, typed or {})
        else:
            safe, separator = for_spreadsheets(data, for_people), "\t" if kind == "tsv" else ","
            # A sheet for people gets the mark by which spreadsheets know UTF-8.
            safe.write_csv(scratch, separator=separator, include_bom=for_people)


def _refuse_loss(old: Frame, new: Frame) -> None:
    """Refuse to replace a table that has columns or labels which the new one lacks."""
    ours = {*POLICY_COLUMNS} & {*new.data.columns}
    if not ours <= {*old.data.columns} <= {*new.data.columns}:
        raise Error(f"{old.source} is another table, and would be lost. Choose another name.")
    labels, judged = _labels(new, "admissible"), _labels(new, "judge_label")
    lost = [
        key
        for key, label in _labels(old, "admissible").items()
        # Another policy picks other rows of the same labelled table.
        if label not in (labels.get(key), judged.get(key))
        and (key in labels or not (ours and labels))
    ]
    if lost:
        raise Error(
            f"{old.source} has labels that the new table lacks ({len(lost):,} in all), and they "
            "would be lost. Choose another name, or delete it."
        )


def _labels(frame: Frame, name: str) -> dict[Any, Any]:
    """Map each labelled row's id and step, or else its place, to its label."""
    if (column := find(frame, name)) is None:
        return {}
    try:
        labels = cells.numbers(frame, column).tolist()
        names = [find(frame, part) for part in ("id", "step")]
    except Error:  # Lists, or words.
        labels, names = _flat(frame.data[column]).to_list(), [None]
    parts = (cells.texts(frame, part) if part else range(len(labels)) for part in names)
    keyed = zip(zip(*parts, strict=True), labels, strict=True)
    return {key: label for key, label in keyed if label == label and label not in (None, "")}


def for_spreadsheets(data: pl.DataFrame, numbers_too: bool = False) -> pl.DataFrame:
    """The table with lists as JSON, and an apostrophe before text that would run as a formula."""
    names = _as_text(pl.Series(data.columns))
    return pl.DataFrame(
        (_as_text(column, numbers_too) if column.dtype == pl.String else column).alias(name)
        for column, name in zip(map(_flat, data), names, strict=True)
    )


def _flat(column: pl.Series) -> pl.Series:
    """The column, as text if a cell cannot hold its values."""
    if column.dtype.is_nested():
        texts = (
            None if cell is None else json.dumps(cell, ensure_ascii=False, default=str)
            for cell in column.to_list()
        )
        return pl.Series(list(texts), dtype=pl.String)
    if column.dtype == pl.Binary:
        return column.bin.encode("base64")
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column


def _as_text(text: pl.Series, numbers_too: bool = False) -> pl.Series:
    if not (risky := text.str.contains(f"^{FORMULA}")).any():
        return text
    risky &= ~text.str.contains(_NUMBER) | numbers_too
    return ("'" + text).zip_with(risky.fill_null(False), text)
