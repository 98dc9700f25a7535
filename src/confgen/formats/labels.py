"""A run store's labels by their source, and which of them counts."""

from collections import defaultdict

from confgen.formats.store import JUDGE, Store, judge_name

Place = tuple[int, int]
"""An example's number, and a step."""


class Labels:
    def __init__(self, store: Store) -> None:
        process = store.get("process") or {}
        self.judge, self.needed = judge_name(process), store.get("raters") or 1
        # A table's own labels always count. A judge's count beside people's only if they are kept.
        self.keeps_judged = bool(store.get("keep_judged") or not process.get("judged_by"))
        self.judged: dict[Place, float] = {}
        self.votes: dict[Place, dict[str, float]] = defaultdict(dict)
        self.history: dict[str, dict[Place, None]] = defaultdict(dict)
        """Each person's items, oldest first."""
        for number, step, rater, label in store.labels():
            if rater == self.judge and label is not None:
                self.judged[number, step] = label
            elif not rater.startswith(JUDGE) and label is not None:
                self.vote((number, step), rater, label)

    def vote(self, place: Place, rater: str, label: float) -> None:
        self.votes[place][rater] = label
        self.history[rater][place] = self.history[rater].pop(place, None)

    def counted(self, place: Place, people_label: bool) -> tuple[float | None, list[str]]:
        """The label, and whose it is: people's mean if enough have rated, or else the judge's."""
        if len(given := self.votes.get(place, {})) >= self.needed:
            return sum(given.values()) / len(given), list(given)
        if place in self.judged and (self.keeps_judged or not people_label):
            return self.judged[place], [self.judge]
        return None, []
