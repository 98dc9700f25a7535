"""All that raters have done, in order. An entry may be overruled or undone, but is never deleted.

A rater's label of an item is their latest one that is not undone. The table `labels` holds those.
"""

import json
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from confgen.formats.labels import Labels, Place
from confgen.formats.store import JUDGE, Store

_ENTRIES = "SELECT number, example, step, label, time, undone, item FROM history"


class Entry(NamedTuple):
    number: int
    place: Place | None
    """None if its item has changed since, or is gone."""
    label: float | None
    """None for an item that was put off."""
    time: float | None
    undone: bool
    item: Any
    """What the rater saw, once the items have been replaced."""


class History:
    def __init__(self, store: Store) -> None:
        """Enter the labels that have no entry, and each person's under one spelling."""
        self.store, self.labels, db = store, Labels(store), store.db
        with store.together():
            db.execute(
                """INSERT INTO history (rater, example, step, label)
                SELECT rater, example, step, label FROM labels AS own
                WHERE rater NOT GLOB ? AND label IS NOT NULL AND NOT EXISTS (
                    SELECT 1 FROM history INDEXED BY history_of_item
                    WHERE (example, step, rater) = (own.example, own.step, own.rater)
                ) ORDER BY rowid""",
                (f"{JUDGE}*",),
            )
            for (rater,) in db.execute("SELECT DISTINCT rater FROM history").fetchall():
                if (name := self.labels.name(rater)) != rater:
                    db.execute("UPDATE history SET rater = ? WHERE rater = ?", (name, rater))
                    self.replay()

    def replay(self) -> None:
        """Make people's labels anew from the entries."""
        self.store.db.execute("DELETE FROM labels WHERE rater NOT GLOB ?", (f"{JUDGE}*",))
        self.store.db.execute(
            """REPLACE INTO labels SELECT example, step, rater, label FROM history
            WHERE example IS NOT NULL AND label IS NOT NULL AND NOT undone ORDER BY number"""
        )

    def add(self, rater: str, place: Place, label: float | None) -> None:
        """A label, or None to put the item off. Saying the same again changes nothing."""
        if label is None:
            repeated = (last := self.latest(rater)) and (last.place, last.label) == (place, None)
        else:
            repeated = self.labels.votes.get(place, {}).get(rater) == label
        if repeated:
            return
        sql = "INSERT INTO history (rater, example, step, label, time) VALUES (?, ?, ?, ?, ?)"
        with self.store.together():
            self.store.db.execute(sql, (rater, *place, label, time.time()))
            if label is not None:
                self.store.add_labels([(*place, rater, label)])
        if label is not None:
            self.labels.vote(place, rater, label)

    def undo(self, rater: str, place: Place, number: int) -> None:
        """Take back that entry, if it still stands, so that the label before it holds again."""
        sql = "UPDATE history SET undone = 1 WHERE (number, rater, example, step) = (?, ?, ?, ?)"
        with self.store.together():
            self.store.db.execute(sql, (number, rater, *place))
            self.store.remove_label(*place, rater)
            if before := self.standing(rater, place):
                self.store.add_labels([(*place, rater, before.label)])
        self.labels.vote(place, rater, before.label if before else None)

    def standing(self, rater: str, place: Place) -> Entry | None:
        """The entry that holds this rater's label of the item."""
        # The plus keeps SQLite from going through all of the rater's entries.
        own = "(example, step) = (?, ?) AND +rater = ? AND label IS NOT NULL AND NOT undone"
        return next(self._newest(own, *place, rater), None)

    def latest(self, rater: str) -> Entry | None:
        """What this rater would undo."""
        return next(self._newest("rater = ? AND NOT undone AND example NOT NULL", rater), None)

    def put_off(self, rater: str) -> list[Place]:
        """Newest first, and perhaps labelled since."""
        entries = self._newest("rater = ? AND label IS NULL AND NOT undone", rater)
        return [entry.place for entry in entries if entry.place]

    def before(self, rater: str, number: int) -> Iterator[Entry]:
        return self._newest("rater = ? AND number < ?", rater, number)

    def everyones(self) -> list[Entry]:
        return list(self._newest("true"))

    def _newest(self, condition: str, *values: Any) -> Iterator[Entry]:
        rows = self.store.db.execute(f"{_ENTRIES} WHERE {condition} ORDER BY number DESC", values)
        for number, example, step, label, when, undone, item in rows:
            place = None if example is None else (example, step)
            yield Entry(number, place, label, when, bool(undone), item and json.loads(item))
