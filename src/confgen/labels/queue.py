"""Hands items to raters, and commits what they say."""

import time
from collections import defaultdict
from itertools import combinations
from typing import Any

import numpy as np

from confgen.core.calibration import Calibration
from confgen.core.data import Array, Samples
from confgen.core.guarantees import Guarantee
from confgen.core.needed_labels import Wanted, everything, wanted
from confgen.errors import Error
from confgen.formats.labels import Labels, Place
from confgen.formats.store import JUDGE, Store, first_copies

HELD_FOR = 600
"""The seconds for which an item on one rater's screen is kept from the others."""


class Queue:
    """Items are known by their place in `samples`. Of repeated outputs, the first is asked for.

    `goal` is the calibration of these samples that the labels are for; it sees them as they come.
    A judge's labels do not count unless `keep_judged` was chosen, which the store records.
    """

    def __init__(
        self,
        store: Store,
        samples: Samples,
        goal: tuple[Calibration, Guarantee] | None = None,
        raters: int | None = None,
        *,
        keep_judged: bool | None = None,
    ) -> None:
        if raters is not None:
            store.set("raters", raters)
        if keep_judged is not None:
            store.set("keep_judged", keep_judged)
        self.store, self.samples, self.goal = store, samples, goal
        stored = {question.id: question for question in store.questions(done=True)}
        assert samples.ids is not None
        self.questions = [stored[id] for id in samples.ids]
        firsts = [np.array(first_copies(store.items(one)), int) for one in self.questions]
        self._starts = np.repeat(samples.offsets[:-1], samples.lengths)
        self._first = self._starts + np.concatenate(firsts)
        self._example_of = {one.number: k for k, one in enumerate(self.questions)}
        self._later: dict[str, list[int]] = defaultdict(list)
        self._held: dict[str, tuple[int, float]] = {}
        self.stored, self._labels = Labels(store), np.full(len(self._first), np.nan)
        self._counts, self._failed = np.zeros((2, len(self._first)), int)
        if samples.columns.has("failed"):
            self._failed = samples.columns.numbers("failed") == 1
        self._labels[self._failed == 1] = 0
        self._plan: Wanted | None = None
        for place in {*self.stored.votes, *self.stored.judged}:
            self._settle(place)

    @property
    def plan(self) -> Wanted:
        if self._plan is None:
            self.samples.labels = self._labels[self._first]
            missing = np.isnan(self.samples.labels)
            if self.samples.logged:
                missing &= self.samples.columns.numbers("picked") == 1
            self._plan = wanted(*self.goal) if self.goal else everything(missing)
        return self._plan

    def open_items(self, rater: str | None = None) -> list[int]:
        """What is wanted and this rater has not answered, most telling first."""
        items = dict.fromkeys(self._first[self.plan.items].tolist())
        return [item for item in items if rater not in self._votes(item)]

    def next(self, rater: str) -> int | None:
        """The item to show: first those that others have begun, and deferred ones last."""
        now, later = time.monotonic(), self._later[rater]
        self._held.pop(rater, None)
        held = [item for item, since in self._held.values() if now - since < HELD_FOR]

        def order(item: int) -> tuple[bool, int, int]:
            votes = len(self._votes(item))
            deferred = later.index(item) if item in later else -1
            return votes + held.count(item) >= self.stored.needed, deferred, -votes

        item = min(self.open_items(rater), key=order, default=None)
        if item is not None:
            self._held[rater] = item, now
        return item

    def vote(self, rater: str, item: int, label: float) -> None:
        check_rater(rater)
        self.store.add_labels([(*(place := self.place(item)), rater, label)])
        self.stored.vote(place, rater, label)
        self._held.pop(rater, None)
        self._settle(place)

    def later(self, rater: str, item: int) -> None:
        self._later[rater] = [*(one for one in self._later[rater] if one != item), item]

    def undo(self, rater: str) -> int | None:
        """Take back this rater's latest label, and return its item."""
        if not (history := self.stored.history[rater]):
            return None
        self.store.remove_label(*(place := next(reversed(history))), rater)
        del history[place], self.stored.votes[place][rater]
        if (item := self._settle(place)) is not None:
            self._held[rater] = item, time.monotonic()
        return item

    def place(self, item: int) -> Place:
        if not 0 <= item < len(self._first) or self._first[item] != item:
            raise Error(f"There is no item {item} to label.")
        return self.questions[self.samples.example_of(item)].number, int(item - self._starts[item])

    def status(self) -> dict[str, Any]:
        plan = self.plan
        remaining: Array = np.unique(self._first[plan.possible])
        begun = int(self._counts[remaining].sum())
        return {
            "done": not len(plan.items),
            "remaining": len(remaining) * self.stored.needed - begun,
            "given": {rater: len(items) for rater, items in self.stored.history.items() if items},
            "agreement": self.agreement(),
            "outcome": None if len(plan.items) else self._outcome(plan),
        }

    def agreement(self) -> dict[str, Any] | None:
        """How often two raters of one item agree, and Fleiss's kappa, which discounts chance."""
        pairs = np.array(
            [
                pair
                for votes in self.stored.votes.values()
                for pair in combinations(votes.values(), 2)
            ]
        )
        if not len(pairs):
            return None
        accepted = pairs >= 0.5
        seen, chance = np.mean(accepted[:, 0] == accepted[:, 1]), 1 - 2 * accepted.var()
        kappa = float((seen - chance) / (1 - chance)) if chance < 1 else None
        return {"pairs": len(pairs), "share": float(seen), "kappa": kappa}

    def _outcome(self, plan: Wanted) -> str:
        if self.goal is None:
            return "Every item has its labels."
        gamma = f"γ = {float(self.goal[1].gamma):g}"
        if plan.threshold is None:
            return f"{gamma} is out of reach, whatever the other labels are."
        return f"No further label can move the threshold for {gamma}."

    def _votes(self, item: int) -> dict[str, float]:
        return self.stored.votes[self.place(item)] if self._counts[item] else {}

    def _settle(self, place: Place) -> int | None:
        """Take up the label at this place, and return its item, if that is still there."""
        example, step = self._example_of.get(place[0]), place[1]
        if example is None or step >= self.samples.lengths[example]:
            return None
        item, label = int(self.samples.offsets[example] + step), self.stored.counted(place, True)[0]
        self._labels[item] = label if label is not None else 0 if self._failed[item] else np.nan
        self._counts[item], self._plan = len(self.stored.votes.get(place, ())), None
        return item


def check_rater(name: str) -> None:
    if not (0 < len(name) <= 60 and name.isprintable()) or name.startswith(JUDGE.strip()):
        raise Error(
            f"A rater's name has 1 to 60 plain characters, and does not begin with {JUDGE!r}."
        )
