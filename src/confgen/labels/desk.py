"""Hands items to raters, and commits what they say."""

from __future__ import annotations

import copy
import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from confgen.core.labelling import Wanted, everything, wanted
from confgen.core.samples import Array, Samples
from confgen.core.targets import Target
from confgen.core.traces import Rule
from confgen.errors import Error
from confgen.store import JUDGE, Store, first_copies, judge_name, keeps_judged

HELD_FOR = 600
"""The seconds for which an item on one rater's screen is kept from the others."""


@dataclass(frozen=True)
class Goal:
    """The calibration that the labels are for."""

    rule: Rule
    target: Target
    seed: int = 0
    trust_lengths: bool = False


class Desk:
    """Items are known by their place in `samples`. Of repeated outputs, the first is asked for.

    A judge's labels do not count unless `keep_judged` was chosen, which the store records.
    """

    def __init__(
        self,
        store: Store,
        samples: Samples,
        goal: Goal | None = None,
        raters: int | None = None,
        *,
        keep_judged: bool | None = None,
    ) -> None:
        if goal and samples.logged:
            raise Error(
                "A log is for auditing, and needs a label for all that was shown. Drop --gamma."
            )
        if raters is not None:
            store.set("raters", raters)
        if keep_judged is not None:
            store.set("keep_judged", keep_judged)
        self.store, self.samples, self.goal = store, samples, goal
        self.raters: int = store.get("raters") or 1
        stored = {question.id: question for question in store.questions(done=True)}
        assert samples.ids is not None
        self.questions = [stored[id] for id in samples.ids]
        firsts = [np.array(first_copies(store.items(one)), int) for one in self.questions]
        self._starts = np.repeat(samples.offsets[:-1], samples.lengths)
        self._first = self._starts + np.concatenate(firsts)
        self._given = np.full(len(self._first), np.nan)
        if samples.columns.has("failed"):
            self._given[samples.columns.numbers("failed") == 1] = 0
        self.votes: dict[int, dict[str, float]] = defaultdict(dict)
        self._history: dict[str, dict[int, None]] = defaultdict(dict)
        self._later: dict[str, list[int]] = defaultdict(list)
        self._held: dict[str, tuple[int, float]] = {}
        self._restore(keeps_judged(store))
        self._labels = self._given.copy()
        for item in self.votes:
            self._settle(item)
        self._plan: Wanted | None = None

    def _restore(self, keep_judged: bool) -> None:
        example_of = {question.number: k for k, question in enumerate(self.questions)}
        judge = judge_name(self.store.get("process"))
        for number, step, rater, label in self.store.labels():
            example = example_of.get(number)
            if example is None or step >= self.samples.lengths[example] or label is None:
                continue
            item = int(self.samples.offsets[example] + step)
            if not rater.startswith(JUDGE):
                self.votes[item][rater] = label
                self._history[rater][item] = None
            elif rater == judge and keep_judged:
                self._given[item] = label

    @property
    def plan(self) -> Wanted:
        if self._plan is None:
            samples, goal = copy.copy(self.samples), self.goal
            samples.labels = self._labels[self._first]
            missing = np.isnan(samples.labels)
            if samples.logged:
                missing &= samples.columns.numbers("picked") == 1
            self._plan = (
                wanted(samples, goal.rule, goal.target, goal.seed, trust_lengths=goal.trust_lengths)
                if goal
                else everything(missing)
            )
        return self._plan

    def open_items(self, rater: str | None = None) -> list[int]:
        """What is wanted and this rater has not answered, most telling first."""
        items = dict.fromkeys(self._first[self.plan.items].tolist())
        return [item for item in items if rater not in self.votes.get(item, ())]

    def next(self, rater: str) -> int | None:
        """The item to show: first those that others have begun, and deferred ones last."""
        now, later = time.monotonic(), self._later[rater]
        self._held.pop(rater, None)
        held = [item for item, since in self._held.values() if now - since < HELD_FOR]

        def order(item: int) -> tuple[bool, int, int]:
            votes = len(self.votes.get(item, ()))
            deferred = later.index(item) if item in later else -1
            return votes + held.count(item) >= self.raters, deferred, -votes

        item = min(self.open_items(rater), key=order, default=None)
        if item is not None:
            self._held[rater] = item, now
        return item

    def vote(self, rater: str, item: int, label: float) -> None:
        check_rater(rater)
        self.store.add_labels([(*self.place(item), rater, label)])
        self.votes[item][rater] = label
        self._history[rater][item] = self._history[rater].pop(item, None)
        self._held.pop(rater, None)
        self._settle(item)

    def later(self, rater: str, item: int) -> None:
        self._later[rater] = [*(one for one in self._later[rater] if one != item), item]

    def undo(self, rater: str) -> int | None:
        """Take back this rater's latest label, and return its item."""
        if not self._history[rater]:
            return None
        item = next(reversed(self._history[rater]))
        self.store.remove_label(*self.place(item), rater)
        del self._history[rater][item], self.votes[item][rater]
        self._settle(item)
        self._held[rater] = item, time.monotonic()
        return item

    def place(self, item: int) -> tuple[int, int]:
        """The item's example's number in the store, and its step."""
        if not 0 <= item < len(self._first) or self._first[item] != item:
            raise Error(f"There is no item {item} to label.")
        return self.questions[self.example(item)].number, int(item - self._starts[item])

    def example(self, item: int) -> int:
        return int(np.searchsorted(self.samples.offsets, item, "right")) - 1

    def status(self) -> dict[str, Any]:
        plan = self.plan
        remaining: Array = np.unique(self._first[plan.possible])
        begun = sum(len(self.votes[item]) for item in np.intersect1d(remaining, list(self.votes)))
        return {
            "done": not len(plan.items),
            "remaining": len(remaining) * self.raters - begun,
            "given": {rater: len(items) for rater, items in self._history.items() if items},
            "agreement": self.agreement(),
            "outcome": None if len(plan.items) else self._outcome(plan),
        }

    def agreement(self) -> dict[str, Any] | None:
        """How often two raters of one item agree, and Fleiss's kappa, which discounts chance."""
        pairs = np.array(
            [pair for votes in self.votes.values() for pair in combinations(votes.values(), 2)]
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
        gamma = f"γ = {float(self.goal.target.gamma):g}"
        if plan.threshold is None:
            return f"{gamma} is out of reach, whatever the other labels are."
        return f"No further label can move the threshold for {gamma}."

    def _settle(self, item: int) -> None:
        votes = list(self.votes[item].values())
        self._labels[item] = np.mean(votes) if len(votes) >= self.raters else self._given[item]
        self._plan = None


def check_rater(name: str) -> None:
    if not (0 < len(name) <= 60 and name.isprintable()) or name.startswith(JUDGE.strip()):
        raise Error(
            f"A rater's name has 1 to 60 plain characters, and does not begin with {JUDGE!r}."
        )
