"""Which part of a prompt is its application's fixed text, and which part varies.

Only digests are kept. Two requests belong to one application if they have the same caller,
settings, system prompt and fixed text.
"""

import hashlib
import re
from collections import Counter, deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

from confgen.models.settings import Messages

LONGEST = 200_000
"""Characters. A longer prompt is not read."""
_GROUP, _POOL, _MOST_FRAMES, _MOST_TEXTS, _MOST_PIECES = 10, 100, 16, 5000, 200_000
"""So many different requests show a template. The rest bound the memory."""
_RECURS, _SENTENCE, _LINE, _SPLITS = 3, 25, 15, 0.3
_MOST_VARIANTS = 10
"""Where more texts than these recur beside a template, they are its inputs."""
_WIDE = "\u3002\uff1a\uff1f\uff01"
_BREAKS = re.compile(rf'\n|(?<=[:.?!"])\s+|(?<=[>{_WIDE}])|(?=<)|(?<=[\s=]")|(?="(?:\W|$))')
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_PASSING = re.compile(
    rf"\d{{4}}-\d\d-\d\d|\b\d\d?[/.]\d\d?[/.]\d{{4}}|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?"
    rf"|\b{_MONTH}\.? \d\d?(?:st|nd|rd|th)?,? \d{{4}}|\b\d\d? {_MONTH},? \d{{4}}"
    r"|\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|\b[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
)
"""Dates, times and UUIDs, which make no other application of a prompt."""


class Read(NamedTuple):
    application: str | None
    """None until enough requests have shown its template."""
    text: str
    """The part that varies."""


@dataclass
class _Kind:
    """The requests with one caller, one system prompt and one opening."""

    frames: list[frozenset[str]] = field(default_factory=list)
    """The pieces of each of their templates, from the longest down."""
    pool: deque[frozenset[str]] = field(default_factory=lambda: deque(maxlen=_POOL))
    """The pieces of recent ones that fit none."""
    additions: deque[str] = field(default_factory=lambda: deque(maxlen=_POOL))
    """The recurring texts that recent ones had beside their template."""

    def __len__(self) -> int:
        return 20 + sum(map(len, [*self.frames, *self.pool, self.additions]))


