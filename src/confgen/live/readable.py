"""Noticing early that replies have no answer, before a whole run of them is paid for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from confgen.answers.replies import without_reasoning
from confgen.live.calls import Meter
from confgen.live.process import Process
from confgen.store import Item

MIN_READABLE = 0.25
_FEWEST_EXAMPLES, _FEWEST_REPLIES = 5, 20


@dataclass
class Readability:
    """Halts the meter if less than the share `least` of the first examples' replies can be read."""

    task: Process
    meter: Meter
    least: float
    complaint: str | None = None
    _examples: int = 0
    _replies: int = 0
    _read: int = 0
    _shown: str = ""

    EXAMPLES = 50

    def see(self, items: Sequence[Item]) -> None:
        if self.complaint or self._examples >= self.EXAMPLES or "answer" not in items[0].columns:
            return
        unread = [item.output or "" for item in items if not self._readable(item)]
        self._examples, self._replies = self._examples + 1, self._replies + len(items)
        self._read += len(items) - len(unread)
        self._shown = self._shown or max(unread, key=bool, default="")
        enough = self._examples >= _FEWEST_EXAMPLES and self._replies >= _FEWEST_REPLIES
        if enough and self._read < self.least * self._replies:
            self.complaint = self._complaint()
            self.meter.halt()

    @property
    def _needs_number(self) -> bool:
        judge = self.task.judge and self.task.judge.by_reference
        return bool(judge and judge.name == "numeric" and self.task.answer.kind == "text")

    def _readable(self, item: Item) -> bool:
        if self._needs_number and self.task.judge and self.task.judge.by_reference:
            return self.task.judge.by_reference.read(item.output) is not None
        return item.columns["answer"] is not None

    def _complaint(self) -> str:
        shown, kind = self._shown, "number" if self._needs_number else self.task.answer
        advice = (
            "Change [answer] and run this again, which reads the stored replies anew; or ask for "
            "the answer's form in the prompt, in a new store"
            if without_reasoning(shown).strip()
            else "Replies are empty, or end within their reasoning. Raise the token limit under "
            "[sampling], in a new store"
        )
        if len(shown) > 400:
            shown = f"{shown[:150]} … {shown[-250:]}"
        return (
            f"Only {self._read} of the first {self._replies} replies have an answer of kind "
            f"'{kind}', so the rest was not paid for. One that has none: {shown!r}. {advice}. To "
            "go on as it is, pass --min-readable 0 (min_readable=0)."
        )
