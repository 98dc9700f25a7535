"""A stage: one model, with its sampling settings, its price and its limits."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from confgen.completions import Reply
from confgen.credentials import shown_address
from confgen.errors import Error, check_choice
from confgen.functions import digest
from confgen.live import stored_calls
from confgen.live.calls import Calls, Suspect, Throttle, Unusable
from confgen.live.models import BRIEF, LOCAL_LIMIT, WITHOUT_LOGPROBS, Model, Request
from confgen.live.prices import price_of
from confgen.live.providers import PROVIDERS
from confgen.live.settings import Messages, ModelSettings, Price, Sampling, ScorerSettings


@dataclass
class Stage:
    """Every reply is checked, counted and stored."""

    settings: ModelSettings
    sampling: Sampling = field(default_factory=Sampling)
    role: str = "model"
    currency: str = "USD"
    steps: range = range(0)
    """Those of an example's items that it makes."""
    scoring: ScorerSettings = field(default_factory=lambda: ScorerSettings(name="agreement"))
    name: str | None = None
    """In a cascade."""
    insists: bool = False
    """Whether its own sampling settings go before those of a request that is passed through."""

    def __post_init__(self) -> None:
        settings = self.settings
        check_choice("provider", settings.provider, PROVIDERS)
        self.provider = PROVIDERS[settings.provider]
        self.throttle = Throttle(
            settings.concurrency or self.provider.concurrency, settings.per_minute
        )

    @cached_property
    def model(self) -> Model:
        return self.provider.make(self.settings)

    @cached_property
    def price(self) -> Price | None:
        return price_of(self.settings, self.address, self.provider.served, self.currency)

    def varied(self, name: str | None, asked: Sampling) -> "Stage":
        """With a request's model and settings, on the same connections and limits."""
        other = copy.copy(self)
        other.model, other.price = self.model, self.price
        other.sampling = self.sampling.over(asked) if self.insists else asked.over(self.sampling)
        if name and name != self.settings.name and self.provider.served:
            listed = self.settings.price if isinstance(self.settings.price, str) else None
            other.settings = self.settings.model_copy(update={"name": name, "price": listed})
            other.name = self.name and f"{name}, as asked"
            try:
                other.price = price_of(other.settings, self.address, True, self.currency)
            except Error:
                other.price = None
        return other

    def cost(self, reply: Reply) -> float:
        return self.price.of(reply.prompt_tokens, reply.tokens) if self.price else 0

    @property
    def address(self) -> str | None:
        """The server that the calls go to; None for OpenAI's own, or for no server."""
        if not self.provider.served:
            return None
        url = self.settings.base_url or os.environ.get("OPENAI_BASE_URL")
        return shown_address(url) if url else None

    async def close(self) -> None:
        if close := getattr(vars(self).get("model"), "close", None):
            await close()

    @property
    def batch(self) -> int:
        """How many samples one call draws at most."""
        usual = self.provider.batch
        return min(self.settings.batch or usual, len(self.steps)) if usual else 1

    def batches(self, stored: Mapping[str, Any], wanted: range) -> list[list[int]]:
        """Fixed stretches of its steps, so that a resumed run draws with a clean run's seeds."""
        own = range(max(wanted.start, self.steps.start), min(wanted.stop, self.steps.stop))
        spans = (own[at : at + self.batch] for at in range(0, len(own), self.batch))
        missing = ([step for step in span if self.key(step) not in stored] for span in spans)
        return [steps for steps in missing if steps]

    def key(self, step: int) -> str:
        """What the sample at this step is stored under."""
        return f"{self.settings.name}: sample {step}"

    async def sample(
        self, calls: Calls, messages: Messages, steps: Sequence[int], logprobs: bool = False
    ) -> list[Reply]:
        """The samples at these steps. Those that are not stored yet are drawn in one call."""
        if new := [step for step in steps if self.key(step) not in calls.results]:
            seeds = [calls.seed(self.sampling.seed, step) for step in new]
            request = Request(messages, self.sampling, seeds, logprobs, model=self.settings.name)
            replies = await self._paid(calls, request)
            calls.keep({self.key(step): one for step, one in zip(new, replies, strict=True)})
        results = [calls.results[self.key(step)] for step in steps]
        if logprobs and any(map(stored_calls.has_reasonings_likelihood, results)):
            raise Unusable(
                "The stored log-probabilities cover the reasoning too, and today's do not. Collect "
                f"into a new store. {WITHOUT_LOGPROBS}"
            )
        return [Reply(**result) for result in results]

    def follow_up(self, least: int = BRIEF, most: int | None = None) -> Sampling:
        """The settings for a question about an answer, where the task gives none for it."""
        sampling = self.sampling.follow_up(least, most)
        if not self.provider.needs_limit:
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
            calls.follow_ups[digest(messages)] = self.cost(old)
            return old
        key = digest(self.settings.identity, messages, sampling.described(), first_tokens)
        request = Request(
            messages,
            sampling,
            [calls.seed(key)],
            bool(first_tokens),
            first_tokens,
            self.settings.name,
        )
        (stored,) = await calls.once(
            f"follow-up {key}", lambda: self._paid(calls, request), paid=False
        )
        calls.follow_ups[key] = self.cost(reply := Reply(**stored))
        return reply

    async def _paid(self, calls: Calls, request: Request) -> Any:
        return await calls.spend(lambda: self._generate(calls, request), self.throttle)

    async def _generate(self, calls: Calls, request: Request) -> list[dict[str, Any]]:
        replies = await self.model.generate(request)
        for reply in replies:
            calls.count(reply, self.cost(reply))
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
