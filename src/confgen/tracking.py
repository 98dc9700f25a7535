"""How far a long loop has come, for whoever shows that."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Watcher = Callable[[str, int, int], None]
"""Is told what is being done, how much of it is, and how much there is."""
WATCHER = ContextVar[Watcher | None]("watcher", default=None)


def tracked(steps: Sequence[T], what: str) -> Iterator[T]:
    for done, step in enumerate(steps):
        if watcher := WATCHER.get():
            watcher(what, done, len(steps))
        yield step
