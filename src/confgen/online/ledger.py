"""What a gateway has counted and learnt, and its exchange of that with the store.

Requests only note changes in memory. A few times a second, those are added to the store, and what
other replicas have added comes back. Changes that cannot be stored wait for the next try.
"""

import asyncio
import secrets
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import anyio

from confgen.formats.live_store import WHOLE, FullRun, LiveTables, Parts, Runs
from confgen.formats.store_thread import StoreThread
from confgen.online.figures import Counts, added
from confgen.run.execute import LOGGER

_PAUSE, _SHARED_PAUSE = 0.1, 1.0
"""Seconds between two exchanges."""
_SLOW, _SILENT, _GONE = 5, 10, 24 * 3600
"""Seconds: for a store to answer; for a replica to be heard from; and to remember one."""
_MOST_RUNS, _MOST_CREDITS = 20_000, 100
_KILLED = "The program was killed, or not closed. Its credit starts again."


@dataclass
class Changes:
    number: int
    counts: defaultdict[str, Counts] = field(default_factory=lambda: defaultdict(Counts))
    """These are added, by process."""
    parts: defaultdict[str, Parts] = field(default_factory=lambda: defaultdict(dict))
    """These replace."""
    relayed: Counter[str] = field(default_factory=Counter)
    extra: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Money beyond one call a request, by day and currency."""
    runs: dict[tuple[str, int], tuple[FullRun | None, Any]] = field(default_factory=dict)
    forgotten: dict[str, tuple[int, int]] = field(default_factory=dict)
    dropped: set[tuple[str, int]] = field(default_factory=set)
    """Single runs to delete."""
    removed: set[str] = field(default_factory=set)

    def applied(self, stored: dict[str, Parts], terms: str) -> dict[str, Parts]:
        """Return the parts that these changes give new values, by process."""
        new = defaultdict[str, Parts](dict, {key: dict(own) for key, own in self.parts.items()})
        for key, counts in self.counts.items():
            new[key] |= counts.added_to({} if key in self.removed else stored.get(key, {}), terms)
        whole = stored[WHOLE] | new[WHOLE]
        for key in self.removed & stored.keys():  # What it has spent stays in the total.
            totals = added(whole.get("totals", {}), stored[key].get("totals", {}))
            new[WHOLE]["totals"] = whole["totals"] = totals
        if self.relayed:
            new[WHOLE]["relayed"] = added(whole.get("relayed", {}), self.relayed)
        if self.extra:
            new[WHOLE]["extra"] = dict(
                sorted(added(whole.get("extra", {}), self.extra).items())[-9:]
            )
        return new


class Ledger:
    """It belongs to confgen's loop. With no store, it only adds up."""

    def __init__(self, terms: str, state: Callable[[], Parts]) -> None:
        """`terms` names the promise, and `state` says what other replicas should show of this."""
        self.terms, self._state = terms, state
        self.name = f"{socket.gethostname()} {secrets.token_hex(3)}"
        self.stored: dict[str, Parts] = {WHOLE: {}}
        """Each process's parts, as of the latest exchange."""
        self.credits: dict[str, Parts] = {}
        """By process, those that an orderly end has left to this program, or will to the next."""
        self.store: StoreThread[LiveTables] | None = None
        self.followers: dict[str, Callable[[Parts, Runs], None]] = {}
        self.unread = defaultdict[str, Runs](dict)
        """The stored runs of the processes that have no follower."""
        self.replicas, self._is_shared, self._version = 1, False, -1
        self._new, self._sending = Changes(1), Changes(0)
        self._number, self._is_sending = secrets.randbelow(1000), False
        self._task: asyncio.Task[None] | None = None
        self._turn, self._is_due = asyncio.Lock(), False
        self._fault, self._waiting_since = "", 0.0

    def open(self, store: LiveTables) -> None:
        """Read the store, and take a credit that was left there. It runs on the store's thread."""
        self._is_shared, self.stored = store.is_shared, {WHOLE: {}} | store.processes()
        whole = self.stored[WHOLE]
        self._version, left = whole.get("version", 0), whole.get("credits", [])
        for key, number, run in store.runs_since(-1):
            self.unread[key][number] = run
        if own := next((one for one in left if one["terms"] == self.terms), None):
            self.credits, left = dict(own["credits"]), [one for one in left if one is not own]
        if not store.is_shared and whole.pop("replicas", None):
            LOGGER.warning("%s", _KILLED)
            for key in self.stored.keys() - {WHOLE}:
                self._new.counts[key].add_event(_KILLED)
        self._new.parts[WHOLE]["credits"] = left
        changes, self._new = self._new, Changes(2)
        self.stored, self._version, _ = self._exchange(changes, self._state(), store)
        self.replicas = 1 + len(self.others())

    @property
    def new(self) -> Changes:
        """The changes to add to. They are stored soon."""
        self._is_due = True
        if self._task is None:
            self._task = asyncio.create_task(self._keep_exchanging())
        return self._new

    @property
    def pending(self) -> list[Changes]:
        return [self._sending, self._new] if self._is_sending else [self._new]

    @property
    def fault(self) -> Parts | None:
        """Why the store has not been reached of late, and since when."""
        is_slow = self._waiting_since and time.time() - self._waiting_since > _SLOW
        why = self._fault or (is_slow and "It does not answer.")
        return {"since": self._waiting_since, "why": why} if why else None

    def current(self) -> dict[str, Parts]:
        """Return each process's parts, with what has not been stored yet."""
        stored = self.stored
        for changes in self.pending:
            stored = _with(stored, changes.applied(stored, self.terms), changes.removed)
        return stored

    def activity(self, key: str) -> tuple[float, bool]:
        """Return the time of a process's latest request, and whether any was answered."""
        known = [vars(own.counts[key].totals) for own in self.pending if key in own.counts]
        known += [self.stored[key]["totals"]] if "totals" in self.stored.get(key, ()) else []
        latest = max((totals["time"] for totals in known), default=0)
        return latest, any(totals["requests"] > totals["unanswered"] for totals in known)

    def others(self) -> dict[str, Parts]:
        """Return the states of the other replicas that are running."""
        found = self.stored[WHOLE].get("replicas", {})
        latest = found.get(self.name, {}).get("seen", 0)
        others = ((name, own) for name, own in found.items() if name != self.name)
        return {name: own for name, own in others if own["seen"] > latest - _SILENT}

    def next_number(self) -> int:
        """Number a run by the time, so that all replicas' runs have one order."""
        self._number = (
            max(time.time_ns() // 1000, self._number // 1000 + 1) * 1000 + self._number % 1000
        )
        return self._number

    def add_event(self, key: str, reason: str, kind: str = "other") -> None:
        LOGGER.warning("%s", reason)
        self.new.counts[key].add_event(reason, kind)

    def keep(self, key: str, number: int, run: FullRun | None, text: Any = None) -> None:
        """Store a full run. None marks one that has begun. A long outage loses the oldest."""
        (runs := self.new.runs)[key, number] = run, text
        if len(runs) > _MOST_RUNS:
            self._new.runs = dict([*runs.items()][_MOST_RUNS // 10 :])

    def forget(self, key: str, examples: int, sample: int) -> None:
        """Delete the runs before the first of the examples, unless the plain sample has them."""
        before = self.new.forgotten.get(key, (0, 0))
        self._new.forgotten[key] = max(before[0], examples), max(before[1], sample)

    def drop(self, key: str, numbers: list[int]) -> None:
        for number in numbers:
            if not self.new.runs.pop((key, number), None) and len(self._new.dropped) < _MOST_RUNS:
                self._new.dropped.add((key, number))

    def remove(self, key: str) -> None:
        new = self.new
        new.removed.add(key)
        new.counts[WHOLE].totals.absorb(new.counts.pop(key, Counts()).totals)
        new.runs = {name: run for name, run in new.runs.items() if name[0] != key}
        for held in (new.parts, self.followers, self.unread, self.credits):
            held.pop(key, None)

    async def close(self) -> None:
        """Store all that is left, and the credits for the next program."""
        with anyio.CancelScope(shield=True):
            async with self._turn:
                if self._task:
                    self._task.cancel()
                if not self._is_sending or await self._send(self._state()):
                    await self._send(None)
                if self._fault:
                    LOGGER.warning("The latest figures and the credit could not be stored.")
        if self.store:
            await self.store.close()

    async def _keep_exchanging(self) -> None:
        while self._is_due or self._is_sending or self._is_shared:
            await asyncio.sleep(_SHARED_PAUSE if self._is_shared or self._fault else _PAUSE)
            async with self._turn:
                await self._send(self._state())
        self._task = None

    async def _send(self, state: Parts | None) -> bool:
        """Make one exchange, and say whether it worked. With no state, it is the last."""
        if not self._is_sending:
            self._sending, self._new = self._new, Changes(self._new.number + 1)
            self._is_sending, self._is_due, self._waiting_since = True, False, time.time()
        changes, runs = self._sending, dict[str, Runs]()
        try:
            if self.store:
                work = partial(self._exchange, changes, state)
                self.stored, self._version, runs = await self.store.do(work)
            else:
                new = changes.applied(self.stored, self.terms)
                self.stored = _with(self.stored, new, changes.removed)
        except Exception as error:
            if not self._fault:
                LOGGER.warning("%s", error)
            self._fault = str(error)
            return False
        self._is_sending, self._fault, self._waiting_since = False, "", 0
        self.replicas = 1 + len(self.others())
        for key in self.unread.keys() - self.stored.keys():
            del self.unread[key]
        for key, own in runs.items():
            if key in self.followers:
                self.followers[key](self.stored.get(key, {}), own)
            else:
                self.unread[key] = dict([*(self.unread[key] | own).items()][-_MOST_RUNS // 4 :])
        return True

    def _exchange(
        self, changes: Changes, state: Parts | None, store: LiveTables
    ) -> tuple[dict[str, Parts], int, dict[str, Runs]]:
        """Read the news, and write the changes, in one transaction on the store's thread."""
        stored, runs, now = self.stored, defaultdict[str, Runs](dict), time.time()
        if store.is_shared:
            stored = _with(stored, store.processes(self._version), stored.keys() - store.keys())
            for key, number, run in store.runs_since(self._version):
                if (key, number) not in changes.runs:  # Or it is our own, stored already.
                    runs[key][number] = run
        whole = stored.setdefault(WHOLE, {})
        version, replicas = whole.get("version", 0) + 1, whole.get("replicas", {})
        # A commit may have gone through, although its answer was lost.
        if replicas.get(self.name, {}).get("sent") == changes.number:
            changes = Changes(changes.number)
        new = changes.applied(stored, self.terms)
        replicas = {name: own for name, own in replicas.items() if own["seen"] > now - _GONE}
        replicas[self.name] = (state or {}) | {"seen": now, "sent": changes.number}
        if state is None:
            del replicas[self.name]
            left = [*whole.get("credits", []), {"terms": self.terms, "credits": self.credits}]
            new[WHOLE]["credits"] = [one for one in left if one["credits"]][-_MOST_CREDITS:]
        new[WHOLE] |= {"version": version, "replicas": replicas}
        for key in changes.removed:
            store.remove(key)
        store.save(new, version)
        store.keep(changes.runs, version)
        store.drop(changes.dropped)
        for key, numbers in changes.forgotten.items():
            store.forget_before(key, *numbers)
        return _with(stored, new, changes.removed), version, runs


def _with(stored: dict[str, Parts], new: dict[str, Parts], removed: set[str]) -> dict[str, Parts]:
    kept = {key: parts for key, parts in stored.items() if key not in removed}
    return kept | {key: kept.get(key, {}) | parts for key, parts in new.items()}
