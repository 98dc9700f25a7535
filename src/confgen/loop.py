"""The one event loop that does all live work, and the ways to and from it.

It runs on a thread of its own, so blocking calls also work in a notebook. Connections, limits and
figures belong to this loop alone.
"""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future, wait
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, Generic, ParamSpec, TypeVar

import anyio
import anyio.to_thread

from confgen.errors import Error

T = TypeVar("T")
P = ParamSpec("P")
GRACE = 5.0
"""Seconds for which an interrupted run waits for the calls in flight."""
_THREAD = "confgen"
_LOOPS: dict[int, Future[asyncio.AbstractEventLoop]] = {}
"""By process id, since a forked child has none of its parent's threads."""
_CALLERS_LOOP = ContextVar[asyncio.AbstractEventLoop | None]("caller's loop", default=None)


def _loop() -> asyncio.AbstractEventLoop:
    async def serve() -> None:
        new.set_result(asyncio.get_running_loop())
        await anyio.sleep_forever()

    new: Future[asyncio.AbstractEventLoop] = Future()
    if (started := _LOOPS.setdefault(os.getpid(), new)) is new:
        options = {"backend_options": {"use_uvloop": os.name == "posix"}}
        threading.Thread(None, anyio.run, _THREAD, (serve,), options, daemon=True).start()
    return started.result()


def _is_home() -> bool:
    return threading.current_thread().name == _THREAD


class _Job(Generic[T]):
    """Work that another thread has handed to the loop."""

    def __init__(self, work: Awaitable[T], caller: asyncio.AbstractEventLoop | None = None) -> None:
        self.result: Future[T] = Future()
        self.result.set_running_or_notify_cancel()
        self._task = asyncio.run_coroutine_threadsafe(self._run(work, caller), _loop())

    async def _run(self, work: Awaitable[T], caller: asyncio.AbstractEventLoop | None) -> None:
        _CALLERS_LOOP.set(caller)
        with anyio.CancelScope() as self._scope:
            try:
                self.result.set_result(await work)
            except BaseException as error:
                self.result.set_exception(error)

    def cancel(self) -> None:
        """Cancel the work. What it shields, such as storing the calls in flight, goes on."""

        async def cancel() -> None:
            self._scope.cancel()

        asyncio.run_coroutine_threadsafe(cancel(), _loop())

    def abort(self) -> None:
        """Interrupt even what it shields."""
        self._task.cancel()


def blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on the loop, and return its result.

    Ctrl-C cancels it, and waits while it stores what is in flight. A second one waits no more.
    """
    if _is_home():
        work.close()
        raise Error("An asynchronous function must await confgen's `a…` forms, such as `arun`.")
    job = _Job(work)
    try:
        # Polars has a wait with no time limit resume after Ctrl-C, unseen by Python.
        while not wait([job.result], 0.1).done:
            pass
    except BaseException:
        try:
            job.cancel()
            wait([job.result], 2 * GRACE + 2)
        except BaseException:
            job.abort()
            wait([job.result], 2)
        raise
    return job.result.result()


def at_home(function: Callable[[], T]) -> T:
    """Call a quick function on the loop, from any thread."""

    async def work() -> T:
        return function()

    return function() if _is_home() else blocking(work())


def on_loop(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Make an asynchronous function run on the loop, from whichever loop it is awaited."""

    @wraps(function)
    async def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        if _is_home():
            return await function(*arguments, **keywords)
        job = _Job(function(*arguments, **keywords), asyncio.get_running_loop())
        try:
            return await asyncio.wrap_future(job.result)
        except asyncio.CancelledError:
            job.cancel()
            await asyncio.wrap_future(job.result)
            raise

    return run


def blocking_form(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """Make the blocking form of an asynchronous function, whose name lacks the leading "a"."""

    @wraps(function)
    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        return blocking(function(*arguments, **keywords))

    run.__name__ = function.__name__[1:]
    run.__qualname__ = function.__qualname__.replace(function.__name__, run.__name__)
    return run


def finalize(close: Callable[[], Awaitable[None]]) -> None:
    """Run `close` for a finalizer, which may be on any thread, or at the program's end."""
    if os.getpid() in _LOOPS:
        wait([_Job(close()).result], 0 if _is_home() else 2)


async def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's function: a blocking one in a thread, an asynchronous one on their loop."""
    if inspect.iscoroutinefunction(function):
        result = function(*arguments)
    else:
        unlimited = anyio.CapacityLimiter(1)
        work = partial(anyio.to_thread.run_sync, abandon_on_cancel=True, limiter=unlimited)
        result = await _without_exit(work(function, *arguments))
    if not inspect.isawaitable(result):
        return result
    if (caller := _CALLERS_LOOP.get()) is None or caller.is_closed():
        return await _without_exit(result)
    return await asyncio.wrap_future(
        asyncio.run_coroutine_threadsafe(_without_exit(result), caller)
    )


async def _without_exit(work: Awaitable[T]) -> T:
    """Turn a user's `sys.exit` into a failure, since it would end the loop for everyone."""
    try:
        return await work
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(f"The function raised {error!r}.") from None


async def side_by_side(jobs: Sequence[Callable[[], Awaitable[object]]]) -> list[Exception]:
    """Run every job to its end, even if others fail, and return the errors."""
    errors: list[Exception] = []

    async def run(job: Callable[[], Awaitable[object]]) -> None:
        try:
            await job()
        except Exception as error:
            errors.append(error)

    async with anyio.create_task_group() as group:
        for job in jobs:
            group.start_soon(run, job)
    return errors


class Background:
    """Work on the loop that goes on whether or not anyone waits for it."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def wind_up(self, seconds: float | None = None) -> None:
        """Wait a few seconds for the work to end, and cancel the rest."""
        with anyio.move_on_after(GRACE if seconds is None else seconds):
            while self._tasks:
                await asyncio.wait(self._tasks)
        while self._tasks:
            for late in self._tasks:
                late.cancel()
            await asyncio.wait(self._tasks)
