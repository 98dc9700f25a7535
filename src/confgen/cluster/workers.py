"""One model for each Ray actor. The store, the limits and the resuming stay with the caller."""

import asyncio
import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from confgen import loop
from confgen.cluster.connection import connected
from confgen.errors import CallFailed, Error
from confgen.task.base import BaseTask

TRIES = 4
"""A call that has outlived this many workers is probably what kills them."""


class _Worker:
    def __init__(self, model: Callable[..., Any]) -> None:
        self.model = model

    def run(self, *arguments: Any) -> tuple[Any, Exception | None]:
        try:
            return loop.blocking(loop.call(self.model, *arguments)), None
        except Exception as error:
            return None, error

    def ready(self) -> None:
        pass


class _Pool:
    def __init__(self, ray: Any, actors: list[Any]) -> None:
        self.lost = (ray.exceptions.ActorDiedError, ray.exceptions.ActorUnavailableError)
        self.actors, self.restarting = actors, set[asyncio.Task[None]]()
        self.idle: asyncio.Queue[Any] = asyncio.Queue()
        for actor in actors:
            self.idle.put_nowait(actor)

    async def call(self, *arguments: Any) -> Any:
        for _ in range(TRIES):
            actor = await self.idle.get()
            try:
                result, error = await actor.run.remote(*arguments)
            except self.lost:
                # Ray restarts it. Meanwhile the call, with its seeds, goes to another.
                self.restarting.add(task := asyncio.create_task(self._return(actor)))
                task.add_done_callback(self.restarting.discard)
                continue
            self.idle.put_nowait(actor)
            if error is not None:
                raise error
            return result
        raise CallFailed(f"A call ended {TRIES} Ray workers in a row; they may be out of memory.")

    async def _return(self, actor: Any) -> None:
        with contextlib.suppress(*self.lost):
            await actor.ready.options(max_task_retries=-1).remote()
        self.idle.put_nowait(actor)


@contextlib.contextmanager
def _sent_whole(ray: Any, function: Any) -> Iterator[None]:
    """A function from a module that is not installed travels as code: workers cannot import it."""
    module = inspect.getmodule(function)
    path = getattr(module, "__file__", None)
    if path is None or any(Path(path).is_relative_to(one) for one in (sys.prefix, sys.base_prefix)):
        yield
        return
    ray.cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        ray.cloudpickle.unregister_pickle_by_value(module)


@contextlib.contextmanager
def on_ray(task: BaseTask, address: str, workers: int | None = None) -> Iterator[BaseTask]:
    """The same task, with its model on a Ray cluster, to hand to `collect`.

    Each actor holds one copy of the model, on a GPU of its own if the cluster has any. By default
    there is one for each free GPU, or else for each free CPU.

    >>> with confgen.on_ray(task, "127.0.0.1:6379") as placed:  # doctest: +SKIP
    ...     confgen.collect(placed, "questions.csv", "run.db")
    """
    model = task.local_model()
    if model is None:
        raise Error(
            "Only a model that runs locally can go on Ray. For a server, raise `concurrency`."
        )
    with connected(address) as ray:
        kind = "GPU" if ray.cluster_resources().get("GPU") else "CPU"
        count = workers or max(1, int(ray.available_resources().get(kind, 0)))
        if count > (most := ray.cluster_resources().get(kind, 0)):
            raise Error(f"{count} workers need as many {kind}s, and the cluster has {most:g}.")
        actor = ray.remote(num_cpus=1, num_gpus=int(kind == "GPU"), max_restarts=-1)(_Worker)
        with _sent_whole(ray, task.stages and task.stages[0].settings.function):
            pool = _Pool(ray, [actor.remote(model) for _ in range(count)])
        try:
            yield task.with_model(pool.call, count)
        finally:
            for one in pool.actors:
                ray.kill(one)
