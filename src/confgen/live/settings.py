"""The sections of a task file."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import urlsplit

import pydantic
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from confgen.core.rules import RuleSpec
from confgen.credentials import shown_address, shown_extra
from confgen.errors import Error
from confgen.formats.policy_file import Record, first_problem
from confgen.functions import function_name
from confgen.identity import bound_digest, code_digest
from confgen.live.templates import fill, listed, placeholders

M = TypeVar("M", bound=pydantic.BaseModel)
Setting = str | Mapping[str, Any] | Callable[..., Any]
Messages = list[dict[str, Any]]
Function = Annotated[Callable[..., Any] | None, Field(exclude=True)]
Money = Annotated[float, Field(ge=0, allow_inf_nan=False)]
MOST_ITEMS = 1000
Budget = Annotated[int, Field(ge=1, le=MOST_ITEMS)]
LIMITS = ("max_tokens", "max_completion_tokens")
_SHAPES_THE_ANSWER = re.compile(
    r"tools|tool_choice|parallel_tool_calls|functions|function_call|response_format|prediction"
    r"|structured_outputs|json_schema|grammar|guided_\w+|logit_bias|min_tokens"
)
_AZURE = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")


class Section(Record):
    def described(self, *left_out: str) -> dict[str, Any]:
        """What was set, as it is recorded in a store and a policy."""
        return self.model_dump(mode="json", exclude_none=True, exclude=set(left_out))


class Price(Section):
    """For a million tokens in, for a million out, and for each call. A number is the last."""

    input: Money = 0
    output: Money = 0
    call: Money = 0

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, given: Any) -> Any:
        return {"call": given} if isinstance(given, int | float) else given

    def of(self, prompt_tokens: float, tokens: float) -> float:
        return (self.input * prompt_tokens + self.output * tokens) / 1e6 + self.call


class ModelSettings(Section):
    provider: str = "openai"
    name: str
    base_url: str | None = None
    api_key_env: str | None = "OPENAI_API_KEY"
    batch: Budget | None = None
    concurrency: Annotated[int, Field(ge=1, le=10_000)] | None = None
    per_minute: PositiveFloat | None = None
    retries: Annotated[int, Field(ge=0, le=100)] = 4
    timeout: PositiveFloat | None = None
    routed: bool = False
    price: Price | str | None = None
    """Or the provider whose list price it is, behind an address that does not show that."""
    function: Function = None
    bound: str | None = None
    """A digest of the values that the function is bound to, unless the task names it."""

    @model_validator(mode="before")
    @classmethod
    def _from_function(cls, given: Any) -> Any:
        given = {"function": given} if callable(given) else given
        if isinstance(given, Mapping) and (function := given.get("function")):
            bound = None if "name" in given else bound_digest(function)
            return {
                "provider": "function",
                "name": function_name(function),
                "bound": bound,
                **given,
            }
        return {"name": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _no_secrets(self) -> Self:
        if self.base_url is not None:
            check_address(self.base_url, "base_url")
        if self.api_key_env and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.api_key_env):
            raise ValueError("api_key_env is the NAME of an environment variable, not the key")
        return self

    @property
    def identity(self) -> dict[str, str]:
        bound = {"bound": self.bound} if self.bound else {}
        return {"provider": self.provider, "name": self.name} | bound


class Sampling(Section):
    """Only what is set here is sent."""

    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    stop: list[str] | None = None
    seed: int | None = None
    reasoning_effort: str | None = None
    response_format: dict[str, Any] | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    extra: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _extra_is_extra(self) -> Self:
        taken = {"model", "messages", "n", "stream", "logprobs", "top_logprobs", "extra", "seed"}
        taken |= {"temperature", "top_p", "stop", *LIMITS, *self.model_fields_set}
        if clash := taken & set(self.extra or ()):
            raise ValueError(f"extra may not set {', '.join(sorted(clash))}")
        return self

    @classmethod
    def asked(cls, fields: Mapping[str, Any]) -> Self:
        """From a request's fields, whatever they are."""
        known = {k: v for k, v in fields.items() if k in cls.model_fields and k != "extra"}
        if isinstance(stop := known.get("stop"), str):
            known["stop"] = [stop]
        extra = {name: value for name, value in fields.items() if name not in known}
        try:
            return cls(**known, extra=extra or None)
        except pydantic.ValidationError as error:
            raise Error(f"The request is not valid: {first_problem(error)}.") from None

    def over(self, usual: Sampling) -> Sampling:
        """These settings, and the usual ones for the rest. A token limit keeps its usual name."""
        own = {name: value for name, value in self if value is not None}
        if self.limit and usual.limit:
            own |= {name: getattr(usual, name) and self.limit for name in LIMITS}
        own["extra"] = (usual.extra or {}) | (self.extra or {}) or None
        return usual.model_copy(update=own)

    @property
    def limit(self) -> int | None:
        return self.max_tokens or self.max_completion_tokens

    def sent(self) -> dict[str, Any]:
        """The fields of a request, the seed aside."""
        fields = super().described("seed")
        return {**fields.pop("extra", {}), **fields}

    def described(self, *left_out: str) -> dict[str, Any]:
        described = super().described(*left_out)
        return described | ({"extra": shown_extra(described["extra"])} if self.extra else {})

    def follow_up(self, least: int, most: int | None = None) -> Sampling:
        """For a question about an answer: only settings that the model is known to accept.

        A token limit keeps its name, and is held between `least` and `most`.
        """
        kept = self.model_dump(exclude_none=True, exclude={"seed", "stop", "top_p"})
        kept |= {name: max(kept[name], least) for name in LIMITS if name in kept}
        if most and self.max_tokens:
            kept["max_tokens"] = most
        if self.temperature not in (None, 1):  # A reasoning model takes 1, or none.
            kept["temperature"] = 0
        kept["extra"] = _unshaped(self.extra or {}) or None
        return Sampling(**_unshaped(kept))


