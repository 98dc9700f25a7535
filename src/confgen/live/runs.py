"""What collecting and running share: a store's lock, its salt, and an example's stored calls."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import filelock

from confgen.errors import Error
from confgen.files import PathLike
from confgen.formats.store import Question, Store
from confgen.live.calls import Calls, Meter
from confgen.live.process import Process


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Two runs on one store would pay for the same calls."""
    if not Path(path).resolve().parent.is_dir():
        raise Error(f"Cannot write {path}: there is no such folder.")
    try:
        with filelock.FileLock(lock := Path(f"{Path(path).resolve()}.lock"), timeout=0):
            try:
                yield
            finally:
                with suppress(OSError):
                    lock.unlink()
    except filelock.Timeout:
        raise Error(f"Another run is working on {path}. Wait for it to end.") from None


def salt_of(store: Store, task: Process) -> str:
    """What sets this store's random streams apart: nothing if the task has a seed."""
    if task.seeded and not store.get("log"):
        return ""
    if store.get("salt") is None:
        store.set("salt", secrets.token_hex(8))
    return str(store.get("salt"))


def calls_of(store: Store, question: Question, meter: Meter, salt: str) -> Calls:
    commit = partial(store.add_calls, question)
    return Calls(meter, f"{salt}/{question.id}", store.calls(question), commit)
