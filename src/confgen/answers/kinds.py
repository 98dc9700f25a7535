"""The kinds of answer: which part of an output is compared, and when two are the same."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from confgen.answers import choices, maths, numbers, references, replies, structured, text
from confgen.errors import Error, check_choice
from confgen.functions import function_name
from confgen.identity import code_digest

KINDS = ("text", "choice", "number", "math", "json", "code", "pattern", "function")
EXACT = "exact"
"""The kind of answers that are taken as they stand, such as those in a table's `answer` column."""
UNREAD = "unread"
"""The kind for items that come with no text: each has an answer, and no two have the same."""
PASS_IT = "Pass it as `answer` (--answer function:MODULE:NAME)."


class Answer(NamedTuple):
    text: str
    key: Hashable
    """Equal for two answers only if they are the same, units aside."""
    unit: str | None = None
    is_math: bool = False
    """Whether it may also be the same as an answer with another key."""


@dataclass(frozen=True)
class AnswerKind:
    """How an answer is read from an output, and when two are the same.

    >>> number = confgen.AnswerKind("number")
    >>> number.read("<think>3 + 4?</think> So she pays $1,200.50."), number.same("1/2", "It's 0.5")
    ('1200.5', True)

    Args:
        kind: "text", "choice", "number", "math", "json", "code", "pattern" or "function".
        fields: for "json", the only fields that count.
        pattern: a regular expression. The answer is its last match, or that one's first group.
        function: from a reply to its answer, or to None.
    """

    kind: str = "text"
    fields: Sequence[str] = ()
    pattern: str | None = None
    function: Callable[[str], Any] | None = field(default=None, compare=False)
    name: str | None = None
    """The function's name and a digest of its source, which is all that a file records of it."""
    in_column: bool = False
    """Whether the answers come with the items, in place of being read from their outputs."""

    def __post_init__(self) -> None:
        if not isinstance(self.fields, list | tuple) or not all(
            isinstance(one, str) for one in self.fields
        ):
            raise Error(f"An answer's `fields` are a list of names, not {self.fields!r}.")
        object.__setattr__(self, "fields", tuple(self.fields))
        if self.function is not None:
            name = f"{function_name(self.function)} (code {code_digest(self.function)})"
            object.__setattr__(self, "name", name)
        if self.kind not in (EXACT, UNREAD):
            check_choice("kind of answer", self.kind, KINDS)
        settings = {"fields": self.fields, "pattern": self.pattern, "function": self.name}
        for setting, value in settings.items():
            its_kind = "json" if setting == "fields" else setting
            if value and self.kind != its_kind:
                raise Error(f"`{setting}` is for answers of kind {its_kind!r}, not {self.kind!r}.")
            if not value and self.kind == setting:
                raise Error(f"An answer of kind {setting!r} needs its `{setting}`.")
        try:
            re.compile(self.pattern or "")
        except (re.error, TypeError, RecursionError, OverflowError) as error:
            raise Error(f"The answer's pattern is not a regular expression: {error}.") from None

    @classmethod
    def of(cls, given: Any) -> AnswerKind:
        """From a name, "json:FIELD,FIELD", "pattern:REGEX", a function or a dict of settings."""
        if isinstance(given, AnswerKind):
            return given
        if isinstance(given, str):
            kind, colon, more = given.partition(":")
            given = {"kind": kind.strip().lower()}
            if colon and given["kind"] == "json":
                given["fields"] = [name.strip() for name in more.split(",")]
            elif colon:
                given["pattern"] = more
        given = {"function": given} if callable(given) else given
        if not isinstance(given, Mapping):
            raise Error(f"`answer` must be a kind's name, a function or a dict, not {given!r}.")
        for setting in given:
            check_choice("setting of an answer", setting, cls.__dataclass_fields__)
        if not callable(given.get("function") or print):
            raise Error(f"An answer's `function` must be one, not {given['function']!r}.")
        implied = {"fields": "json", "pattern": "pattern", "function": "function"}
        kind = next((kind for setting, kind in implied.items() if given.get(setting)), "text")
        check_choice("kind of answer", given.get("kind", kind), KINDS)
        return cls(**{"kind": kind, **given})

    def described(self) -> dict[str, Any]:
        """As a store and a policy record it."""
        settings = {**vars(self), "fields": list(self.fields), "function": None}
        return {setting: value for setting, value in settings.items() if value}

    def __str__(self) -> str:
        more = ", ".join(self.fields) or self.pattern or self.name
        return f"{self.kind} {more}" if more else self.kind

    def read(self, output: Any) -> str | None:
        """The output's answer; None if it has none."""
        answer = self.answer(output)
        return None if answer is None else answer.text

    def same(self, one: Any, other: Any) -> bool:
        """Whether two outputs have an answer, and the same one."""
        tally = Tally()
        return tally.add(self.answer(one)) == tally.add(self.answer(other)) == 0

    def firsts(self, items: Iterable[Any], lengths: Iterable[int]) -> Iterator[int]:
        """For each item, the step of its example's first with the same answer; −1 for no answer.

        The items are the values of the column `source`, example after example.
        """
        read = lru_cache(4096)(self.given if self.needs_column else self.answer)
        answers = map(read, map(references.as_text, items))
        for length in lengths:
            yield from map(Tally().add, islice(answers, length))

    def keys(self, items: list[Any]) -> list[int] | None:
        """For a column of answers: numbers that are equal where they are, and −1 for no answer.

        None where sameness depends on the other items, as with units and mathematics.
        """
        if not self.needs_column or self.kind in ("number", "math"):
            return None
        texts = (
            items
            if set(map(type, items)) <= {str, type(None)}
            else [*map(references.as_text, items)]
        )
        seen: dict[Hashable, int] = {}
        read = ((one, self.given(one)) for one in dict.fromkeys(texts))
        codes = {one: seen.setdefault(own.key, len(seen)) if own else -1 for one, own in read}
        return [*map(codes.__getitem__, texts)]

    @property
    def source(self) -> str:
        return "answer" if self.needs_column else "output"

    @property
    def is_slow(self) -> bool:
        """Whether reading may take so long that an event loop should not wait for it."""
        return self.kind in ("math", "function")

    @property
    def needs_column(self) -> bool:
        return self.in_column or (self.kind == "function" and self.function is None)

    def from_column(self) -> AnswerKind:
        return replace(self, in_column=True)

    def answer(self, output: Any) -> Answer | None:
        if self.kind == UNREAD:
            return Answer("", object())
        written = references.as_text(output)
        if self.kind == EXACT:
            return _exact(written.strip())
        reply = replies.without_reasoning(written)
        if not reply or reply.isspace():
            return None
        if structured.calls_tools(reply) and self.kind != "function":
            return _exact(structured.tool_calls(reply))
        return self._read(reply)

    def given(self, cell: Any) -> Answer | None:
        """A reference, or a cell of an `answer` column: an answer with nothing around it."""
        written = references.as_text(cell)
        if not written.strip():
            return None
        if self.kind == "math":
            expression = (
                maths.final_expression(written) if "boxed" in written else maths.bare(written)
            )
            return _mathematical(expression)
        if self.kind == "function" and self.function is None:
            return _exact(written)
        if self.kind not in ("pattern", "function"):
            return self.answer(written)
        try:
            return self._read(written) or _exact(written.strip())
        except Error:
            return _exact(written.strip())

    def _read(self, reply: str) -> Answer | None:
        match self.kind:
            case "text":
                return Answer(reply.strip(), text.key(reply))
            case "choice":
                return _exact(choices.final_choice(reply))
            case "number":
                number = numbers.final_number(reply)
                return number and Answer(value := str(number), value, number.unit)
            case "math":
                return _mathematical(maths.final_expression(reply))
            case "json":
                return _exact(structured.json_answer(reply, self.fields))
            case "code":
                code = structured.code(reply)
                return None if code is None else Answer(code, structured.without_layout(code))
            case "pattern":
                *_, last = None, *re.finditer(self.pattern or "", reply)
                groups = [one for one in last.groups() or [last[0]] if one] if last else []
                return _exact(groups[0].strip() if groups else None)
            case _:
                return _exact(self._own(reply))

    def _own(self, reply: str) -> str | None:
        if self.function is None:
            raise Error(f"Answers are read by the function {self.name}. {PASS_IT}")
        try:
            result = self.function(reply)
            return references.as_text(result.tolist() if hasattr(result, "tolist") else result)
        except Exception as error:
            raise Error(
                f"The answer function {self.name} raised {error!r} on {reply[:100]!r}. Have it "
                "return None for a reply that it cannot read."
            ) from error


