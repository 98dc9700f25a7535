"""The sections of a task file, beside those of its models."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

import pydantic
from pydantic import Field, model_validator

from confgen.core.data.record import ANY_DIGEST
from confgen.core.rules import RuleSpec
from confgen.errors import Error
from confgen.formats.policy_file import first_problem
from confgen.functions import function_name
from confgen.identity import code_digest
from confgen.models.settings import (
    Budget,
    Function,
    Messages,
    ModelSettings,
    Price,
    Sampling,
    Section,
)
from confgen.task.templates import fill, listed, placeholders

STUDENT, ROUTER = "student", "router"
M = TypeVar("M", bound=pydantic.BaseModel)
GivenSection = str | Mapping[str, Any] | Callable[..., Any]
"""A section as Python code gives it: its name, its settings, or a function."""


class Prompt(Section):
    """Builds an input's messages. `{name}` stands for that column, and `{{name}}` for itself."""

    user: str = "{input}"
    system: str | None = None
    examples: list[tuple[str, str]] | None = None
    history: str | None = None
    passthrough: Literal[True] | None = None
    """In place of all that, the input's own `messages` are sent."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        return {"user": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _alone(self) -> Self:
        if self.passthrough and self.described("passthrough") != {"user": "{input}"}:
            raise ValueError("passthrough sends each request's own messages, and no others")
        return self

    @property
    def columns(self) -> list[str]:
        return placeholders(f"{self.user} {self.system or ''}")

    def messages(self, fields: Mapping[str, Any]) -> Messages:
        if self.passthrough and (messages := _objects(fields, "messages")):
            if not all(isinstance(turn.get("role"), str) for turn in messages):
                raise Error("'messages' must be a list of objects, each with a role.")
            return messages
        turns = [("system", fill(self.system, fields))] if self.system else []
        for question, answer in self.examples or ():
            turns += [("user", question), ("assistant", answer)]
        if self.history:
            turns += _turns(fields, self.history)
        turns.append(("user", fill(self.user, fields)))
        return [{"role": role, "content": content} for role, content in turns]


class Part(Section):
    """A scorer or a judge: a built-in one's name, or a user's function."""

    name: str
    function: Function = None
    code: str | None = None
    """A digest of the function's source, so that an edited function counts as another."""
    prompt: str | None = None
    sampling: Sampling | None = None
    """For the questions that it asks a model."""

    @model_validator(mode="before")
    @classmethod
    def _from_name_or_function(cls, given: Any) -> Any:
        given = {"function": given} if callable(given) else given
        if isinstance(given, Mapping) and (function := given.get("function")):
            code = ANY_DIGEST if "name" in given else code_digest(function)
            return {"name": function_name(function), "code": code, **given}
        return {"name": given} if isinstance(given, str) else given

    def described(self, *left_out: str) -> dict[str, Any]:
        sampling = {"sampling": self.sampling.described()} if self.sampling else {}
        return super().described(*left_out) | sampling


class ScorerSettings(Part):
    top_logprobs: Annotated[int, Field(ge=2, le=20)] | None = None
    model: str | None = None
    looks_ahead: bool = False
    fields: list[str] | None = None
    """For a likelihood: the fields of a JSON answer whose tokens count. A task fills it in."""
    reply: str | None = None
    """For a router: a scorer of the finished reply, for the clients that do not stream."""


class JudgeSettings(Part):
    model: ModelSettings | None = None
    threshold: Annotated[float, Field(ge=0)] | None = None
    name: str = "model"


class StageSettings(Section):
    name: str | None = None
    model: ModelSettings | None = None
    student: bool = False
    encoder: str | None = None
    """For a student or a router: a model on Hugging Face, or a folder."""
    sampling: Sampling | None = None
    samples: Budget = 1
    scorer: ScorerSettings | None = None
    price: Price | str | None = None


class ColumnSettings(Section):
    """What the table of inputs calls these columns."""

    id: str | None = None
    input: str | None = None
    reference: str | None = None


class TaskFile(Section):
    model: ModelSettings | None = None
    stage: list[StageSettings] = Field(default_factory=list)
    prompt: Prompt = Prompt()
    sampling: Sampling = Sampling()
    budget: Budget = 10
    answer: Any = "text"
    scorer: ScorerSettings | None = None
    judge: JudgeSettings | None = None
    rule: Any = None
    columns: ColumnSettings = ColumnSettings()
    currency: Annotated[str, Field(pattern="^[A-Z]{3}$")] = "USD"


def parsed(section: type[M], given: Any) -> M:
    """Validate a section of a task, or raise an error that names the setting at fault."""
    try:
        return section.model_validate(given)
    except pydantic.ValidationError as error:
        *within, key = error.errors()[0]["loc"] or [""]
        if error.errors()[0]["type"] == "missing" and within:
            place = " ".join(str(part + 1 if isinstance(part, int) else part) for part in within)
            raise Error(f"The task is not valid: its {place} needs a {key!r}.") from None
        raise Error(f"The task is not valid: {first_problem(error)}.") from None


def rule_of(given: Any, **usual: Any) -> RuleSpec:
    """Read `[rule]`: the defaults of `calibrate`, which also say how many labels are needed."""
    fields = parsed(pydantic.RootModel[dict[str, pydantic.JsonValue]], given or {}).root
    if stray := {"monotone", "floor"} & set(fields):
        raise Error(f"Give `{stray.pop()}` to calibrate, not under [rule].")
    (spec := RuleSpec(**fields).over(RuleSpec(**usual))).build()
    return spec


def _objects(fields: Mapping[str, Any], name: str) -> Messages:
    entries = listed(fields, name, required=False)
    # A table holds each object of a JSON file as its text.
    with contextlib.suppress(ValueError, RecursionError):
        entries = [json.loads(cell) if isinstance(cell, str) else cell for cell in entries]
    return [dict(entry) if isinstance(entry, Mapping) else {} for entry in entries]


def _turns(fields: Mapping[str, Any], name: str) -> list[tuple[str, str]]:
    messages = _objects(fields, name)
    if not all(
        turn.get("role") in ("user", "assistant") and isinstance(turn.get("content"), str)
        for turn in messages
    ):
        raise Error(
            f'{name!r} must be a list of {{"role": "user" or "assistant", "content": text}}.'
        )
    return [(turn["role"], turn["content"]) for turn in messages]
