"""Paid calls: each is allowed by the limits, counted, and stored so that it is made only once."""

import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import anyio

from confgen.completions import Reply
from confgen.formats.store_file import Unwritable
from confgen.functions import digest
from confgen.models.breaker import Breaker
from confgen.models.failures import LimitReached, Unusable
from confgen.models.health import Health
from confgen.models.limits import Limits, Meter, Throttle
from confgen.models.model import Request
from confgen.models.served import ServedModels

Results = Mapping[str, Any]
"""What calls returned, by key. The values must be fit for JSON."""


class Relay(Protocol):
    """A gateway's client, through whose own request the stages are called."""

    takes_n: bool
    streams: bool
    caller: str
    """Tells its key from other clients' keys."""
    has_good_key: bool
    """Whether the last stage's provider has lately accepted that key."""
    why_no_student: str | None

    @property
    def has_begun(self) -> bool:
        """Whether its reply has begun to go out."""

    async def generate(self, stage: Any, request: Request, calls: "Calls") -> list[Reply]: ...

    async def guarded(
        self, stage: Any, work: Callable[[], Awaitable[list[Reply]]], calls: "Calls"
    ) -> list[Reply]:
        """Do a stage's work: that of a cheap one within a deadline, and not if it is failing."""

    async def deliver(self, outcome: Any) -> None:
        """Send the client its reply, unless that has begun."""


@dataclass
class Account:
    """What all the calls of one run, or of one server, share."""

    throttle: Throttle = field(default_factory=Throttle)
    """For calls that belong to no stage."""
    models: ServedModels = field(default_factory=ServedModels)
    limits: Limits = field(default_factory=Limits)
    meter: Meter = field(default_factory=Meter)
    resumes: bool = False
    """Whether the run can stop at a fault and go on later, as a file's can and a server's not."""
    breakers: dict[object, Breaker] = field(default_factory=dict)
    health: Health = field(default_factory=Health)
    without_logprobs: set[object] = field(default_factory=set)
    """The kinds of relayed request in which a stage has refused to give them."""


@dataclass
class Calls:
    """The calls for one input."""

    account: Account
    key: str
    """Names the input, and sets its random seeds apart from any other's."""
    results: dict[str, Any] = field(default_factory=dict)
    commit: Callable[[Results], Awaitable[object]] | None = None
    """Stores new results."""
    meter: Meter = field(default_factory=Meter)
    follow_up_costs: dict[str, float] = field(default_factory=dict)
    """Of each question about an answer so far, whether it was stored or has just been paid for."""
    readings: list[tuple[str, bool, Reply]] = field(default_factory=list)
    """For each verdict or score from a model: which it is, whether it was read, and the reply."""
    relay: Relay | None = None
    certain: int | None = None
    """The step that will be the answer if it is reached, and so may stream."""
    needs_scores: bool = True
    abandoned: int = 0
    """Calls that were begun, and so are billed, and gave no whole reply."""
    lost_cache: float = 0
    """What the last stage cost more, since the conversation had been with another model."""
    late: Callable[[float], None] | None = None
    """Is told the cost of a call that ends after its input was accounted for."""

    async def once(self, key: str, work: Callable[[], Awaitable[Any]], *, paid: bool = True) -> Any:
        """Return the result stored under `key`, after making it with `work` if need be."""

        async def make() -> Results:
            return {key: await work()}

        if key not in self.results:
            await (self.pay(make, self.account.throttle) if paid else self._keep(await make()))
        return self.results[key]

    async def pay(self, call: Callable[[], Awaitable[Results]], throttle: Throttle) -> None:
        """Make a call when its turn comes, and store its results. Raises `LimitReached`."""
        account = self.account
        async with throttle.slots:
            start = throttle.book_start()
            while account.limits.allow(account.meter) and (wait := start - time.monotonic()) > 0:
                await anyio.sleep(min(wait, 0.2))
            if not account.limits.allow(account.meter):
                raise LimitReached
            account.meter.started += 1
            try:
                results = await call()
                account.meter.calls += 1
                self.meter.calls += 1
                await self._keep(results)
            except (Unusable, Unwritable):
                # Here, before the slot is free, so that no waiting call starts.
                account.limits.halted |= account.resumes
                raise

    def count(self, reply: Reply, cost: float) -> None:
        self.meter.count(reply, cost)
        self.account.meter.count(reply, cost)
        if self.late:
            self.late(cost)

    def seed(self, *parts: Any) -> int:
        """Derive a seed by hashing: servers give choice i the seed + i, so neighbours repeat."""
        return int(digest(self.key, *parts), 16) % (2**31 - 2**16)

    async def _keep(self, results: Results) -> None:
        if self.commit:
            await self.commit(results)
        self.results.update(results)
