"""The settings of a model: which it is, how it samples, and what it costs."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

import pydantic
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from confgen.core.data.record import ANY_DIGEST
from confgen.credentials import shown_address, shown_extra
from confgen.errors import Error
from confgen.formats.policy_file import Record, first_problem
from confgen.functions import function_name
from confgen.identity import bound_digest, code_digest

Messages = list[dict[str, Any]]
Function = Annotated[Callable[..., Any] | None, Field(exclude=True)]
Money = Annotated[float, Field(ge=0, allow_inf_nan=False)]
MOST_ITEMS = 1000
Budget = Annotated[int, Field(ge=1, le=MOST_ITEMS)]
LIMITS = ("max_tokens", "max_completion_tokens")
SHAPES_THE_ANSWER = re.compile(
    r"tools|tool_choice|parallel_tool_calls|functions|function_call|response_format|prediction"
    r"|structured_outputs|json_schema|grammar|guided_\w+|logit_bias|min_tokens"
)
_AZURE = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")


class Section(Record):
    def described(self, *left_out: str) -> dict[str, Any]:
        """Return what was set, as a store and a policy record it."""
        return self.model_dump(mode="json", exclude_none=True, exclude=set(left_out))


class Price(Section):
    """Rates for a million tokens, and for each call. A bare number is the price of a call."""

    input: Money = 0
    output: Money = 0
    cached: Money | None = None
    """For the part of the input that the provider had cached; by default, as for the rest."""
    call: Money = 0
    provider: str | None = None
    """For a list price: whose it is. genai-prices then prices each call, and the rates estimate."""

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
    code: str | None = None
    """A digest of the function's source and of the values that it is bound to."""
    bound: str | None = None
    """A digest of just the texts and numbers among those."""

    @model_validator(mode="before")
    @classmethod
    def _from_function(cls, given: Any) -> Any:
        given = {"function": given} if callable(given) else given
        if isinstance(given, Mapping) and (function := given.get("function")):
            digests = dict.fromkeys(("code", "bound"), ANY_DIGEST)
            if "name" not in given:
                digests = {
                    "code": code_digest(function, alone=True),
                    "bound": bound_digest(function) or "",
                }
            return {"provider": "function", "name": function_name(function), **digests, **given}
        return {"name": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _no_secrets(self) -> Self:
        if self.base_url is not None:
            check_address(self.base_url, "base_url")
        if self.api_key_env and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.api_key_env):
            raise ValueError("api_key_env is the NAME of an environment variable, not the key")
        return self

    @property
    def key(self) -> str:
        return os.environ.get(self.api_key_env or "", "").strip()

    @property
    def gets_openai_headers(self) -> bool:
        """OpenAI's organisation, project and custom headers go only where its key goes."""
        return not self.base_url or self.api_key_env == "OPENAI_API_KEY"

    @property
    def identity(self) -> dict[str, str]:
        """What tells this model from any other."""
        parts = ("provider", "name", "bound", "code")
        return {part: value for part in parts if (value := getattr(self, part))}

    @property
    def digests(self) -> list[str]:
        """Those of a function that the user has not named."""
        return [value for value in (self.bound, self.code) if value and value != ANY_DIGEST]


class Sampling(Section):
    """The settings that go with each call. Only what is set here is sent."""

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
    def from_request(cls, fields: Mapping[str, Any]) -> Self:
        """Read a client's settings. Fields that are unknown here go into `extra`."""
        known = {k: v for k, v in fields.items() if k in cls.model_fields and k != "extra"}
        if isinstance(stop := known.get("stop"), str):
            known["stop"] = [stop]
        extra = {name: value for name, value in fields.items() if name not in known}
        try:
            return cls(**known, extra=extra or None)
        except pydantic.ValidationError as error:
            raise Error(f"The request is not valid: {first_problem(error)}.") from None

    def over(self, usual: Sampling) -> Sampling:
        """Fill in what is not set here from `usual`. A token limit keeps the name it has there."""
        own = {name: value for name, value in self if value is not None}
        if self.limit and usual.limit:
            own |= {name: getattr(usual, name) and self.limit for name in LIMITS}
        own["extra"] = (usual.extra or {}) | (self.extra or {}) or None
        return usual.model_copy(update=own)

    @property
    def limit(self) -> int | None:
        return self.max_tokens or self.max_completion_tokens

    def sent(self) -> dict[str, Any]:
        """Return the fields of a request, apart from the seed."""
        fields = super().described("seed")
        return {**fields.pop("extra", {}), **fields}

    def described(self, *left_out: str) -> dict[str, Any]:
        described = super().described(*left_out)
        return described | ({"extra": shown_extra(described["extra"])} if self.extra else {})

    def follow_up(self, least: int, most: int | None = None) -> Sampling:
        """Derive the settings for a question about an answer from those that the model accepts.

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
    """Leave out the fields that force the form of a reply."""
    return {name: value for name, value in fields.items() if not SHAPES_THE_ANSWER.fullmatch(name)}
