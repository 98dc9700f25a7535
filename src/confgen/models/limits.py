"""What a run has used, what it may use, and how fast it may call a model."""

import time
from dataclasses import dataclass

import anyio

from confgen.completions import Reply


@dataclass
class Meter:
    """Counts calls, tokens and money."""

    started: int = 0
    calls: int = 0
    """Those that have returned."""
    trials: int = 0
    """Those that only showed that a server takes fewer samples at once."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float = 0

    def count(self, reply: Reply, cost: float) -> None:
        self.prompt_tokens += reply.prompt_tokens
        self.completion_tokens += reply.tokens
        self.cost += cost


@dataclass
class Limits:
    """Says when no further call may start. Those in flight always finish."""

    max_calls: int | None = None
    max_cost: float | None = None
    halted: bool = False

    def allow(self, meter: Meter) -> bool:
        used = (meter.started, self.max_calls), (meter.cost, self.max_cost)
        return not self.halted and all(most is None or so_far < most for so_far, most in used)


class Throttle:
    """Bounds one model's calls in flight, and how many start in a minute."""

    def __init__(self, concurrency: int = 1, per_minute: float | None = None) -> None:
        self.concurrency, self.slots = concurrency, anyio.Semaphore(concurrency, fast_acquire=True)
        self._interval, self._next_start = 60 / per_minute if per_minute else 0, 0.0

    def book_start(self) -> float:
        """Reserve the earliest time at which a call may start, on the monotonic clock."""
        start = max(time.monotonic(), self._next_start)
        self._next_start = start + self._interval
        return start
