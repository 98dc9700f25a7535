"""A cheap stage's deadline and circuit breaker, so that its failures cost a client no time."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from confgen import loop
from confgen.models.failures import Down, MaybeTooMany, Skipped, without_text

T = TypeVar("T")
FAILURES = 3
"""After so many in a row, no request waits for the stage."""
_FIRST_DEADLINE, _SHORTEST, _LONGEST, _PATIENCE = 10, 5, 60, 3
_LONGEST_PAUSE, _MOST_SKIPPED = 30, 50
"""Between two trials of a failing stage: seconds if it hangs, and requests."""


class Breaker:
    def __init__(self, name: str, timeout: float | None, running: loop.Background) -> None:
        self.name, self._timeout, self._running = name, timeout, running
        self._seconds = deque[float](maxlen=100)
        self._failures, self._why = 0, ""
        self._trials, self._skipped, self._tried_at = 0, 0, 0.0
        self._in_flight = set[object]()

    @property
    def deadline(self) -> float:
        """The stage's own timeout, or a multiple of its slowest call of late."""
        if self._timeout or not self._seconds:
            return self._timeout or _FIRST_DEADLINE
        return min(max(_PATIENCE * max(self._seconds), _SHORTEST), _LONGEST)

    async def call(self, work: Callable[[], Awaitable[T]], is_streaming: Callable[[], bool]) -> T:
        """Do the work, or raise `Down`. An overdue call goes on, to show how slow the stage is."""
        if self._failures >= FAILURES:
            self._skipped += 1
            waited, pause = time.monotonic() - self._tried_at, 2 ** min(self._trials, 10)
            is_due = not self._in_flight or waited >= min(pause, _LONGEST_PAUSE)
            if is_due and self._skipped >= min(pause, _MOST_SKIPPED):
                self._trials, self._skipped = self._trials + 1, 0
                self._start(work)
            raise Skipped(self._why)
        task, deadline = self._start(work), self.deadline
        try:
            await asyncio.wait([task], timeout=deadline)
            if not task.done():
                self._failures += 1
                self._why = f"{self.name} took longer than {deadline:.3g} seconds."
            if task.done() or is_streaming():
                return await task
        except asyncio.CancelledError:
            task.cancel()
            raise
        raise Down(self._why)

    def _start(self, work: Callable[[], Awaitable[T]]) -> asyncio.Task[T]:
        async def timed() -> T:
            try:
                result = await work()
            except Exception as error:
                is_counted = time.monotonic() - began >= deadline  # When it became overdue.
                self._failures += not (is_counted or isinstance(error, MaybeTooMany))
                self._why = without_text(error)
                raise
            self._seconds.append(time.monotonic() - began)
            self._failures = self._trials = 0
            return result

        began = self._tried_at = time.monotonic()
        deadline = self.deadline
        task = self._running.start(timed())
        self._in_flight.add(task)
        task.add_done_callback(self._in_flight.discard)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return task
