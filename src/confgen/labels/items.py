"""A store's items as raters see them: never with a score, nor with anyone's label."""

import re
from collections.abc import Sequence
from zlib import adler32, crc32

import numpy as np
import polars as pl

from confgen.core.data import BLANK_RECORD, Array, TaskRecord
from confgen.functions import digest
from confgen.tables.frames import Frame, find
from confgen.tables.stores import Stored

NO_ANSWER = "(no answer)"
WORSE = ("neither", "a", "b")
"""Which reply of a pair is clearly worse. Its place here is the label."""
_AT_ONCE = 20_000
_KEY = re.compile(r"item(\d{1,12})x([0-9a-f]+)")


def looks(frame: Frame, step: pl.Series) -> pl.DataFrame:
    """The id, and whichever of earlier turns, input, reference and output there are, as text."""
    prompt = (frame.record.generator or {}).get("prompt", {})
    roles = {role: role for role in ("id", "history", "input", "reference", "output")}
    roles["history"] = prompt.get("history") or "history"
    columns = {
        role: text for role, name in roles.items() if (text := _text(frame, name)) is not None
    }
    if "output" not in columns and (answers := _text(frame, "answer")) is not None:
        columns["output"] = answers.replace("", None).fill_null(NO_ANSWER)
    for role in {"input", "reference"} & set(columns):
        # A sheet may give these in an example's first row only.
        if (blank := (columns[role].fill_null("") == "") & (step > 0)).any():
            rows = pl.int_range(len(step), eager=True).set(blank, None).forward_fill()
            columns[role] = columns[role].gather(rows)
    return pl.DataFrame(columns)


def _text(frame: Frame, name: str) -> pl.Series | None:
    if (found := find(frame, name)) is None:
        return None
    column = frame.data[found]
    if column.dtype.is_nested():
        written = pl.select(pl.struct(a=column).struct.json_encode().str.slice(5).str.head(-1))
        column = written.to_series().set(column.is_null(), None)
    text = column.cast(pl.String)
    return text if (text != "").any() else None


class Items:
    """Items are known by their rows. A key names one by its content, in sheets and on the page."""

    def __init__(self, stored: Stored, record: TaskRecord = BLANK_RECORD) -> None:
        self.stored = stored
        frame = Frame(stored.data, stored.numbers, "the store", record=record)
        self.looks = looks(frame, stored.data["step"])
        self.beside: Array | None = None
        """If raters compare: for each item, the row of its example's full run."""
        self.are_pairs = False
        """Whether the reference and the output are two replies, in random order."""

    def shown(self, items: Sequence[int] | Array) -> pl.DataFrame:
        rows = np.asarray(items, int)
        shown = self.looks.drop("id")[rows]
        if self.are_pairs:
            return shown.rename({"reference": "reply_a", "output": "reply_b"}, strict=False)
        if self.beside is None or "output" not in shown.columns:
            return shown
        full_run = self.looks["output"].gather(self.beside[rows]).alias("full_run")
        return shown.insert_column(shown.width - 1, full_run)

    def keys(self, items: Sequence[int] | Array) -> pl.Series:
        """In a form that no spreadsheet takes for a number, a date or a formula."""
        rows = pl.Series(np.asarray(items, int))
        return ("item" + rows.cast(pl.String) + "x" + self._digests(rows)).alias("item")

    def find(self, keys: Sequence[str]) -> Array:
        """The items of those keys; −1 for one that has changed, or never was."""
        parts = [_KEY.fullmatch(key.lower()) for key in keys]
        rows = np.array([int(one[1]) if one else -1 for one in parts], int)
        wanted = [one[2] if one else "" for one in parts]
        rows[rows >= len(self.looks)] = -1
        found = self._digests(pl.Series(rows)).to_list()
        moved = [k for k, own in enumerate(wanted) if rows[k] < 0 or own != found[k]]
        everywhere = self._rows_by_digest() if moved else {}
        for k in moved:
            is_old = len(wanted[k]) == 6 and rows[k] >= 0 and wanted[k] == self._old_digest(rows[k])
            rows[k] = rows[k] if is_old else everywhere.get(wanted[k], -1)
        return np.where(rows < 0, -1, self.stored.first[rows])

    def _digests(self, rows: pl.Series) -> pl.Series:
        joined = pl.concat_str(pl.all().fill_null(""), separator="\x1f").cast(pl.Binary)
        sums = np.empty((len(rows), 2), ">u4")
        for at in range(0, len(rows), _AT_ONCE):
            texts = self.looks[rows[at : at + _AT_ONCE]].select(joined).to_series().to_list()
            # Two checksums tell a changed item as surely as a hash, in a fraction of the time.
            for column, checksum in enumerate((crc32, adler32)):
                sums[at : at + _AT_ONCE, column] = np.fromiter(map(checksum, texts), np.uint32)
        made = sums.view("V8").ravel().tolist()
        return pl.Series(made, dtype=pl.Binary).bin.encode("hex")

    def _rows_by_digest(self) -> dict[str, int]:
        """Of items that look alike and still need labels of their own, none can be told."""
        rows = pl.Series(np.unique(self.stored.first))
        alone = (digests := self._digests(rows)).is_unique()
        return dict(zip(digests.filter(alone), rows.filter(alone), strict=True))

    def _old_digest(self, row: int) -> str:
        """As sheets that 0.1.0 wrote, and people have filled in, name an item."""
        own = self.looks.row(int(row), named=True)
        return digest(own["id"], own.get("output"))[:6]
