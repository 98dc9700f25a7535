"""Judges: from an item and its example to a label, or to None if they cannot tell."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from confgen import text
from confgen.errors import Error, check_choice
from confgen.live import threads
from confgen.live.calls import Calls, digest
from confgen.live.models import Client, Unusable
from confgen.live.settings import JudgeSettings, Sampling, column, fill, listed, placeholders

ANSWER_PROMPT = (
    "Question: {input}\nCorrect answer: {reference}\nProposed answer: {output}\n"
    "Does the proposed answer agree with the correct answer? Reply with Yes or No."
)


@dataclass(frozen=True)
class Judge:
    settings: JudgeSettings
    client: Client | None = None
    """The model that judges, for the judge "model"."""
    default_prompt: str = ANSWER_PROMPT

    @classmethod
    def of(
        cls, settings: JudgeSettings | None, own: Client | None = None, prompt: str = ANSWER_PROMPT
    ) -> Judge | None:
        """The judge that `settings` describe. Without a model of its own, it uses `own`."""
        if settings is None or (settings.name == "none" and not settings.code):
            return None
        if settings.code or settings.name in (*text.BY_REFERENCE, "given"):
            return cls(settings)
        check_choice("judge", settings.name, [*text.BY_REFERENCE, "model", "given", "none"])
        if settings.model:
            own = Client(settings.model, settings.sampling or Sampling(temperature=0))
        if own is None:
            raise Error("The judge 'model' needs a model: give one under [judge.model].")
        return cls(settings, own, prompt)

    @property
    def paid(self) -> bool:
        return self.client is not None or self.settings.code is not None

    @property
    def description(self) -> str:
        settings = self.settings
        if settings.code:
            return f"the function {settings.name} (code {settings.code})"
        if self.client:
            prompt = digest(settings.prompt or self.default_prompt)[:8]
            return f"the model {self.client.settings.name} (prompt {prompt})"
        if settings.name == "given":
            return "the labels given with the inputs"
        return text.judge_in_words(settings.name, settings.threshold)

    def check(self, fields: Mapping[str, Any]) -> None:
        """Refuse an input that could not be judged, before anything is paid for."""
        if self.settings.code:
            return
        if self.settings.name == "given":
            _given(fields)
            return
        needed = (
            placeholders(self.settings.prompt or self.default_prompt)
            if self.client
            else ["reference"]
        )
        for name in set(needed) - {"output"}:
            if not text.references(column(fields, name)):
                raise Error(f"The judge needs a {name!r}, and this one is empty.")
        aliases = text.references(column(fields, "reference", required=False))
        if self.settings.name == "numeric" and all(
            text.last_number(one) is None for one in aliases
        ):
            raise Error(f"The judge is numeric, but the reference {aliases[0]!r} holds no number.")

    async def label(self, fields: Mapping[str, Any], output: str, calls: Calls) -> float | None:
        settings, reference = self.settings, column(fields, "reference", required=False)
        if (function := settings.function) is not None:

            async def work() -> float | None:
                return _checked(await threads.call(function, dict(fields), output), settings.name)

            key = f"judge {digest(self.description, fields, output)}"
            label: float | None = await calls.once(key, work, paid=False)
            return label
        if settings.name == "given":
            labels, position = _given(fields), fields.get("position", math.inf)
            return labels[position] if position < len(labels) else None
        if self.client is None:
            return text.by_reference(settings.name, output, reference, settings.threshold)
        shown = {**fields, "reference": " or ".join(text.references(reference)), "output": output}
        question = fill(settings.prompt or self.default_prompt, shown)
        reply = await self.client.ask(calls, [{"role": "user", "content": question}], 4)
        return {"yes": 1.0, "no": 0.0}.get(next(iter(text.words(reply.text)), ""))


def _given(fields: Mapping[str, Any]) -> list[float | None]:
    return [_checked(label, "given") for label in listed(fields, "labels")]


def _checked(label: Any, judge: str) -> float | None:
    try:
        if label is None or 0 <= label <= 1:
            return None if label is None else float(label)
    except TypeError:
        pass
    raise Unusable(f"The judge {judge!r} returned {label!r}, not a label in [0, 1] or None.")
