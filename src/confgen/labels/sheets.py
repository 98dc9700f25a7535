"""Labelling in a spreadsheet: the open items out, the answers in."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from confgen.errors import Error
from confgen.functions import digest
from confgen.labels.queue import Queue, check_rater
from confgen.labels.views import shown
from confgen.tables import cells, writing
from confgen.tables.frames import require
from confgen.tables.sources import open_frame


def export_open(queue: Queue, path: Path, rater: str | None = None) -> int:
    """Write the items that are wanted now, with an empty `label` column. Returns how many."""
    if path.exists():
        raise Error(f"{path} exists already, and may hold labels. Choose another name.")
    rows = [
        {"item": _key(queue, item), "label": None}
        | {k: str(v) for k, v in shown(queue.samples, item).items()}
        for item in sorted(queue.open_items(rater))
    ]
    if rows:
        writing.write(pl.DataFrame(rows, infer_schema_length=None), path, for_people=True)
    return len(rows)


def import_answers(queue: Queue, path: Path, rater: str) -> int:
    """Store the sheet's labels under `rater`: all of them, or none. Empty cells stay open."""
    check_rater(rater)
    frame = open_frame(path, ["item", "label"])
    keys = cells.texts(frame, require(frame, "item"))
    labels = cells.numbers(frame, require(frame, "label"))
    answers: dict[int, float] = {}
    for row in np.flatnonzero(~np.isnan(labels)).tolist():
        found = re.fullmatch(r"item(\d{1,12})x\w+", keys[row].lower())
        item = int(found[1]) if found else -1
        if not 0 <= item < len(queue.samples.scores) or _key(queue, item) != keys[row].lower():
            raise Error(f"{frame.where(row)}: {keys[row]!r} is not an item of {queue.store.path}.")
        if not 0 <= labels[row] <= 1 or answers.setdefault(item, labels[row]) != labels[row]:
            raise Error(f"{frame.where(row)}: an item takes one label: yes, no, or from 0 to 1.")
    with queue.store.together():
        for item, label in answers.items():
            queue.vote(rater, item, float(label))
    return len(answers)


def _key(queue: Queue, item: int) -> str:
    """Names an item in a way that no spreadsheet takes for a number, a date or a formula."""
    assert queue.samples.ids is not None
    output = shown(queue.samples, item).get("output")
    return f"item{item}x{digest(queue.samples.ids[queue.samples.example_of(item)], output)[:6]}"
