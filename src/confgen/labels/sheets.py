"""Labelling in a spreadsheet: the open items out, the answers in."""

from pathlib import Path

import numpy as np
import polars as pl

from confgen.core.data import Array
from confgen.errors import Error
from confgen.labels.items import WORSE
from confgen.labels.queue import Queue
from confgen.tables import cells, writing
from confgen.tables.frames import Frame, require
from confgen.tables.sources import open_frame


def export_open(queue: Queue, path: Path, rater: str | None = None) -> str | None:
    """Write the items that are wanted now, with an empty `label` column. Returns what to say."""
    if path.exists():
        raise Error(f"{path} exists already, and may hold labels. Choose another name.")
    if len(items := np.sort(queue.open_items(rater))):
        empty = pl.repeat(None, len(items), dtype=pl.String, eager=True).alias("label")
        sheet = pl.DataFrame([queue.items.keys(items), empty, *queue.items.shown(items)])
        writing.write(sheet, path, for_people=True)
        count = f"{len(items):,} item{'s' * (len(items) > 1)}"
        words = "the reply that is clearly worse: A, B or neither"
        said = f"Wrote {count} to {path}. Fill in its `label` column with "
        said += f"{words if queue.items.are_pairs else 'yes or no'}."
        compares = "full_run" in sheet.columns
        return said + " Say no only where `output` is clearly worse than `full_run`." * compares
    waits = f"Wrote no sheet: {rater} has labelled all that is open, and waits for other raters."
    return waits if len(queue.open_items()) else None


def import_answers(queue: Queue, path: Path, rater: str) -> int:
    """Store the sheet's labels under `rater`: all of them, or none. Empty cells stay open."""
    frame = open_frame(path, ["item", "label"])
    labels = (_choices if queue.items.are_pairs else _numbers)(frame, require(frame, "label"))
    rows = np.flatnonzero(~np.isnan(labels))
    keys = cells.texts(frame, require(frame, "item")).gather(rows).to_list()
    items = queue.items.find(keys)
    if len(unknown := np.flatnonzero(items < 0)):
        more = f", nor are {len(unknown) - 1:,} more" if len(unknown) > 1 else ""
        raise Error(
            f"{frame.where(int(rows[unknown[0]]))}: {keys[unknown[0]]!r} is not an item of "
            f"{queue.store.path}{more}. If the item was corrected after this sheet was written, "
            "clear its label here, and it is asked for again."
        )
    answers: dict[int, float] = {}
    for row, item, label in zip(rows.tolist(), items.tolist(), labels[rows].tolist(), strict=True):
        if answers.setdefault(item, label) != label:
            raise Error(f"{frame.where(row)}: an item takes one label, and this one has two.")
        if not (0 <= label <= 1 or queue.items.are_pairs):
            raise Error(f"{frame.where(row)}: an item takes one label: yes, no, or from 0 to 1.")
    with queue.store.together():
        for item, label in answers.items():
            queue.vote(rater, item, label)
    return len(answers)


def _numbers(frame: Frame, name: str) -> Array:
    try:
        return cells.numbers(frame, name)
    except Error as error:
        raise Error(f"{error} A label is yes, no, or from 0 to 1.") from None


def _choices(frame: Frame, name: str) -> Array:
    words = frame.data[name].cast(pl.String).fill_null("").str.strip_chars().str.to_lowercase()
    if len(odd := (~words.is_in(["", *WORSE])).arg_true()):
        raise Error(f"{frame.where(odd[0])}: say which reply is clearly worse: A, B or neither.")
    return np.array([WORSE.index(word) if word else np.nan for word in words], float)
