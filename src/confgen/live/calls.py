"""Paid calls: bounded, counted, and each made once."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from confgen.completions import Reply
from confgen.errors import CallFailed
from confgen.formats.store_file import Unwritable
from confgen.functions import digest

Work = Callable[[], Awaitable[Any]]


class Halted(Exception):
    """No further call may start."""


class Unusable(CallFailed):
    """The task cannot go on as it is, so trying other examples is of no use."""


class Replaced(Unusable):
    """Another model answers under the same name."""


class Suspect(CallFailed):
    """A lasting fault, unless the same task has worked before."""


class TooLong(CallFailed):
    """This one input does not fit the model."""


@dataclass
class Throttle:
    """Bounds one model's calls in flight, and how many start in a minute."""

    concurrency: int = 1
    per_minute: float | None = None
    _next_start: float = 0.0
    _slots: dict[asyncio.AbstractEventLoop, asyncio.Semaphore] = field(default_factory=dict)

    @property
    def slots(self) -> asyncio.Semaphore:
        """A semaphore belongs to one event loop."""
        if (loop := asyncio.get_running_loop()) not in self._slots:
            live = {one: slots for one, slots in self._slots.items() if not one.is_closed()}
            self._slots = live | {loop: asyncio.Semaphore(self.concurrency)}
        return self._slots[loop]

    def turn(self) -> float:
        """Book the time at which the next call may start."""
        start = max(time.monotonic(), self._next_start)
        self._next_start = start + (60 / self.per_minute if self.per_minute else 0)
        return start


@dataclass
class Meter:
    """Bounds the calls of a run, counts what they used, and holds each model to one identity."""

    throttle: Throttle = field(default_factory=Throttle)
    """For calls that name no other. So many examples are worked on at once."""
    max_calls: float = math.inf
    max_cost: float = math.inf
    """No call starts once this much is spent."""
    gives_up: bool = False
    """Whether it halts once going on is useless. A server's does not: a quota may come back."""
    served_by: dict[str, str] = field(default_factory=dict)
    """By role, the model that has answered so far."""
    remember: Callable[[dict[str, str]], None] | None = None
    """Stores `served_by`. Without it, nothing is added to that."""
    replaced: Callable[[str], None] | None = None
    """Is told when another model answers. Without it, that is an error."""
    started: int = 0
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float = 0

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def halt(self) -> None:
        """Let the calls in flight finish, and start no more."""
        self.max_calls = 0

    @contextmanager
    def halting(self) -> Iterator[None]:
        """Halt at the fault itself, before any waiting call can start."""
        try:
            yield
        except (Unusable, Unwritable):
            if self.gives_up:
                self.halt()
            raise

    async def spend(self, work: Work, throttle: Throttle) -> Any:
        async with throttle.slots:
            start = throttle.turn()
            while (left := start - time.monotonic()) > 0 and self.started < self.max_calls:
                await asyncio.sleep(min(left, 0.2))
            if self.started >= self.max_calls or self.cost >= self.max_cost:
                raise Halted
            self.started += 1
            with self.halting():
                result = await work()
            self.calls += 1
            return result

    def check_model(self, role: str, name: str, served_by: str) -> None:
        if role not in self.served_by and self.remember:
            self.served_by[role] = served_by
            self.remember(self.served_by)
        if (before := self.served_by.get(role, served_by)) == served_by:
            return
        change = f"The model behind {name!r} was {before!r}, and is now {served_by!r}."
        if self.replaced:
            self.served_by[role] = served_by
            self.replaced(change)
        else:
            raise Replaced(
                f"{change} What was "
                "calibrated on one does not hold for the other. Name the earlier one in the task, "
                "or collect into a new store and calibrate again. If the name stands for a router, "
                "and its mix of models is meant, set routed = true beside it."
            )


@dataclass
class Calls:
    """The calls of one example. `results` are those made already, and `commit` stores new ones."""

    meter: Meter
    salt: str
    """Sets this example's random seeds apart from any other's."""
    results: dict[str, Any] = field(default_factory=dict)
    commit: Callable[[Mapping[str, Any]], None] | None = None
    made: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float = 0
    follow_ups: dict[str, float] = field(default_factory=dict)
    """The cost of each question about an answer so far, whether it was stored or paid for."""
    readings: list[tuple[str, bool, Reply]] = field(default_factory=list)
    """For each verdict or score from a model: which it is, whether it was read, and the reply."""

    async def once(self, key: str, work: Work, *, paid: bool = True) -> Any:
        """The result stored under `key`, which must be fit for JSON; `work` makes it if need be."""
        if key not in self.results:
            self.keep({key: await (self.spend(work) if paid else work())})
        return self.results[key]

    async def spend(self, work: Work, throttle: Throttle | None = None) -> Any:
        result = await self.meter.spend(work, throttle or self.meter.throttle)
        self.made += 1
        return result

    def keep(self, results: Mapping[str, Any]) -> None:
        if self.commit:
            with self.meter.halting():
                self.commit(results)
        self.results.update(results)

    def count(self, reply: Reply, cost: float) -> None:
        for counter in (self, self.meter):
            counter.prompt_tokens += reply.prompt_tokens
            counter.completion_tokens += reply.tokens
            counter.cost += cost

    def seed(self, *parts: Any) -> int:
        """Hashed, since servers give choice i the seed + i, and neighbours would repeat samples."""
        return int(digest(self.salt, *parts), 16) % (2**31 - 2**16)
