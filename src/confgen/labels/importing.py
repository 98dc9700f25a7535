"""A table is copied into a run store, so that labels have a place and the table stays as it is."""

import io
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from confgen.core.data import Samples
from confgen.core.data.samples import SAMPLED
from confgen.errors import Error
from confgen.files import ENCODING, content_digest
from confgen.formats.history import History
from confgen.formats.store import TABLE, Store
from confgen.functions import digest
from confgen.labels.items import Items, looks
from confgen.tables.frames import find, fold
from confgen.tables.stores import FIRST, Stored, first_rows
from confgen.tables.table import Table

_NOT_CARRIED = ("id", "step", "admissible", "labelled_by", SAMPLED)
_JUDGES = "judge_label"
_PART = 20_000_000
"""Bytes; SQLite holds no value above a gigabyte."""


def store_table(
    source: Path,
    store: Store,
    score: str,
    label: str | None,
    id: str | None,
    answer: Any,
    columns: Mapping[str, str] | None = None,
    judges_inputs: bool = False,
) -> str | None:
    """Copy the table into the store, or bring its copy up to date and say what that did."""
    known: dict[str, Any] = {
        "file": os.path.relpath(source, store.path.parent),
        "digest": content_digest(source),
        "read as": digest(score, label, id, answer, columns or {}, *filter(None, [ENCODING.get()])),
    }
    if known.items() <= (store.get(TABLE) or {}).items():
        return None
    table = Table.open(source, score, id, label, columns=columns).read_as(answer)
    if not any(map(table.has, ("output", "answer", *["input"] * judges_inputs))):
        raise Error(
            f"There is nothing to judge: {source} has no column 'output' or 'answer' with anything "
            f"in it. Its columns: {', '.join(map(repr, table.frame.data.columns))}. "
            "Name the outputs with --column output=COL. If raters are to judge the input, add "
            "--question TEXT."
        )
    if not label and not table.has("admissible") and table.has(_JUDGES):
        label = _JUDGES
    samples = table.samples(score, label)
    data, judged_by = _copy(table, samples, label), samples.record.judged_by
    if fold(label) == _JUDGES:
        judged_by = f"the judge of the column {_JUDGES!r}"
    known |= {"examples": len(samples), "decimal_comma": table.frame.decimal_comma}
    with store.together():
        old = Items(Stored.of(store)) if store.get(TABLE) or store.get("table") else None
        if old is None and (store.count(done=True) or store.count(done=False)):
            raise Error(f"{store.path} holds a run, not a table's labels. Choose another with -o.")
        history = History(store)
        is_edited = (store.get(TABLE) or known)["digest"] != known["digest"]
        store.replace_table(_parts(data), known)
        from_text = samples.record.label_from_text
        store.record = replace(table.frame.record, judged_by=judged_by, label_from_text=from_text)
        if gone := set((store.get("sample") or {}).get("ids", ())) - set(samples.ids):  # type: ignore[arg-type]
            raise Error(
                f"{source} lacks {len(gone):,} of the examples that were drawn for labelling, such "
                f"as {min(gone)!r}. Leaving them out would break the promise. Put them back, or "
                "start again in another store with -o."
            )
        lost = _carry_over(history, old, Items(Stored.of(store)), source) if old else 0
    if lost:
        return (
            f"Took up the changes to {source}. Of the labelled items, {lost:,} changed or went. "
            "Their labels are set aside, and count again if the items return."
        )
    return f"Took up the changes to {source}." if is_edited else None


def _copy(table: Table, samples: Samples, label: str | None) -> pl.DataFrame:
    """The table with the store's own columns, and its labels shared among repeated outputs."""
    frame, owners = table.frame, np.repeat(np.arange(len(samples)), samples.lengths)
    own = {table.id_name, label and find(frame, label)}
    data = frame.data.drop(n for n in frame.data.columns if n in own or fold(n) in _NOT_CARRIED)
    ids = pl.Series("id", table.ids.tolist(), pl.String).gather(owners)
    step = pl.Series("step", samples.steps)
    data = pl.DataFrame([ids, step, *data])
    if not samples.unscored and not find(frame, "score"):
        data = data.with_columns(score=samples.scores)
    seen = looks(replace(frame, data=data), step).with_columns(id=owners)
    first = first_rows(seen) if "output" in seen.columns else np.arange(len(data))
    labels = np.full(len(data), np.nan)
    if samples.labels is not None:
        given = np.flatnonzero(~np.isnan(samples.labels))
        labels[first[given]] = samples.labels[given]
        # Where the table gives one output different labels, each copy keeps its own.
        apart = np.isin(first, first[given][labels[first[given]] != samples.labels[given]])
        first[apart], labels[apart] = np.flatnonzero(apart), samples.labels[apart]
    return data.with_columns(pl.Series(FIRST, first), admissible=labels)


def _parts(data: pl.DataFrame) -> Iterator[bytes]:
    for part in data.iter_slices(max(int(len(data) * _PART / (data.estimated_size() + 1)), 1)):
        part.write_parquet(written := io.BytesIO(), compression="lz4", statistics=False)
        yield written.getvalue()


def _carry_over(history: History, old: Items, new: Items, source: Path) -> int:
    """A label follows its item, unless what its rater saw has changed. Returns how many have."""
    entries, store = history.everyones(), history.store
    rows = old.stored.rows([entry.place or (0, 0) for entry in entries])
    seen = [
        entry.item or shown | {"step": entry.place and entry.place[1]}
        for entry, shown in zip(entries, old.looks[rows].iter_rows(named=True), strict=True)
    ]
    candidates = defaultdict(list)
    now = new.looks.with_columns(new.stored.data["step"], first=new.stored.first)
    for item in now.filter(pl.col("id").is_in({one["id"] for one in seen})).iter_rows(named=True):
        candidates[item["id"], item.get("output")].append(item)
    lost, strangers = set(), set()
    for entry, item in zip(entries, seen, strict=True):
        alike = candidates[item["id"], item.get("output")]
        saw = {role: text for role, text in item.items() if text and role != "step"}
        same = [one for one in alike if saw.items() <= one.items()]
        # Of several that look the same and are labelled apart, it is the one at the same step.
        rows_now = {one["first"] for one in same if one["step"] == item["step"]}
        rows_now = rows_now or {one["first"] for one in same}
        place = new.stored.place(rows_now.pop()) if len(rows_now) == 1 else None
        store.move_entry(entry.number, place, item)
        if place is None and history.labels.votes.get(entry.place or (0, 0)):
            lost.add(entry.place)
            strangers |= set() if alike else {entry.place}
    if len(strangers) > max(len(history.labels.votes) / 2, 10):
        raise Error(
            f"{store.path} holds the labels of other items than {source}. Choose another with -o."
        )
    history.replay()
    return len(lost)
