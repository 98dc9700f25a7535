"""The one thread that owns an open store, so that the event loop never waits for a disk."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from contextvars import copy_context
from typing import Any, Generic, TypeVar

import anyio

from confgen.formats.live_store import LiveTables
from confgen.formats.store_file import StoreFile

S = TypeVar("S", bound=StoreFile | LiveTables)
T = TypeVar("T")


class StoreThread(Generic[S]):
    """Opens a store, and does jobs on it in order. Those that wait together commit together."""

    def __init__(self, opening: AbstractContextManager[S]) -> None:
        self._thread, self._stack = ThreadPoolExecutor(1, "confgen store"), ExitStack()
        self._waiting = deque[tuple[Callable[[S], Any], Future[Any]]]()
        self._logged: BaseException | None = None
        self.opened = self._thread.submit(copy_context().run, self._stack.enter_context, opening)

    def submit(self, job: Callable[[S], T]) -> Future[T]:
        """Queue a job, which cannot be cancelled. Its result comes once it is committed."""
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()
        self._waiting.append((job, result))
        self._thread.submit(self._do_waiting)
        return result

    def write(self, job: Callable[[S], object]) -> None:
        """Queue a change that nobody waits for. If it fails, that is only logged."""
        self.submit(job).add_done_callback(self._log_failure)

    async def do(self, job: Callable[[S], T]) -> T:
        return await asyncio.wrap_future(self.submit(job))

    async def close(self) -> None:
        """Finish the queued jobs and close the store, even in a cancelled task."""
        closed = self._thread.submit(self._stack.close)
        self._thread.shutdown(wait=False)
        with anyio.CancelScope(shield=True):
            await asyncio.shield(asyncio.wrap_future(closed))

    def _log_failure(self, result: Future[Any]) -> None:
        if (error := result.exception()) and error is not self._logged:
            logging.getLogger("confgen").warning("%s", error)
        self._logged = error

    def _do_waiting(self) -> None:
        if not (jobs := [self._waiting.popleft() for _ in range(len(self._waiting))]):
            return
        try:
            with (store := self.opened.result()).together():
                values = [job(store) for job, _ in jobs]
        except Exception as error:
            for _, result in jobs:
                result.set_exception(error)
        else:
            for (_, result), value in zip(jobs, values, strict=True):
                result.set_result(value)
