"""The judges that compare an answer with a reference."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from confgen.answers import maths, overlap, references, structured, units
from confgen.answers.kinds import EXACT, Answer, AnswerKind
from confgen.errors import Error

_WORDING = {
    "match": "normalised match with a reference",
    "contains": "containing a reference",
    "f1": "token F1 ≥ {:g} with a reference",
    "numeric": "numeric equality with a reference, to a relative {:g}",
}
NAMES = tuple(_WORDING)
OPENINGS = tuple(wording.partition("{")[0] for wording in _WORDING.values())
_TEXT, _NUMBER = AnswerKind(), AnswerKind("number")


@dataclass(frozen=True)
class ByReference:
    """
    >>> judge = ByReference("contains")
    >>> judge.label("It is vitamin K.", judge.aliases("['Vitamin A', 'retinol']"))
    0.0
    """

    name: str
    kind: AnswerKind = _TEXT
    threshold: float | None = None

    @property
    def bar(self) -> float:
        return (0.5 if self.name == "f1" else 0) if self.threshold is None else self.threshold

    @property
    def description(self) -> str:
        if self.kind.kind in ("text", EXACT):
            return _WORDING[self.name].format(self.bar)
        test = "a match with a reference" if self.name == "match" else _WORDING[self.name]
        return f"{test.format(self.bar)}, with answers read as {self.kind}"

    def aliases(self, reference: Any) -> list[Answer]:
        """The reference's forms, read. Refuses one that no answer could be compared with."""
        kind = self.kind.kind
        if calls := _tool_calls(reference):
            return [Answer(calls, calls)]
        forms = (
            [references.as_json(reference) if kind == "json" else reference]
            if kind == "json" or (kind == "code" and isinstance(reference, str))
            else references.aliases(reference, bars=kind not in ("math", "code"))
        )
        if not any(map(str.strip, forms)):
            raise Error(f"The reference is empty or NaN ({reference!r}), so nothing can be judged.")
        reader = _NUMBER if self.name == "numeric" else self._comparing
        if not (found := [answer for form in forms if (answer := reader.given(form))]):
            raise Error(
                f"The reference {forms[0][:100]!r} cannot be read as an answer of kind "
                f"{str(reader)!r}. Correct it, or choose another kind of answer or judge."
            )
        return found

    def read(self, output: Any) -> Answer | None:
        """What this judge compares, of an output or, for answers in a column, of that."""
        kind = self.kind
        if self.name == "numeric" and kind.kind in ("text", EXACT, "number", "math"):
            return _NUMBER.answer(output)
        answer = self._comparing.given(output) if kind.needs_column else kind.answer(output)
        return answer and _NUMBER.given(answer.text) if self.name == "numeric" else answer

    def label(self, output: Any, aliases: list[Answer]) -> float:
        answer = self.read(output)
        return float(answer is not None and any(self._accepts(answer, one) for one in aliases))

    @property
    def _comparing(self) -> AnswerKind:
        # A reference is no cell of the column, so it cannot be expected to match to the letter.
        return _TEXT if self.kind.kind == EXACT else self.kind

    def _accepts(self, answer: Answer, alias: Answer) -> bool:
        if structured.calls_tools(answer.text):
            return answer.key == alias.key
        match self.name:
            case "contains":
                return overlap.contains(answer.text, alias.text)
            case "f1":
                return overlap.token_f1(answer.text, alias.text) >= self.bar
            case "numeric" if self.bar:
                ours, theirs = Fraction(answer.text), Fraction(alias.text)
                if abs(ours - theirs) <= Fraction(str(self.bar)) * abs(theirs):
                    answer = answer._replace(key=alias.key)
        if answer.is_math:
            return maths.same(alias.text, answer.text)
        return answer.key == alias.key and units.agree(answer.unit, alias.unit)


def _tool_calls(reference: Any) -> str | None:
    if isinstance(reference, list) and all(isinstance(one, str) for one in reference):
        # A table holds each object of a JSON list as its text.
        reference = f"[{','.join(reference)}]" if reference and reference[0][:1] == "{" else ""
    written = references.as_text(reference)
    return structured.tool_calls(written) if '"arguments"' in written else None
