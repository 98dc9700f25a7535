"""Between blocking and asynchronous code. All live work is asynchronous underneath."""

import asyncio
import inspect
import os
import re
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar
from weakref import WeakSet

from confgen.functions import function_name
from confgen.live.calls import Unusable

T = TypeVar("T")
P = ParamSpec("P")
GRACE = 5.0
"""Seconds for which an interrupted run waits for the calls in flight."""
_STALE_CONNECTIONS = 32
_LASTING: WeakSet[asyncio.AbstractEventLoop] = WeakSet()
_ANOTHER_LOOP = re.compile("Event loop is closed|different (?:event )?loop")


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="confgen", daemon=True).start()
    return loop


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_loop.cache_clear)


def blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` to its end. It runs on a loop of its own, so this also works in a notebook.

    An interruption cancels it and waits while it stores what is in flight; a second waits no more.
    """
    ended, tasks = threading.Event(), []

    def start() -> None:
        tasks.append(asyncio.ensure_future(work))
        tasks[0].add_done_callback(lambda _: ended.set())

    def cancel(seconds: float) -> None:
        _loop().call_soon_threadsafe(lambda: tasks[0].cancel())
        ended.wait(seconds)

    _loop().call_soon_threadsafe(start)
    try:
        # Polars has a wait with no time limit resume after Ctrl-C, unseen by Python.
        while not ended.wait(0.1):
            pass
    except BaseException:
        try:
            cancel(GRACE + 2)
        except BaseException:
            cancel(2)
        raise
    return tasks[0].result()


def tidy(close: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Run `close` from a finalizer, which may be on any thread, or at the program's end."""
    if _loop.cache_info().currsize:
        ended = asyncio.run_coroutine_threadsafe(close(), _loop())
        wait([ended], 0 if threading.current_thread().name == "confgen" else 2)


def waiting(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """The blocking form of an asynchronous function, whose name lacks the leading "a"."""

    @wraps(function)
    def run(*arguments: P.args, **keywords: P.kwargs) -> T:
        return blocking(function(*arguments, **keywords))

    run.__name__ = function.__name__[1:]
    run.__qualname__ = function.__qualname__.replace(function.__name__, run.__name__)
    return run


class Background:
    """Work that goes on whether or not anyone waits for it."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._ended)
        return task

    async def wind_up(self) -> None:
        """Wait a few seconds for what runs on this loop, and cancel the rest."""
        here = asyncio.get_running_loop()
        if tasks := {one for one in [*self._tasks] if one.get_loop() is here}:
            for late in (await asyncio.wait(tasks, timeout=GRACE))[1]:
                late.cancel()
            await asyncio.wait(tasks)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Whoever would have seen it may have left.


def lasts() -> None:
    """Say that the running loop, such as a server's, outlives the connections that it uses."""
    _LASTING.add(asyncio.get_running_loop())


async def at_home(work: Coroutine[Any, Any, T]) -> T:
    """Await `work` on a loop that lasts, and so can own connections."""
    if (here := asyncio.get_running_loop()) in _LASTING or here is _loop():
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _loop()))


async def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Await a function of either kind. A blocking one gets a thread that cannot hold up an exit."""
    for _ in range(_STALE_CONNECTIONS):
        try:
            return await _call(function, *arguments)
        except Exception as error:
            # A user's client may hold connections from an earlier loop. Each fails once, and goes.
            if not _from_another_loop(error):
                raise
    raise Unusable(
        f"The function {function_name(function)} uses something that belongs to another event "
        "loop. From that loop, await `acollect` or `Runner.arun`; or make it inside the function."
    )


def _from_another_loop(error: BaseException | None) -> bool:
    for _ in range(10):
        if isinstance(error, RuntimeError) and _ANOTHER_LOOP.search(str(error)):
            return True
        error = error and (error.__cause__ or error.__context__)
    return False


async def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    future: Future[Any] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except StopIteration as error:  # asyncio cannot carry it, and would wait for ever.
                future.set_exception(RuntimeError(f"The function raised {error!r}."))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    result = await asyncio.wrap_future(future)
    return await result if inspect.isawaitable(result) else result
