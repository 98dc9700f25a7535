"""Hands items to raters, and commits what they say."""

import time
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from confgen.core.calibration import Calibration
from confgen.core.data import Array, Samples
from confgen.core.data.samples import SAMPLED
from confgen.core.guarantees import Guarantee
from confgen.core.needed_labels import Wanted, everything, highest_possible, wanted
from confgen.formats.history import History
from confgen.formats.labels import check_rater
from confgen.formats.store import Store
from confgen.labels.items import Items
from confgen.tables.stores import Stored

HELD_FOR = 600
"""The seconds for which an item on one rater's screen is kept from the others."""
_PLANNED_AT_ONCE = 20_000
"""With more items, a click does not wait for the next plan, and goes on with the last one."""


@dataclass(frozen=True)
class Plan(Wanted):
    after: int = 0
    """How many changes to the labels it knows of."""


class Queue:
    """Items are known by their rows in the store. Of repeated outputs, the first is asked for.

    `goal` is the calibration that the labels are for. A judge's labels count only if they are kept.
    Without a goal, it asks for every item, or for those of the sample that `relevant` marks.
    """

    def __init__(
        self,
        store: Store,
        samples: Samples,
        goal: tuple[Calibration, Guarantee] | None = None,
        stored: Stored | None = None,
        relevant: Array | None = None,
    ) -> None:
        self.store, self.samples, self.goal, self.may_lower = store, samples, goal, False
        self.items = Items(stored := stored or Stored.of(store), samples.record)
        self.history, count = History(store), len(samples.scores)
        self.people = self.history.labels
        asked = np.ones(count, bool)
        if samples.logged:
            asked = samples.columns.numbers("picked") == 1
        elif samples.columns.has(SAMPLED) and (not goal or len(goal[0].samples) < len(samples)):
            asked = samples.columns.numbers(SAMPLED) == 1
        self.members = stored.first[asked] if relevant is None else stored.first[asked][relevant]
        """For each item that may be asked about, its first copy."""
        self._without_people = np.where(stored.failed, 0, np.nan)
        if self.people.keeps_judged:
            self._without_people = np.fmax(self._without_people, stored.judged)
        self.labels = self._without_people.copy()
        self.counts, self.accepted = np.zeros((2, count), np.int16)
        self._rated: dict[str, Array] = defaultdict(lambda: np.zeros(count, bool))
        self._held: dict[str, tuple[int, float]] = {}
        self.changes, places = 0, list(self.people.votes)
        for item, place in zip(stored.rows(places).tolist(), places, strict=True):
            if item >= 0:
                self._settle(item, place)
        self._plan = self._planned(self.labels[self.members], self.changes)
        self._planner, self._coming = ThreadPoolExecutor(1), list[Future[Plan]]()

    @property
    def plan(self) -> Plan:
        """It has no open item only if labelling is done."""
        if self._coming and self._coming[0].done():
            self._plan = max(self._plan, self._coming.pop().result(), key=lambda plan: plan.after)
        if self.goal is None or self._plan.after == self.changes:
            return self._plan
        if len(self.members) <= _PLANNED_AT_ONCE or not len(self._open(self._plan.items)):
            self._plan = self._planned(self.labels[self.members], self.changes)
        elif self.changes - self._plan.after >= self._plan.sure and not self._coming:
            known = self.labels[self.members], self.changes
            self._coming.append(self._planner.submit(self._planned, *known))
        return self._plan

    def allow_lower_target(self) -> None:
        """From now on, aim at the highest target that the labels have not ruled out."""
        self.may_lower, self.changes = True, self.changes + 1

    def open_items(self, rater: str | None = None) -> Array:
        """What is wanted and this rater has not answered, most telling first."""
        items = self._open(self.plan.items)
        return items if rater is None else items[~self._rated[rater][items]]

    @property
    def remaining(self) -> int:
        """The most labels that may yet be asked for."""
        items = np.flatnonzero(self.plan.possible & np.isnan(self.labels))
        return len(items) * self.people.needed - int(self.counts[items].sum())

    def rater(self, name: str) -> str:
        check_rater(name)
        return self.people.name(name)

    def next(self, rater: str) -> int | None:
        """The item to show: first those that others have begun, and those put off last."""
        self._held.pop(rater, None)
        if not len(items := self.open_items(rater)):
            return None
        rank, later = -self.counts.astype(np.int32), self.history.put_off(rater)
        for turn, item in enumerate(self.items.stored.rows(later[::-1]).tolist(), 1):
            rank[item] = turn
        held = [item for item, since in self._held.values() if time.monotonic() - since < HELD_FOR]
        for item in set(held):
            if self.counts[item] + held.count(item) >= self.people.needed:
                rank[item] = len(later) + 1
        return self.hold(rater, int(items[rank[items].argmin()]))

    def hold(self, rater: str, item: int) -> int:
        self._held[rater] = item, time.monotonic()
        return item

    def vote(self, rater: str, item: int, label: float | None) -> None:
        """Commit a label, or with None put the item off."""
        self.history.add(rater, place := self.items.stored.place(item), label)
        self._held.pop(rater, None)
        self._settle(item, place)

    def undo(self, rater: str, item: int, entry: int) -> None:
        self.history.undo(rater, place := self.items.stored.place(item), entry)
        self._rated[rater][item] = False
        self._settle(item, place)

    def _open(self, items: Array) -> Array:
        return np.asarray(items[np.isnan(self.labels)[items]])

    def _planned(self, labels: Array, after: int) -> Plan:
        found = everything(np.ones(len(labels), bool))
        if self.goal:
            calibration, guarantee = self.goal[0].labelled(labels), self.goal[1]
            lower = highest_possible(calibration, guarantee) if self.may_lower else None
            found = wanted(calibration, lower or guarantee)
            if lower and len(found.items):  # The target may fall further, and need other labels.
                found = replace(found, possible=np.isnan(labels), smallest=None)
        items, possible = self.members[found.items], np.zeros(len(self.labels), bool)
        possible[self.members[found.possible]] = possible[items] = True
        items = items[np.sort(np.unique(items, return_index=True)[1])]
        return Plan(items, found.sure, possible, found.smallest, after)

    def _settle(self, item: int, place: tuple[int, int]) -> None:
        votes, label = self.people.votes.get(place, {}), self.people.counted(place)
        self.labels[item] = self._without_people[item] if label is None else label
        self.counts[item] = len(votes)
        self.accepted[item] = sum(vote >= 0.5 for vote in votes.values())
        for rater in votes:
            self._rated[rater][item] = True
        self.changes += 1
