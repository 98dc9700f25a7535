"""Replies that never match: a vote that has nothing to vote on, and fields that would match."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from confgen.answers import structured
from confgen.formats.live_store import FullRun

_BARREN, _FIRST_WAIT, _LONGEST_WAIT = 10, 20, 1000
_PAIRS, _FEWEST_PAIRS = 200, 20
_OFTEN, _FIELD = 0.5, re.compile(r"[\w.-]{1,60}")


class Repeats:
    """After ten votes in which no answer came twice, only a rare request is voted on."""

    def __init__(self) -> None:
        self._barren, self._wait, self._left = 0, _FIRST_WAIT, _FIRST_WAIT

    @property
    def are_absent(self) -> bool:
        return self._barren >= _BARREN

    def add(self, run: FullRun) -> None:
        if any(0 <= vote < step for step, vote in enumerate(run.votes)):
            self._barren, self._wait, self._left = 0, _FIRST_WAIT, _FIRST_WAIT
        else:
            self._barren += 1

    def is_due(self) -> bool:
        """Count a request, and say whether it is to show if answers have begun to repeat."""
        self._left -= 1
        if self._left > 0:
            return False
        self._left = self._wait = min(2 * self._wait, _LONGEST_WAIT)
        return True


class MatchingFields:
    """For pairs of JSON replies to recent inputs, which fields were the same in both.

    A field is named only if most inputs have it, so that its name is no one user's text.
    """

    def __init__(self) -> None:
        self._pairs = dict[int, dict[str, bool]]()

    def add(self, input_hash: int, output: str, other: str) -> None:
        try:
            ours, theirs = (dict(_fields(structured.json_value(one))) for one in (output, other))
        except structured.UNREADABLE:
            ours = theirs = {}
        self._pairs[input_hash] = {name: ours.get(name) == one for name, one in theirs.items()}
        if len(self._pairs) > _PAIRS:
            del self._pairs[next(iter(self._pairs))]

    def advice(self, alpha: float, saving: float) -> str:
        """Name the fields to compare, if others keep replies apart. A match saves this share."""
        if (count := len(pairs := self._pairs.values())) < _FEWEST_PAIRS:
            return ""
        seen = Counter(name for pair in pairs for name in pair)
        same = Counter(name for pair in pairs for name in pair if pair[name])
        usual = [name for name in seen if seen[name] > _OFTEN * count and _FIELD.fullmatch(name)]
        steady = [name for name in usual if same[name] > _OFTEN * count]
        if not steady or len(steady) == len(usual):
            return ""
        matches = sum(all(map(pair.get, steady)) for pair in pairs) / count
        least = saving * alpha / max(1 - matches, alpha)
        differing = json.dumps([name for name in usual if name not in steady])[1:-1]
        return (
            f"Replies rarely match, since they differ in {differing}. With fields = "
            f"{json.dumps(steady)} under [answer], and a new store, {matches:.0%} would match"
        ) + (f", which would save about {least:.0%} or more." if least > 0 else ".")


def _fields(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    for name, own in value.items():
        if isinstance(own, dict):
            yield from _fields(own, f"{path}{name}.")
        else:
            yield f"{path}{name}", structured.canonical(own)
