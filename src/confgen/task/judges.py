"""Judges: from an item and its example to a label, or to None if they cannot tell."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from confgen import loop
from confgen.answers import judges, references, replies, verdicts
from confgen.answers.kinds import AnswerKind
from confgen.completions import Reply
from confgen.errors import Error, check_choice
from confgen.formats.store import Item
from confgen.functions import as_in_version_2, digest
from confgen.models.calls import Calls
from confgen.models.failures import Suspect
from confgen.models.health import JUDGE
from confgen.models.settings import Messages, Sampling
from confgen.task import comparing
from confgen.task.settings import JudgeSettings, parsed
from confgen.task.stage import Stage
from confgen.task.templates import column, fill, listed, placeholders

ANSWER_PROMPT = (
    "Question: {input}\nCorrect answer: {reference}\nProposed answer: {output}\n"
    "Does the proposed answer agree with the correct answer? Reply with Yes or No."
)
_ROOM = 1024
"""Tokens in which a judge may reason before its verdict."""


@dataclass(frozen=True)
class Judge:
    settings: JudgeSettings
    stage: Stage | None = None
    """The model that judges, for the judge "model"."""
    default_prompt: str = ANSWER_PROMPT
    by_reference: judges.ByReference | None = None

    @classmethod
    def of_pairs(cls, given: JudgeSettings | None, last: Stage, currency: str) -> Judge:
        """Build the judge of `as-good`: by default, the last stage's model."""
        judge = cls.of(given or "model", last.as_judge(), comparing.RUBRIC, currency=currency)
        if not (judge and judge.paid):
            raise Error("The judge of `as-good` is a model or a function. Leave out its `name`.")
        return judge

    @classmethod
    def of(
        cls,
        given: Any,
        own: Stage | None = None,
        prompt: str = ANSWER_PROMPT,
        kind: AnswerKind | None = None,
        currency: str = "USD",
    ) -> Judge | None:
        """Build the judge that a section describes. Without a model of its own, it uses `own`."""
        settings = parsed(JudgeSettings, "none" if given is None else given)
        if settings.name == "none" and not settings.code:
            return None
        if settings.code or settings.name == "given":
            return cls(settings)
        if settings.name in judges.NAMES:
            by = judges.ByReference(settings.name, kind or AnswerKind(), settings.threshold)
            return cls(settings, by_reference=by)
        check_choice("judge", settings.name, [*judges.NAMES, "model", "given", "none"])
        if settings.model:
            role = f"{JUDGE}{settings.model.name}"
            own = Stage(settings.model, settings.sampling or Sampling(), role, currency)
        if own is None:
            raise Error("The judge 'model' needs a model: give one under [judge.model].")
        return cls(settings, own, prompt)

    @property
    def paid(self) -> bool:
        return self.stage is not None or self.settings.code is not None

    @property
    def name(self) -> str:
        if self.stage:
            return f"the model {self.stage.settings.name}"
        return f"the function {self.settings.name}"

    @property
    def description(self) -> str:
        settings = self.settings
        if settings.code:
            return f"the function {settings.name} (code {settings.code})"
        if self.stage:
            asked: list[Any] = [settings.prompt or self.default_prompt]
            asked += [settings.sampling.described()] if settings.sampling else []
            asked += settings.model.digests if settings.model else []
            prompt = digest(*asked)[:8]
            return f"the model {self.stage.settings.name} (prompt {prompt})"
        if self.by_reference:
            return self.by_reference.description
        return "the labels given with the inputs"

    def check(self, fields: Mapping[str, Any]) -> None:
        """Refuse an input that could not be judged, before anything is paid for."""
        if self.by_reference:
            self.by_reference.aliases(column(fields, "reference"))
        elif self.default_prompt == comparing.RUBRIC:
            return
        elif self.stage:
            for name in set(placeholders(self.settings.prompt or self.default_prompt)) - {"output"}:
                if not references.aliases(column(fields, name)):
                    raise Error(f"The judge needs a {name!r}, and this one is empty or NaN.")
        elif not self.settings.code:
            _given(fields)

    async def label(self, fields: Mapping[str, Any], item: Item, calls: Calls) -> float | None:
        """Label an item. The judge sees the input's columns, and then the item's."""
        if item.columns.get("failed"):
            return 0.0
        own = {name: value for name, value in item.columns.items() if name != "answer"}
        place: dict[str, Any] = {name: own[name] for name in ("input", "position") if name in own}
        return await self._label({**own, **fields, **place}, item.output or "", calls)

    async def is_as_good(
        self, fields: Mapping[str, Any], messages: Messages, ours: str, theirs: str, calls: Calls
    ) -> bool:
        """Say whether our output is not clearly worse than the full run's. In doubt, it is."""
        if (function := self.settings.function) is not None:

            async def work() -> float | None:
                verdict = await loop.call(function, dict(fields), ours, theirs)
                return _checked(verdict, self.settings.name)

            key = f"judge {digest(self.description, fields, ours, theirs)}"
            if (verdict := await calls.once(key, work, paid=False)) is None:
                calls.readings.append(("a verdict", False, Reply("None")))
            return bool((verdict or 0) >= 0.5)
        assert self.stage is not None
        sampling = self.settings.sampling or self.stage.follow_up(_ROOM)
        rubric = self.settings.prompt or self.default_prompt
        said = map(replies.without_reasoning, (ours, theirs))
        return await comparing.is_as_good(self.stage, sampling, rubric, calls, messages, *said)

    async def _label(self, fields: Mapping[str, Any], output: str, calls: Calls) -> float | None:
        settings, reference = self.settings, column(fields, "reference", required=False)
        if (function := settings.function) is not None:

            async def work() -> float | None:
                return _checked(await loop.call(function, dict(fields), output), settings.name)

            names = self.description, as_in_version_2(self.description)
            key, old = (f"judge {digest(name, fields, output)}" for name in names)
            label: float | None = await calls.once(
                old if old in calls.results else key, work, paid=False
            )
            return label
        if by := self.by_reference:
            aliases = by.aliases(reference)
            if by.kind.is_slow:
                return float(await loop.call(by.label, output, aliases))
            return by.label(output, aliases)
        if self.stage is None:
            labels, position = _given(fields), fields.get("position", math.inf)
            return labels[position] if position < len(labels) else None
        said = replies.without_reasoning(output)
        if output and not said.strip():
            return 0.0
        shown = {"reference": " or ".join(references.aliases(reference)), "output": said}
        question = fill(settings.prompt or self.default_prompt, {**fields, **shown})
        asked = [{"role": "user", "content": question}]
        reply = await self.stage.ask(calls, asked, settings.sampling or self.stage.follow_up(_ROOM))
        verdict = verdicts.verdict(reply.text)
        calls.readings.append(("a verdict", verdict is not None, reply))
        return verdict


def _given(fields: Mapping[str, Any]) -> list[float | None]:
    return [_checked(label, "given") for label in listed(fields, "labels")]


def _checked(label: Any, judge: str) -> float | None:
    try:
        if label is None or 0 <= label <= 1:
            return None if label is None else float(label)
    except TypeError:
        pass
    raise Suspect(f"The judge {judge!r} returned {label!r}, not a label in [0, 1] or None.")