class Templates:
    def __init__(self, stored: dict[str, Any] | None = None) -> None:
        self._kinds: dict[str, _Kind] = {}
        self._recurring: dict[str, set[str]] = {}
        """For a text, digests of the first few that it came with."""
        self._pieces = 0
        self.take(stored or {})

    def take(self, stored: dict[str, Any]) -> None:
        """Add what another program has found."""
        for key, frames in stored.get("frames", {}).items():
            if key not in self._kinds:
                self._kinds[key] = _Kind([*map(frozenset, frames)])
                self._pieces += len(self._kinds[key])
        for text, count in stored.get("recurring", {}).items():
            self._recurring.setdefault(text, {*map(str, range(count))})

    def described(self, applications: Collection[str]) -> dict[str, Any]:
        """Describe what it takes to know these applications again."""
        paths = (
            accumulate(key.split(), "{} {}".format)
            for key, kind in self._kinds.items()
            if any(_application(key, frame) in applications for frame in kind.frames)
        )
        keys = {key for path in paths for key in path} & self._kinds.keys()
        frames = {key: [*map(sorted, self._kinds[key].frames)] for key in keys}
        counts = ((text, len(seen)) for text, seen in self._recurring.items())
        return {"frames": frames, "recurring": {text: n for text, n in counts if n >= _RECURS}}

    def read(self, messages: Messages, terms: str) -> Read | None:
        """Split a prompt, and learn from it. None if it is too long, or holds more than text."""
        texts = [*map(text_of, messages)]
        if None in texts or sum(len(text or "") for text in texts) > LONGEST:
            return None
        is_system = [one["role"] in ("system", "developer") for one in messages]
        fixed, text = (
            "\n".join(str(one) for one, own in zip(texts, is_system, strict=True) if own == wanted)
            for wanted in (True, False)
        )
        system, rest = _mark(without_passing(fixed)), _mark(text)
        # The input may stand in the system prompt, before a user's message that never changes.
        is_new = self._met(f"system {system}", rest) == 1
        if not text or (is_new and self._met(f"user {rest}", system) >= _GROUP):
            system, text = rest, fixed
        pieces = [piece for piece in map(str.strip, _BREAKS.split(text)) if piece]
        marks = [_mark(without_passing(piece)) for piece in pieces]
        whole, lines = _mark(text), {*map(str.strip, text.splitlines())}

        def is_fixed(place: int) -> bool:
            piece = pieces[place]
            is_long = len(piece) >= (_LINE if piece in lines else _SENTENCE)
            return (is_long or piece[-1] in ":>：") and self._met(marks[place], whole) >= _RECURS

        key = _mark(f"{terms} {system} {marks[0] if len(pieces) > 1 and is_fixed(0) else ''}")
        while (frame := self._frame(key, frozenset(marks))) is not None:
            varying = [place for place, mark in enumerate(marks) if mark not in frame]
            # Another application's template may be this one with more text, on either side.
            edges = (varying[0], varying[-1]) if len(varying) > 1 else ()
            added = (marks[place] for place in edges if is_fixed(place))
            if not (more := next((mark for mark in added if self._is_variant(key, mark)), None)):
                return Read(_application(key, frame), " ".join(pieces[place] for place in varying))
            key = f"{key} {more}"
        return Read(None, text)

    def _is_variant(self, key: str, added: str) -> bool:
        """Say whether a text that recurs beside a template makes another template of it."""
        if (kind := self._kinds.get(key)) is None:
            return False
        self._pieces += len(kind.additions) < _POOL
        kind.additions.append(added)
        is_known = self._kinds.get(f"{key} {added}", _Kind()).frames
        return bool(is_known) or len({*kind.additions}) <= _MOST_VARIANTS

    def _met(self, text: str, other: str) -> int:
        """Count the different texts that one has come with, up to a few."""
        seen = self._recurring[text] = self._recurring.pop(text, set())
        if len(seen) < _GROUP:
            seen.add(other)
        if len(self._recurring) > _MOST_TEXTS:
            del self._recurring[next(iter(self._recurring))]
        return len(seen)

    def _frame(self, key: str, marks: frozenset[str]) -> frozenset[str] | None:
        """Find the template that a request fits, or that it completes."""
        before = len(self._kinds.get(key, ()))
        kind = self._kinds[key] = self._kinds.pop(key, _Kind())
        frame = next((frame for frame in kind.frames if frame <= marks), None)
        if frame is None and marks not in kind.pool:
            kind.pool.append(marks)
            if (frame := _shared(marks, kind.pool)) is not None:
                frames = [*kind.frames[1 - _MOST_FRAMES :], frame]
                kind.frames = sorted(frames, key=len, reverse=True)
                kind.pool = deque((own for own in kind.pool if not frame <= own), _POOL)
        self._pieces += len(kind) - before
        while self._pieces > _MOST_PIECES:
            self._pieces -= len(self._kinds.pop(next(iter(self._kinds))))
        return frame


def without_passing(text: str) -> str:
    return _PASSING.sub("", text)


def text_of(message: dict[str, Any]) -> str | None:
    """Return a message's text, with any tool calls. None if it has an image or a file."""
    content = message.get("content") or ""
    parts = content if isinstance(content, list) else [{"text": content}]
    if not all(isinstance(part, dict) and "text" in part for part in parts):
        return None
    calls = message.get("tool_calls")
    return "\n".join([*(str(part["text"]) for part in parts), *[str(calls)] * bool(calls)])


def _shared(own: frozenset[str], pool: Iterable[frozenset[str]]) -> frozenset[str] | None:
    """Find the pieces that enough requests like one share.

    A piece that many of them have, but not all, may tell two applications apart. So only those
    count that have it or lack it as this one does.
    """
    group = [*pool]
    while len(group) >= _GROUP:
        counts = Counter(mark for marks in group for mark in marks)
        telling = (mark for mark, n in counts.items() if _SPLITS * len(group) < n < len(group))
        if (mark := max(telling, key=counts.__getitem__, default=None)) is None:
            return own.intersection(*group)
        group = [marks for marks in group if (mark in marks) == (mark in own)]
    return None


def _mark(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()


def _application(key: str, frame: frozenset[str]) -> str:
    return _mark(f"{key} {sorted(frame)}")
