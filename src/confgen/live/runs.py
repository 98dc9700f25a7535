"""What collecting and running share: a store's salt, and an example's stored calls."""

import secrets
from functools import partial

from confgen.formats.store import Question, Store
from confgen.live.calls import Calls, Meter
from confgen.live.process import Process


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
