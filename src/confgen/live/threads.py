"""Between blocking and asynchronous code. All live work is asynchronous underneath."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="confgen", daemon=True).start()
    return loop


def blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` to its end. It runs on a loop of its own, so this also works in a notebook."""
    ended = threading.Event()

    async def watched() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = asyncio.run_coroutine_threadsafe(watched(), _loop())
    try:
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        ended.wait(5)
        raise


async def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Await a function of either kind. A blocking one gets a thread that cannot hold up an exit."""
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
