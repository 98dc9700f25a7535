"""A run store as a table, with one label an item from whoever's labels count."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from confgen.core.data import Array
from confgen.core.data.samples import SAMPLED
from confgen.errors import Error
from confgen.files import content_digest
from confgen.formats.labels import Labels
from confgen.formats.store import TABLE, Store, input_column
from confgen.tables.filetypes import json_lines
from confgen.tables.frames import Frame, find, from_columns, series

FIRST = "first copy"
"""In a table's copy: the row of the first item that looks the same."""
_ITEM_LISTS = ("passages", "exchanges", "labels")
"""An input's columns that became its items, and need not stand again in each row."""


@dataclass(frozen=True)
class Stored:
    """A store's items, one a row. The arrays have one value for each."""

    data: pl.DataFrame
    numbers: Array
    """The number of its example; they ascend."""
    first: Array
    """The row of the first item that looks the same, which holds their label."""
    judged: Array
    """What the judge or the table says; NaN where neither does."""

    @classmethod
    def of(cls, store: Store) -> "Stored":
        if (pending := store.count(done=False)) and not store.get("log"):
            raise Error(
                f"{store.path} is unfinished: {pending:,} examples are still pending. Leaving them "
                "out would bias the result. Run the same `confgen collect` command again."
            )
        if not store.get(TABLE):
            return _from_rows(store)
        data = pl.concat(map(pl.read_parquet, store.table_parts()))
        numbers = (data["step"] == 0).cum_sum().to_numpy().astype(np.int64)
        first, judged = data[FIRST].to_numpy().astype(np.int64), data["admissible"].to_numpy()
        return cls(data.drop(FIRST, "admissible"), numbers, first, judged)

    def rows(self, places: Any) -> Array:
        """The rows of (example number, step) pairs; −1 where there is no such item."""
        numbers, steps = np.reshape(places, (-1, 2)).astype(np.int64).T
        rows = self.numbers.searchsorted(numbers) + steps
        return np.where(rows < self.numbers.searchsorted(numbers, "right"), rows, -1)

    def place(self, row: int) -> tuple[int, int]:
        number = self.numbers[row]
        return int(number), row - int(self.numbers.searchsorted(number))

    @cached_property
    def failed(self) -> Array:
        """Where an item is inadmissible without judging."""
        if "failed" not in self.data.columns:
            return np.zeros(len(self.data), bool)
        marks = self.data["failed"].cast(pl.String).str.to_lowercase()
        return marks.is_in(["true", "1", "1.0"]).fill_null(False).to_numpy()


def _from_rows(store: Store) -> Stored:
    if not (rows := store.all_items()):
        raise Error(f"There are no rows in {store.path}.")
    numbers, steps, outputs, scores, columns = (list(map(itemgetter(k), rows)) for k in range(5))
    del rows
    known, ids, inputs = zip(*store.all_examples(), strict=True)
    owners, own = np.searchsorted(known, numbers), json_lines.of_objects(columns)
    fields = json_lines.of_objects(inputs).drop(_ITEM_LISTS, strict=False)
    made = {"output": json.loads(f"[{','.join(outputs)}]"), "score": scores}
    place = {"id": series("id", ids).gather(owners), "step": np.array(steps)}
    data = pl.DataFrame(place).with_columns(
        column.gather(owners).alias(input_column(column.name))
        for column in fields.drop(place, strict=False)
    )
    data = data.with_columns(from_columns(made))
    data = data.with_columns(
        pl.coalesce(column, pl.col(column.name)) if column.name in data.columns else column
        for column in own.drop(place, strict=False)
    )
    apart = own["position"].is_not_null() if "position" in own.columns else False
    first = first_rows(pl.DataFrame({"example": owners, "output": data["output"]}), apart)
    stored = Stored(data, np.array(numbers), first, np.full(len(data), np.nan))
    judged = np.reshape(store.labels_by(store.judge), (-1, 3))
    at = stored.rows(judged[:, :2])
    stored.judged[at[at >= 0]] = judged[at >= 0, 2]
    return stored


def first_rows(looks: pl.DataFrame, apart: Any = False) -> Array:
    """For each row the first that equals it; itself if it is `apart`, or has no output.

    The first column numbers the examples.
    """
    row = pl.col("row")
    # A hash of 64 bits stands for the texts, and is compared only within an example.
    brief = looks.select(pl.nth(0).alias("example"), alone=pl.col("output").is_null() | apart)
    brief = brief.with_columns(hash=looks.hash_rows()).with_row_index("row")
    first = pl.when("alone").then(row).otherwise(row.first().over("example", "hash"))
    return brief.select(first).to_series().to_numpy().astype(np.int64)


def as_frame(store: Store, stored: Stored | None = None, is_current: bool = False) -> Frame:
    """A finished run with one row an item, and the record of its task.

    `is_current` says that its table, if it has one, has just been compared with it.
    """
    stored, people = stored or Stored.of(store), Labels(store)
    data, judged, raters = stored.data, stored.judged, people.raters
    labels = judged.copy() if people.keeps_judged or not raters else np.full(len(data), np.nan)
    sources = {None: 0, people.judge: 1}
    by = 1 - np.isnan(labels)
    for row, place in zip(stored.rows(list(people.votes)), people.votes, strict=True):
        if row >= 0 and (label := people.counted(place)) is not None:
            names = ", ".join(people.votes[place])
            labels[row], by[row] = label, sources.setdefault(names, len(sources))
    labels = np.where(np.isnan(labels[stored.first]) & stored.failed, 0, labels[stored.first])
    data = data.with_columns(
        admissible=pl.Series(labels, nan_to_null=True),
        labelled_by=pl.Series(list(sources), dtype=pl.String).gather(by[stored.first]),
    )
    is_compared = bool(raters) and not np.isnan(judged).all()
    if is_compared and not find(Frame(data, stored.numbers, ""), "judge_label"):
        data = data.with_columns(judge_label=pl.Series(judged[stored.first], nan_to_null=True))
    record, sample = store.record, store.get("sample") or {}
    if sample:
        data = data.with_columns(pl.col("id").is_in(sample.pop("ids")).alias(SAMPLED))
    served_by = store.get("served_by") or {}
    counts = int((by > 1).sum()), int((by == 1).sum())
    record = replace(
        record,
        withdrawn=store.count_withdrawn() or record.withdrawn,
        judge_overruled=is_compared and not people.keeps_judged,
        served_by={role: name for role, name in served_by.items() if not role.startswith("judge ")},
        judged_by=_judged_by(raters, *counts, record.judged_by) if raters else record.judged_by,
        sample=sample or record.sample,
        changed_table=None if is_current else _changed_table(store),
    )
    comma = bool((store.get(TABLE) or {}).get("decimal_comma"))
    return Frame(data, np.arange(len(data)) + 1, str(store.path), "row", comma, record)


def _changed_table(store: Store) -> str | None:
    """The table of which the store holds a copy, if that is still there and differs by now."""
    if not (table := store.get(TABLE)) or not (path := store.path.parent / table["file"]).exists():
        return None
    return None if content_digest(path) == table["digest"] else str(path)


def _judged_by(raters: list[str], own: int, others: int, judge: str | None) -> str:
    people = f"people ({', '.join(raters)})"
    if not others:
        return people
    rest = f"by {judge}, so the promise rests on that judge" if judge else "as the table had them"
    return f"{people} for {own:,} item{'s' * (own != 1)}, and for {others:,} more {rest}"
