"""Working through examples side by side, and stopping once going on is useless."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from confgen.errors import CallFailed, Error
from confgen.formats.store_file import Unwritable
from confgen.live.calls import Halted, Meter, Suspect, TooLong, Unusable
from confgen.live.threads import GRACE

T = TypeVar("T")
FAILURES_AT_FIRST = 3
FAILURES_IN_A_ROW = 10


@dataclass
class Progress:
    """How far a run has come. A pending example is finished by running the same thing again."""

    meter: Meter
    examples: int = 0
    pending: int = 0
    failed: int = 0
    """The pending examples whose calls failed; any others were not reached."""
    error: str | None = None
    currency: str | None = None
    """None unless every stage has a price."""
    unjudged: bool = False
    """Whether a judge that labels only what is needed was stopped before it was done."""
    unreadable: int = 0
    """The verdicts of this run that could not be read, and so are missing labels."""
    figures: dict[str, Any] | None = None
    """Of a batch that calibrated itself, once it is finished: the promise and the savings."""
    _has_worked: bool = False
    _in_a_row: int = 0
    _stopping: bool = False

    def __post_init__(self) -> None:
        self.meter.gives_up = True

    @property
    def calls(self) -> int:
        return self.meter.calls

    @property
    def tokens(self) -> int:
        return self.meter.tokens

    @property
    def cost(self) -> float | None:
        return self.meter.cost if self.currency else None

    def __repr__(self) -> str:
        done = self.examples - self.pending
        return f"<{done:,} of {self.examples:,} examples done, {self.calls:,} calls made>"

    async def each(self, jobs: Iterable[T], work: Callable[[T], Awaitable[None]]) -> None:
        """Work through the jobs. One that fails is noted, and the others go on while that helps.

        However it ends, no further call starts, and those in flight are stored first.
        """
        rest, fatal = iter(jobs), list[Exception]()

        async def worker(alone: bool) -> None:
            for job in rest:
                try:
                    await work(job)
                    self._has_worked, self._in_a_row = True, 0
                except Halted:
                    return
                except Exception as error:
                    if self._is_fatal(error):
                        self.meter.halt()
                        fatal.append(error)
                if self._stopping or (alone and self._has_worked):
                    return
                await asyncio.sleep(0)  # Stored examples await nothing, and would hold the loop.

        async def everyone() -> None:
            # Until one has worked they go alone, so that a task that cannot costs next to nothing.
            await worker(alone=True)
            if self._has_worked and not self._stopping:
                await asyncio.gather(
                    *(worker(False) for _ in range(self.meter.throttle.concurrency))
                )

        working = asyncio.ensure_future(everyone())
        try:
            await asyncio.shield(working)
        except asyncio.CancelledError:
            self._stopping = True
            self.meter.halt()
            with suppress(TimeoutError):
                await asyncio.wait_for(working, GRACE)
            raise
        if fatal:
            raise self._failure(str(self.error)) from (
                None if isinstance(fatal[0], Error) else fatal[0]
            )

    def check(self, complaint: str | None = None) -> None:
        """Raise if failures have left the run unfinished, or if its replies are of no use."""
        if complaint:
            raise self._failure(complaint)
        if self.failed and (self.pending or self.unjudged):
            raise self._failure(
                f"{self.failed:,} of {self.examples:,} examples failed, and stay pending until the "
                f"same is run again. The last fault: {self.error}"
            )

    def _failure(self, message: str) -> CallFailed:
        failure = CallFailed(message)
        failure.progress = self
        return failure

    def _is_fatal(self, error: Exception) -> bool:
        self.failed += 1
        if not self._stopping:
            self.error = (
                str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            )
        proven = self._has_worked or self.pending < self.examples
        self._in_a_row += not (proven and isinstance(error, TooLong))
        self._stopping |= (
            isinstance(error, Unusable | Unwritable)
            or (isinstance(error, Suspect) and not proven)
            or self._in_a_row >= (FAILURES_IN_A_ROW if proven else FAILURES_AT_FIRST)
        )
        return self._stopping
