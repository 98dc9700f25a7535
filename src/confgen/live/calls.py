"""Paid calls: bounded, counted, and each made once."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from confgen.functions import digest


class Halted(Exception):
    """No further call may start."""


@dataclass
class Meter:
    """Bounds the calls of a run, and counts what they used."""

    concurrency: int = 1
    per_minute: float | None = None
    max_calls: float = math.inf
    started: int = 0
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    _next_start: float = 0.0
    _slots: asyncio.Semaphore = field(init=False)

    def __post_init__(self) -> None:
        self._slots = asyncio.Semaphore(self.concurrency)

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens

    def halt(self) -> None:
        """Let the calls in flight finish, and start no more."""
        self.max_calls = 0

    async def spend(self, work: Callable[[], Awaitable[Any]]) -> Any:
        async with self._slots:
            if self.started >= self.max_calls:
                raise Halted
            self.started += 1
            if self.per_minute:
                start = max(time.monotonic(), self._next_start)
                self._next_start = start + 60 / self.per_minute
                await asyncio.sleep(start - time.monotonic())
            result = await work()
            self.calls += 1
            return result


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

    async def once(self, key: str, work: Callable[[], Awaitable[Any]], *, paid: bool = True) -> Any:
        """The result stored under `key`, which must be fit for JSON; `work` makes it if need be."""
        if key not in self.results:
            self.keep({key: await (self.spend(work) if paid else work())})
        return self.results[key]

    async def spend(self, work: Callable[[], Awaitable[Any]]) -> Any:
        result = await self.meter.spend(work)
        self.made += 1
        return result

    def keep(self, results: Mapping[str, Any]) -> None:
        if self.commit:
            self.commit(results)
        self.results.update(results)

    def count_tokens(self, prompt: int, completion: int) -> None:
        for counter in (self, self.meter):
            counter.prompt_tokens += prompt
            counter.completion_tokens += completion

    def seed(self, *parts: Any) -> int:
        """Hashed, since servers give choice i the seed + i, and neighbours would repeat samples."""
        return int(digest(self.salt, *parts), 16) % (2**31 - 2**16)
