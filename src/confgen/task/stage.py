"""A stage: one model, with its sampling settings, its price and its limits."""

import asyncio
import copy
import logging
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from confgen import loop
from confgen.completions import Reply
from confgen.core.data.record import ANY_DIGEST
from confgen.credentials import shown_address, shown_name
from confgen.errors import Error, check_choice
from confgen.functions import digest
from confgen.models.calls import Calls, Results
from confgen.models.failures import BrokenReply, LimitReached, MaybeTooMany, NoLogprobs, Unusable
from confgen.models.health import JUDGE
from confgen.models.limits import Throttle
from confgen.models.model import BRIEF, LOCAL_LIMIT, WITHOUT_LOGPROBS, Model, Request
from confgen.models.prices import Cost, cost_of, price_of, prompt_length, with_usage
from confgen.models.providers import PROVIDERS
from confgen.models.settings import Messages, ModelSettings, Price, Sampling
from confgen.task.settings import ScorerSettings

FREE_SCORER = ScorerSettings(name="agreement")
COLD = 0.5
_SERVING_CONCURRENCY, _MEMORY, _FIRST_STREAMS = 10_000, 0.95, 100


@dataclass
class _Learnt:
    """What calls have shown of one model. A stage's copies share it."""

    taken_n: int = 1
    """The largest `n` that its server has taken."""
    refused_n: float = math.inf
    """The smallest that it has not."""
    tokens: float | None = None
    """Of recent replies."""
    length: float = 0
    prompt_tokens: float = 0
    """What recent prompts of that estimated length were billed as."""
    unmetered: int = 0
    """The streams that came with no token counts."""
    has_warned: bool = False

    def note(self, messages: Messages, replies: Sequence[Reply]) -> None:
        tokens = sum(reply.tokens for reply in replies) / len(replies)
        self.tokens = tokens if self.tokens is None else tokens + _MEMORY * (self.tokens - tokens)
        if billed := sum(reply.prompt_tokens for reply in replies):
            self.length = _MEMORY * self.length + prompt_length(messages)
            self.prompt_tokens = _MEMORY * self.prompt_tokens + billed


