"""Noticing early that replies cannot be read, before a whole run of them is paid for."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from confgen.answers.replies import LOWEST_LOGPROB, without_reasoning
from confgen.completions import Reply
from confgen.formats.store import Item
from confgen.models.limits import Limits
from confgen.task.base import BaseTask

MIN_READABLE = 0.25
_FEWEST_EXAMPLES, _FEWEST_REPLIES = 5, 20
_SECTIONS = {"an answer": "sampling", "a verdict": "judge.sampling", "a score": "scorer.sampling"}


@dataclass
class _Count:
    examples: int = 0
    read: int = 0
    unread: list[Reply] = field(default_factory=list)


@dataclass
class Readability:
    """Halts the run if less than the share `least` of the first examples' replies can be read.

    The generator's, the scorer's and the judge's replies are counted apart.
    """

    task: BaseTask
    limits: Limits
    least: float
    complaint: str | None = None
    _counts: dict[str, _Count] = field(default_factory=lambda: defaultdict(_Count))

    EXAMPLES = 50

    def see(self, items: Sequence[Item], readings: Iterable[tuple[str, bool, Reply]] = ()) -> None:
        seen = [*readings]
        if items and self._counts["an answer"].examples < self.EXAMPLES:
            seen += [("an answer", self._readable(item), _reply(item)) for item in items]
        for what in dict.fromkeys(what for what, *_ in seen):
            count, own = self._counts[what], [row[1:] for row in seen if row[0] == what]
            if self.complaint or count.examples >= self.EXAMPLES:
                continue
            count.examples += 1
            count.read += sum(readable for readable, _ in own)
            count.unread += [reply for readable, reply in own if not readable]
            total = count.read + len(count.unread)
            enough = count.examples >= _FEWEST_EXAMPLES and total >= _FEWEST_REPLIES
            if enough and count.read < self.least * total:
                self.complaint = self._complaint(what, count, total)
                self.limits.halted = True

    @property
    def _needs_number(self) -> bool:
        judge = self.task.judge and self.task.judge.by_reference
        return bool(judge and judge.name == "numeric" and self.task.answer.kind == "text")

    def _readable(self, item: Item) -> bool:
        columns = item.columns
        if columns.get("failed") or columns.get("logprob") == LOWEST_LOGPROB:
            return False
        if "answer" in columns and self._needs_number:
            assert self.task.judge
            assert self.task.judge.by_reference
            return self.task.judge.by_reference.read(item.output) is not None
        return columns.get("answer", "") is not None

    def _complaint(self, what: str, count: _Count, total: int) -> str:
        reply = max(count.unread, key=lambda reply: bool(reply.text))
        shown = reply.text if len(reply.text) < 400 else f"{reply.text[:150]} … {reply.text[-250:]}"
        kind = "number" if self._needs_number else self.task.answer
        of_kind = f" of kind '{kind}'" if what == "an answer" else ""
        return (
            f"{f'Only {count.read}' if count.read else 'None'} of the first {total} replies have "
            f"{what}{of_kind}, so nothing more was paid for. One that has none: {shown!r}. "
            f"{_advice(what, reply)}. To go on as it is, pass --min-readable 0 (min_readable=0)."
        )


def _reply(item: Item) -> Reply:
    ended = item.columns.get("crash") or item.columns.get("ended", "stop")
    return Reply(item.output or "", item.columns.get("logprob"), ended=ended)


def _advice(what: str, reply: Reply) -> str:
    anew = ", in a new store" if what == "an answer" else ""
    if reply.ended == "refusal":
        return f"The provider refuses these prompts. Change them{anew}"
    if reply.ended not in ("stop", "length"):
        return f"It raised {reply.ended}"
    if not without_reasoning(reply.text).strip():
        return (
            "Replies are empty, or end within their reasoning. Raise the token limit under "
            f"[{_SECTIONS[what]}]{anew}"
        )
    if reply.logprob == LOWEST_LOGPROB and what == "an answer":
        return "Its log-probability is not a number. Use another server, or the scorer 'agreement'"
    if what != "an answer":
        return "Change the model or the prompt that it is asked with"
    return (
        "Change [answer] and run this again, which reads the stored replies anew; or ask for the "
        "answer's form in the prompt, in a new store"
    )
