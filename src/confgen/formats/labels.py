"""People's labels in a run store, and when they count."""

import unicodedata
from collections import Counter

from confgen.errors import Error
from confgen.formats.store import JUDGE, Store

Place = tuple[int, int]
"""An example's number, and a step."""


class Labels:
    def __init__(self, store: Store) -> None:
        self.judge, self.needed = store.judge, store.get("raters") or 1
        # A table's own labels always count. A judge's count beside people's only if they are kept.
        self.keeps_judged = bool(store.get("keep_judged") or not store.record.judged_by)
        self.votes: dict[Place, dict[str, float]] = {}
        self.given = Counter[str]()
        self._names: dict[str, str] = {}
        for number, step, rater, label in store.labels():
            self.vote((number, step), self.name(rater), label)

    def name(self, rater: str) -> str:
        """As it was first spelled: case and spacing do not make another person."""
        same = " ".join(unicodedata.normalize("NFKC", rater).casefold().split())
        return self._names.setdefault(same, " ".join(rater.split()))

    def vote(self, place: Place, rater: str, label: float | None) -> None:
        votes = self.votes.setdefault(place, {})
        self.given[rater] += (label is not None) - (votes.pop(rater, None) is not None)
        if label is not None:
            votes[rater] = label

    @property
    def raters(self) -> list[str]:
        return sorted(+self.given)

    def counted(self, place: Place) -> float | None:
        """People's mean, if enough have rated."""
        votes = self.votes.get(place, {})
        return sum(votes.values()) / len(votes) if len(votes) >= self.needed else None


def check_rater(name: str) -> None:
    name = " ".join(name.split())
    if not (0 < len(name) <= 60 and name.isprintable()) or name.lower().startswith(JUDGE.strip()):
        raise Error(
            f"A rater's name has 1 to 60 plain characters, and does not begin with {JUDGE!r}."
        )