@dataclass
class Stage:
    """Calls one model. Every reply is checked, counted and stored."""

    settings: ModelSettings
    sampling: Sampling = field(default_factory=Sampling)
    role: str = "model"
    currency: str = "USD"
    steps: range = range(0)
    """The places, among an example's items, of those that it makes."""
    scoring: ScorerSettings = FREE_SCORER
    name: str | None = None
    """What a cascade calls it."""
    has_own_sampling: bool = False
    """Whether its sampling settings go before those of a request that is passed through."""
    samples_again: bool = False
    """Whether a reply with no log-probabilities is scored by a second sample."""
    may_lack_score: bool = False
    """Whether a reply with no log-probabilities just gets the lowest score."""
    assumed_price: Price | None = None
    """What a live plan goes by, in a task that lacks a price."""

    def __post_init__(self) -> None:
        settings = self.settings
        check_choice("provider", settings.provider, PROVIDERS)
        self.provider = PROVIDERS[settings.provider]
        concurrency = settings.concurrency or self.provider.concurrency
        self.throttle = Throttle(concurrency, settings.per_minute)
        self._learnt, self._made = _Learnt(), list[Model]()

    @cached_property
    def model(self) -> Model:
        """The back end. A stage's copies share its connections."""
        self._made += [] if self._made else [self.provider.make(self.settings)]
        return self._made[0]

    @cached_property
    def price(self) -> Price | None:
        return price_of(self.settings, self.address, self.provider.served, self.currency)

    @property
    def rates(self) -> Price | None:
        return self.assumed_price or self.price

    @property
    def address(self) -> str | None:
        """The server that the calls go to; None for OpenAI's own, or for no server."""
        url = self.settings.base_url or os.environ.get("OPENAI_BASE_URL")
        return shown_address(url) if url and self.provider.served else None

    def prepare_to_serve(self) -> None:
        """Allow a server's many calls at once, and load a local model before any request."""
        _ = self.price, self.provider.served or self.model
        if self.provider.served and not self.settings.concurrency:
            self.throttle = Throttle(_SERVING_CONCURRENCY, self.settings.per_minute)

    async def close(self) -> None:
        for model in self._made:
            if close := getattr(model, "close", None):
                await close()

    def but(self, **changes: Any) -> "Stage":
        """Copy it with other fields, on the same connections and limits."""
        vars(other := copy.copy(self)).update(changes)
        return other

    def as_judge(self) -> "Stage":
        """Copy it as a judge, whose failures and whose replies' lengths are not the stage's."""
        return self.but(role=f"{JUDGE}{self.settings.name}", steps=range(0), _learnt=_Learnt())

    def for_model(self, model: str | None) -> "Stage":
        """Copy it for the model that a client names."""
        if not model or model == self.settings.name or not self.provider.served:
            return self
        listed = self.price and self.price.provider
        settings = self.settings.model_copy(update={"name": model, "price": listed})
        try:
            price = price_of(settings, self.address, True, self.currency)
        except Error:
            price = None
        name = self.name and f"{shown_name(model)}, as asked"
        return self.but(settings=settings, name=name, price=price, _learnt=_Learnt())

    def cost(self, reply: Reply) -> Cost:
        is_guess = (reply.bill or {}).get("estimated") and not self.assumed_price
        if is_guess and not self._learnt.has_warned:
            self._learnt.has_warned = True
            logging.getLogger("confgen").warning(
                "%s reports no token counts, so its costs are estimated from the text. The real "
                "ones may be higher, above all if it reasons unseen.",
                shown_name(self.settings.name),
            )
        return cost_of(reply, self.rates, self.settings.name) if self.rates else Cost(0)

    def paid(self, reply: Reply) -> float:
        """Price a reply as it was drawn: of several in one request, the first pays the prompt."""
        cost = self.cost(reply)
        return cost.alone - cost.prompt * ("follows" in (reply.bill or ()))

    def estimate(self, messages: Messages, samples: int = 1, unknown: int = 0) -> float:
        """Price a call by the recent ones. With none, a reply has `unknown` tokens."""
        learnt = self._learnt
        prompt = prompt_length(messages) * (
            learnt.prompt_tokens / learnt.length if learnt.length else 1
        )
        return self.rates.of(prompt, self.usual_tokens(unknown) * samples) if self.rates else 0

    def usual_tokens(self, unknown: int) -> float:
        """Return the length of its recent replies, or `unknown` if there has been none."""
        return unknown if self._learnt.tokens is None else self._learnt.tokens

    def key(self, step: int) -> str:
        """Name the sample at this step, as it is stored."""
        return f"{self.settings.name}: sample {step}"

    @property
    def batch(self) -> int:
        """How many samples one call draws, unless the server is found to take more."""
        usual = self.provider.batch
        return min(self.settings.batch or usual, len(self.steps)) if usual else 1

    def batches(self, stored: Results, wanted: range, size: int = 0) -> list[list[int]]:
        """Split the missing steps at fixed places, so that a resumed run keeps its seeds."""
        own = range(max(wanted.start, self.steps.start), min(wanted.stop, self.steps.stop))
        size = size or self.batch
        spans = (own[at : at + size] for at in range(0, len(own), size))
        missing = ([step for step in span if self.key(step) not in stored] for span in spans)
        return [steps for steps in missing if steps]

    async def draw(
        self, calls: Calls, messages: Messages, wanted: range, logprobs: bool, tries_n: bool
    ) -> None:
        """Draw those of the wanted samples that are its own and are not stored, side by side.

        With `tries_n`, one request asks for as many as the server takes, which is found by halving.
        A refusal is believed only once a smaller request has worked.
        """
        one_each = calls.relay is not None and not calls.relay.takes_n
        tries_n &= self.provider.served and self.settings.batch is None and not one_each
        refused, is_safe = self._learnt.refused_n if tries_n else None, False
        while True:
            size = int(one_each)
            if refused is not None:
                size = int(min((self._learnt.taken_n + refused) / 2, len(self.steps)))
                size = self._learnt.taken_n if is_safe else size
            batches = sorted(self.batches(calls.results, wanted, size), key=len, reverse=True)
            if not batches:
                return
            jobs = [
                partial(self._sample, calls, messages, steps, logprobs, refused)
                for steps in batches
            ]
            is_trial = tries_n and len(batches[0]) > self._learnt.taken_n
            try:
                # The first call goes alone, so that a server that cannot do the job costs one.
                is_doubtful = calls.relay and calls.account.health.has_just_failed(self.role)
                if is_trial or is_doubtful or len(jobs) == 1 or not calls.account.meter.calls:
                    await jobs[0]()
                elif errors := await loop.side_by_side(jobs):
                    raise max(errors, key=_gravity)
                refused = self._learnt.refused_n if tries_n else None
            except MaybeTooMany:
                if not is_trial:
                    raise
                # A client should not wait for the search, whose error may well be its own.
                refused, is_safe = len(batches[0]), calls.relay is not None
                calls.account.meter.trials += 1

    async def sample(
        self, calls: Calls, messages: Messages, step: int, logprobs: bool = False
    ) -> Reply:
        """Return the sample at this step, after drawing it if need be."""
        if self.key(step) not in calls.results:
            await self._sample(calls, messages, [step], logprobs, None)
        return Reply(**calls.results[self.key(step)])

    def follow_up(self, least: int = BRIEF, most: int | None = None) -> Sampling:
        """Choose the settings for a question about an answer, where the task gives none."""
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
        """Ask a question of ours, such as a judge's. One input asks each question only once."""
        sampling = sampling or self.follow_up()
        model = {part: name for part, name in self.settings.identity.items() if name != ANY_DIGEST}
        asked = digest(model, messages, sampling.described(), first_tokens)
        seeds, name = [calls.seed(asked)], self.settings.name
        request = Request(messages, sampling, seeds, bool(first_tokens), first_tokens, name)
        if (key := f"follow-up {asked}") not in calls.results:
            await self._ask(calls, request, key)
        reply = Reply(**calls.results[key][0])
        calls.follow_up_costs[key] = self.paid(reply)
        return reply

    async def second_sample(self, calls: Calls, messages: Messages) -> Reply:
        """Draw a sample that is no item, for a scorer to compare with."""
        key, name = f"{self.key(self.steps.start)} again", self.settings.name
        # At a low temperature it would only repeat the first.
        is_cold = (temperature := self.sampling.temperature) is not None and temperature < COLD
        sampling = self.sampling.model_copy(update={"temperature": 1} if is_cold else {})
        if key not in calls.results:
            request = Request(messages, sampling, [calls.seed(key)], model=name, steps=())
            await self._ask(calls, request, key)
        reply = Reply(**calls.results[key][0])
        calls.follow_up_costs[key] = self.paid(reply)
        return reply

    async def _ask(self, calls: Calls, request: Request, key: str) -> None:
        async def call() -> Results:
            return {key: [*map(_stored, await self._generate(calls, request))]}

        await calls.pay(call, self.throttle)

    async def _sample(
        self,
        calls: Calls,
        messages: Messages,
        steps: Sequence[int],
        logprobs: bool,
        refused_n: float | None,
    ) -> None:
        """Draw these steps in one call. `refused_n` is None unless `n` is being tried."""
        seeds, name = [calls.seed(self.sampling.seed, step) for step in steps], self.settings.name
        request = Request(messages, self.sampling, seeds, logprobs, model=name, steps=steps)

        async def call() -> Results:
            replies, most = await self._generate(calls, request), self.batch
            if refused_n is not None and replies:
                short = len(replies) + 1 if len(replies) < len(steps) else math.inf
                self._learnt.refused_n = min(self._learnt.refused_n, refused_n, short)
                most = int(min(self._learnt.refused_n - 1, len(self.steps)))
                # A filter may refuse the prompt before the server has looked at `n`.
                taken = len(replies) * any(reply.ended != "refusal" for reply in replies)
                self._learnt.taken_n = min(max(self._learnt.taken_n, taken), most)
            elif len(replies) != len(steps):
                raise Unusable(
                    f"{name} was asked for {len(steps)} samples in one call and gave "
                    f"{len(replies)}, so it ignores `n`. Set batch = 1 under [model]."
                )
            billed = (_with_terms(reply, n=most) if most > 1 else reply for reply in replies)
            return {
                self.key(step): _stored(reply) for step, reply in zip(steps, billed, strict=False)
            }

        await calls.pay(call, self.throttle)

    async def _generate(self, calls: Calls, request: Request) -> list[Reply]:
        work = partial(self._call, calls, request)
        with calls.account.health.watching(self.role, self.settings.name):
            return await (calls.relay.guarded(self, work, calls) if calls.relay else work())

    async def _call(self, calls: Calls, request: Request) -> list[Reply]:
        relay, rates = calls.relay, self.rates
        name = shown_name(self.settings.name) if relay else self.settings.name
        work = relay.generate(self, request, calls) if relay else self.model.generate(request)
        try:
            replies = await work
        except (asyncio.CancelledError, BrokenReply):
            if relay:  # The provider bills what it has begun.
                calls.abandoned += len(request.seeds)
                calls.count(Reply(""), self.estimate(request.messages, len(request.seeds)))
            raise
        replies = with_usage(replies, request.messages, rates) if rates else replies
        if relay and relay.streams and replies and "estimated" in (replies[0].bill or ()):
            # The first streams have no counts only because nobody has asked for them.
            self._learnt.unmetered += 1
            is_lasting = self._learnt.unmetered > _FIRST_STREAMS
            replies = [_with_terms(reply, estimated=is_lasting) for reply in replies]
        replies = [*replies[:1], *(_with_terms(reply, follows=True) for reply in replies[1:])]
        for reply in replies:
            calls.count(reply, self.paid(reply))
        if replies:
            self._learnt.note(request.messages, replies)
        for reply in replies:
            given = reply.first_tokens if request.first_tokens else reply.logprob
            is_needed = request.first_tokens or (request.logprobs and not self.samples_again)
            if is_needed and given is None and reply.said and not self.may_lack_score:
                of = " for its tool calls" if reply.tool_calls else ""
                raise NoLogprobs(f"{name} returned no log-probabilities{of}. {WITHOUT_LOGPROBS}")
            if reply.model and not self.settings.routed:
                calls.account.models.check(self.role, name, reply.model)
        return replies


def _stored(reply: Reply) -> dict[str, Any]:
    return dict(vars(reply))


def _with_terms(reply: Reply, **terms: Any) -> Reply:
    return reply if reply.bill is None else replace(reply, bill={**reply.bill, **terms})


def _gravity(error: Exception) -> tuple[bool, bool]:
    """Rank errors: one that ends the run comes first, and the limit that it set off last."""
    return isinstance(error, Unusable), not isinstance(error, LimitReached)