class Tally:
    """Sorts an example's answers as they come, so that sameness is an equivalence.

    An answer joins the first earlier one that is the same. A number with no unit joins any of its
    value, but no two units ever share a place.
    """

    def __init__(self) -> None:
        self._firsts: dict[Hashable, dict[str | None, int]] = {}
        self._expressions: list[tuple[str, int]] = []
        self._names: dict[int, str] = {}
        self._count = 0

    def name(self, answer: Answer | None) -> str | None:
        """Add the answer, and return a text that all the same ones share, and no other has."""
        first = self.add(answer)
        if answer is not None and first not in self._names:
            taken = len(self._firsts[answer.key]) > 1
            self._names[first] = f"{answer.text} {answer.unit}" if taken else answer.text
        return self._names.get(first)

    def add(self, answer: Answer | None) -> int:
        """The place of the first answer that is the same; −1 for no answer."""
        place, self._count = self._count, self._count + 1
        if answer is None:
            return -1
        by_unit = self._firsts.setdefault(answer.key, {})
        if not by_unit:
            by_unit[answer.unit] = self._equivalent(answer.text, place) if answer.is_math else place
        if answer.unit is None:
            return next(iter(by_unit.values()))
        return by_unit.setdefault(answer.unit, by_unit.pop(None, place))

    def _equivalent(self, expression: str, place: int) -> int:
        for earlier, first in self._expressions:
            # Math-Verify is lenient in one direction only, and no item here is the gold one.
            if maths.same(earlier, expression) and maths.same(expression, earlier):
                return first
        self._expressions.append((expression, place))
        return place


def _exact(written: str | None) -> Answer | None:
    return Answer(written, written) if written else None


def _mathematical(expression: str | None) -> Answer | None:
    return Answer(expression, expression, is_math=True) if expression else None
