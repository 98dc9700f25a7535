"""Models, each behind one method."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Protocol
from urllib.parse import urlsplit

from confgen.errors import CallFailed, Error, needing
from confgen.functions import digest
from confgen.live import threads
from confgen.live.calls import Calls
from confgen.live.settings import Messages, ModelSettings, Sampling


class Unusable(CallFailed):
    """The model cannot do what the task asks, so trying other examples is of no use."""


class NoLogprobs(Unusable):
    """A lasting fault, unless the same model has given them before."""


@dataclass(frozen=True)
class Reply:
    """One generated text. A user's model may return this in place of a string, to give more."""

    text: str
    logprob: float | None = None
    """Of the whole text, before temperature."""
    tokens: int = 0
    ended: str = "stop"
    """One of "stop", "length" and "refusal"."""
    first_tokens: dict[str, float] | None = None
    """The log-probabilities of the likeliest first tokens."""
    prompt_tokens: int = 0
    shares_tokens: bool = False
    """Whether `tokens` is only the mean of a batch."""


@dataclass(frozen=True)
class Request:
    messages: Messages
    sampling: Sampling
    seeds: Sequence[int]
    """One for each reply that is wanted."""
    logprobs: bool = False
    first_tokens: bool = False


class Model(Protocol):
    async def generate(self, request: Request) -> list[Reply]: ...


@dataclass(frozen=True)
class FunctionModel:
    """A function, blocking or not, from chat messages to a text, a `Reply` or None (a refusal)."""

    function: Callable[[Messages], Any]

    async def generate(self, request: Request) -> list[Reply]:
        result = await threads.call(self.function, [dict(one) for one in request.messages])
        if result is None:
            return [Reply("", ended="refusal")]
        if not isinstance(result, str | Reply):
            raise Unusable(f"A model must return a string or a confgen.Reply, not {result!r}.")
        return [Reply(result) if isinstance(result, str) else result]


@dataclass
class Client:
    """A model with its sampling settings. Every reply is checked, counted and stored."""

    settings: ModelSettings
    sampling: Sampling = field(default_factory=Sampling)

    @cached_property
    def model(self) -> Model:
        settings = self.settings
        if settings.provider == "openai":
            from confgen.live.openai_model import OpenAIModel

            return OpenAIModel(settings)
        if settings.provider == "transformers":
            with needing("local"):
                from confgen.live.local_model import LocalModel
            return LocalModel(settings.name)
        if settings.function is None:
            raise Error(f"The model {settings.name!r} is a function. Pass the task that has it.")
        return FunctionModel(settings.function)

    @property
    def address(self) -> str | None:
        """The server that the calls go to; None for OpenAI's own, or for no server."""
        if self.settings.provider != "openai":
            return None
        parts = urlsplit(self.settings.base_url or os.environ.get("OPENAI_BASE_URL", ""))
        host = parts.netloc.rpartition("@")[2]
        return f"{parts.scheme}://{host}{parts.path}" if host else None

    async def close(self) -> None:
        if close := getattr(vars(self).get("model"), "close", None):
            await close()

    def batch(self, budget: int) -> int:
        """How many samples one call draws while collecting."""
        usual = min(budget, 32) if self.settings.provider == "transformers" else 1
        return 1 if self.settings.provider == "function" else self.settings.batch or usual

    async def sample(
        self, calls: Calls, messages: Messages, steps: Sequence[int], logprobs: bool = False
    ) -> list[Reply]:
        """The samples at these steps. Those that are not stored yet are drawn in one call."""
        if new := [step for step in steps if f"sample {step}" not in calls.results]:
            seeds = [calls.seed(self.sampling.seed, step) for step in new]
            request = Request(messages, self.sampling, seeds, logprobs)
            replies = await calls.spend(lambda: self._generate(calls, request))
            calls.keep({f"sample {step}": one for step, one in zip(new, replies, strict=True)})
        return [Reply(**calls.results[f"sample {step}"]) for step in steps]

    async def ask(
        self,
        calls: Calls,
        messages: Messages,
        tokens: int,
        first_tokens: bool = False,
        room: int = 0,
    ) -> Reply:
        """A brief reply, after up to `room` tokens. An example asks each question only once."""
        brief, sampling = self.sampling.brief(tokens), self.sampling.brief(tokens + room)
        key = digest(self.settings.identity, messages, brief.described(), first_tokens)
        request = Request(messages, sampling, [calls.seed(key)], first_tokens, first_tokens)
        (reply,) = await calls.once(f"ask {key}", lambda: self._generate(calls, request))
        return Reply(**reply)

    async def _generate(self, calls: Calls, request: Request) -> list[dict[str, Any]]:
        replies = await self.model.generate(request)
        calls.count_tokens(sum(r.prompt_tokens for r in replies), sum(r.tokens for r in replies))
        name = self.settings.name
        if len(replies) != len(request.seeds):
            raise Unusable(
                f"{name} was asked for {len(request.seeds)} samples in one call and gave "
                f"{len(replies)}, so it ignores `n`. Set batch = 1 under [model]."
            )
        for reply in replies:
            given = reply.first_tokens if request.first_tokens else reply.logprob
            if request.logprobs and given is None and reply.text.strip():
                raise NoLogprobs(f"{name} returned no log-probabilities. {WITHOUT_LOGPROBS}")
        return [asdict(reply) for reply in replies]


WITHOUT_LOGPROBS = "The scorers 'agreement' and 'stated-confidence' work without them."