class Prompt(Section):
    """`{name}` stands for the input's column of that name, and `{{name}}` for itself."""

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
            if not all(isinstance(one.get("role"), str) for one in messages):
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
            return {"name": function_name(function), "code": code_digest(function), **given}
        return {"name": given} if isinstance(given, str) else given

    def described(self, *left_out: str) -> dict[str, Any]:
        sampling = {"sampling": self.sampling.described()} if self.sampling else {}
        return super().described(*left_out) | sampling


class ScorerSettings(Part):
    top_logprobs: Annotated[int, Field(ge=2, le=20)] | None = None
    model: str | None = None
    looks_ahead: bool = False


class JudgeSettings(Part):
    model: ModelSettings | None = None
    threshold: Annotated[float, Field(ge=0)] | None = None


class StageSettings(Section):
    name: str | None = None
    model: ModelSettings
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
    """A section of a task, or an error that names the setting at fault."""
    try:
        return section.model_validate(given)
    except pydantic.ValidationError as error:
        *within, key = error.errors()[0]["loc"] or [""]
        if error.errors()[0]["type"] == "missing" and within:
            place = " ".join(str(one + 1 if isinstance(one, int) else one) for one in within)
            raise Error(f"The task is not valid: its {place} needs a {key!r}.") from None
        raise Error(f"The task is not valid: {first_problem(error)}.") from None


def rule_of(given: Any, **usual: Any) -> RuleSpec:
    """The rule that a run is for: `calibrate`'s defaults, and so how many labels are needed."""
    fields = parsed(pydantic.RootModel[dict[str, pydantic.JsonValue]], given or {}).root
    if stray := {"monotone", "floor"} & set(fields):
        raise Error(f"Give `{stray.pop()}` to calibrate, not under [rule].")
    (spec := RuleSpec(**fields).over(RuleSpec(**usual))).build()
    return spec


def check_address(url: str, setting: str) -> None:
    parts = urlsplit(url)
    if (parts.hostname or "").endswith(_AZURE) and parts.path.rstrip("/") != "/openai/v1":
        host = shown_address(parts._replace(path="").geturl())
        raise Error(
            f"Azure's compatible address is {host}/openai/v1/, with the deployment as the model's "
            "name and no api-version"
        )
    if parts.scheme not in ("http", "https") or "@" in parts.netloc or parts.query:
        raise Error(
            f"{setting} must be an http(s) address with no password or query; the key has a "
            "variable of its own"
        )


def _unshaped(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: one for name, one in fields.items() if not _SHAPES_THE_ANSWER.fullmatch(name)}


def _objects(fields: Mapping[str, Any], name: str) -> Messages:
    entries = listed(fields, name, required=False)
    # A table holds each object of a JSON file as its text.
    with contextlib.suppress(ValueError, RecursionError):
        entries = [json.loads(one) if isinstance(one, str) else one for one in entries]
    return [dict(one) if isinstance(one, Mapping) else {} for one in entries]


def _turns(fields: Mapping[str, Any], name: str) -> list[tuple[str, str]]:
    messages = _objects(fields, name)
    if not all(
        one.get("role") in ("user", "assistant") and isinstance(one.get("content"), str)
        for one in messages
    ):
        raise Error(
            f'{name!r} must be a list of {{"role": "user" or "assistant", "content": text}}.'
        )
    return [(one["role"], one["content"]) for one in messages]
