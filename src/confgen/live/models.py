"""Models, each behind one method."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Protocol

from confgen.completions import Reply
from confgen.credentials import shown_address
from confgen.errors import CallFailed, Error, needing
from confgen.functions import digest
from confgen.live import stored_calls, threads
from confgen.live.calls import Calls, Suspect, Unusable
from confgen.live.settings import Messages, ModelSettings, Sampling

BRIEF = 16
"""Tokens for a reply of a word or two. Azure takes no lower limit."""
LOCAL_LIMIT = 256
"""Tokens that a local model writes unless it is told otherwise."""


@dataclass(frozen=True)
class Request:
    messages: Messages
    sampling: Sampling
    seeds: Sequence[int]
    """One for each reply that is wanted."""
    logprobs: bool = False
    first_tokens: int = 0
    """How many of the answer's likeliest first tokens are wanted; then nothing more of it is."""


class Model(Protocol):
    async def generate(self, request: Request) -> list[Reply]: ...


@dataclass(frozen=True)
class FunctionModel:
    """A function, blocking or not, from chat messages to a text, a `Reply` or None (a refusal)."""

    function: Callable[[Messages], Any]
    timeout: float | None = None

    async def generate(self, request: Request) -> list[Reply]:
        try:
            async with asyncio.timeout(self.timeout) as limit:
                result = await threads.call(self.function, [dict(one) for one in request.messages])
        except TimeoutError:
            if not limit.expired():
                raise
            raise CallFailed(f"The model took longer than {self.timeout:g} seconds.") from None
        if result is None:
            return [Reply("", ended="refusal")]
        if not isinstance(result, str | Reply):
            raise Suspect(f"A model must return a string or a confgen.Reply, not {result!r}.")
        return [Reply(result) if isinstance(result, str) else result]


@dataclass
class Client:
    """A model with its sampling settings. Every reply is checked, counted and stored."""

    settings: ModelSettings
    sampling: Sampling = field(default_factory=Sampling)
    role: str = "model"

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
        return FunctionModel(settings.function, settings.timeout)

    @property
    def address(self) -> str | None:
        """The server that the calls go to; None for OpenAI's own, or for no server."""
        if self.settings.provider != "openai":
            return None
        url = self.settings.base_url or os.environ.get("OPENAI_BASE_URL")
        return shown_address(url) if url else None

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
        results = [calls.results[f"sample {step}"] for step in steps]
        if logprobs and any(map(stored_calls.has_reasonings_likelihood, results)):
            raise Unusable(
                "The stored log-probabilities cover the reasoning too, and today's do not. Collect "
                f"into a new store. {WITHOUT_LOGPROBS}"
            )
        return [Reply(**result) for result in results]

    def follow_up(self, least: int = BRIEF, most: int | None = None) -> Sampling:
        """The settings for a question about an answer, where the task gives none for it."""
        sampling = self.sampling.follow_up(least, most)
        if self.settings.provider != "transformers":
            return sampling
        limit = {} if sampling.limit else {"max_tokens": most or max(least, LOCAL_LIMIT)}
        return sampling.model_copy(update={"temperature": 0, **limit})

    async def ask(
        self,
        calls: Calls,
        messages: Messages,
        sampling: Sampling | None = None,
        first_tokens: int = 0,
    ) -> Reply:
        """One reply to a question of ours. An example asks each question only once."""
        sampling = sampling or self.follow_up()
        if old := stored_calls.follow_up(
            calls.results,
            self.settings,
            self.sampling,
            messages,
            first_tokens,
            sampling.temperature,
        ):
            return old
        key = digest(self.settings.identity, messages, sampling.described(), first_tokens)
        request = Request(messages, sampling, [calls.seed(key)], bool(first_tokens), first_tokens)
        (reply,) = await calls.once(f"follow-up {key}", lambda: self._generate(calls, request))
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
            if request.logprobs and given is None and reply.said:
                of = " for its tool calls" if reply.tool_calls else ""
                raise Suspect(f"{name} returned no log-probabilities{of}. {WITHOUT_LOGPROBS}")
            if reply.model and not self.settings.routed:
                calls.meter.check_model(self.role, name, reply.model)
        return [asdict(reply) for reply in replies]


WITHOUT_LOGPROBS = "The scorers 'agreement' and 'stated-confidence' work without them."
