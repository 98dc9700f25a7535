"""The store of a task that calibrates itself: each process's latest full runs, and its figures."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from confgen.core.data import TaskRecord
from confgen.errors import Error
from confgen.files import PathLike
from confgen.formats.migrations import upgraded_run
from confgen.formats.store import Item
from confgen.formats.store_file import LIVE, StoreFile, as_json

WHOLE = ""
"""Stands for a process, in the parts that belong to none."""
# A row's version is that of the exchange which wrote it, so a replica can ask for what is new.
_SCHEMA = (
    """TABLE IF NOT EXISTS full_runs (process TEXT, number BIGINT, run TEXT, text TEXT,
    version BIGINT NOT NULL, PRIMARY KEY (process, number))""",
    """TABLE IF NOT EXISTS processes (process TEXT, part TEXT, value TEXT NOT NULL,
    version BIGINT NOT NULL, PRIMARY KEY (process, part))""",
    "INDEX IF NOT EXISTS new_runs ON full_runs (version)",
)


@dataclass(frozen=True)
class FullRun:
    """All that calibration needs of a full run. It has no items if it could not be completed."""

    votes: Sequence[int] = ()
    """Numbers that are equal exactly where the answers are; −1 for no answer."""
    scores: Sequence[float] = ()
    costs: Sequence[float] = ()
    prompt_costs: Sequence[float] = ()
    """The part of each cost that samples in one request pay only once."""
    weight: float = 1
    """One over the chance that its request had of running in full."""
    is_sampled: bool = True
    """Whether it is one of the plain random sample, which was drawn without a look at it."""
    first_cost: float | None = None
    """That of the first item without its scorer's calls."""
    teaches: Mapping[str, Any] | None = None
    """In a run with no items: a lesson for a student or a router."""

    @classmethod
    def of(cls, items: Sequence[Item], labels: Mapping[int, float | None] = {}) -> "FullRun":
        """Keep a run's numbers. An item that `labels` passes counts as the last one's answer."""
        answers = [item.columns.get("answer") for item in items]
        if passed := [step for step, label in labels.items() if label == 1]:
            last = answers[-1] or ""
            answers = [last if step in passed else own for step, own in enumerate(answers)]
        prompt_costs = [item.columns.get("prompt_cost", 0) for item in items]
        return cls(
            [-1 if answer is None else answers.index(answer) for answer in answers],
            [item.score for item in items],
            [item.columns.get("cost", 0) for item in items],
            prompt_costs=prompt_costs if any(prompt_costs) else (),
        )

    def full_cost(self, last: range) -> float:
        """Price the cheapest way to run in full: the `last` stage, in the fewest requests."""
        whole = self.filled(last)
        return sum(whole.costs[last.start :]) - whole.prompt_costs[-1] * (len(last) - 1)

    def filled(self, last: range) -> "FullRun":
        """Add blanks, at their mean cost, for the `last` stage's samples that were not drawn.

        A failed run becomes one blank, and so a sequence that was cut short.
        """
        if not self.votes:
            return FullRun([-1], [0], [0], prompt_costs=[0])
        more, cost = last.stop - len(self.votes), fmean(self.costs[last.start :])
        prompt_costs = self.prompt_costs or [0] * len(self.votes)
        return FullRun(
            [*self.votes, *[-1] * more],
            [*self.scores, *[0] * more],
            [*self.costs, *[cost] * more],
            prompt_costs=[*prompt_costs, *[prompt_costs[-1]] * more],
        )

    def described(self) -> dict[str, Any]:
        return {name: own for name, own in vars(self).items() if own or name != "teaches"}

    @property
    def answers(self) -> list[str | None]:
        return [None if vote < 0 else str(vote) for vote in self.votes]


Parts = dict[str, Any]
Runs = dict[int, FullRun | None]
"""By number. None marks one that has begun."""


def is_url(where: PathLike) -> bool:
    return str(where).lower().startswith(("postgresql://", "postgres://"))


def shown_store(where: PathLike) -> str:
    """Name a store without a user, a password or any options."""
    if not is_url(where):
        return str(where)
    place, _, options = str(where).partition("://")[2].partition("?")
    # Either the password has a "?", or an option has an "@".
    return f"postgresql://{'' if '@' in options else place.rpartition('@')[2]}"


class LiveTables(ABC):
    """The tables, in the SQL that SQLite and PostgreSQL have in common."""

    is_shared = False
    """Whether other programs write to it too."""
    record: TaskRecord

    @abstractmethod
    def together(self) -> AbstractContextManager[None]:
        """Make a transaction, in which no other program writes."""

    @abstractmethod
    def rows(self, sql: str, *parameters: Any) -> list[Any]: ...

    @abstractmethod
    def for_each(self, sql: str, rows: Sequence[Sequence[Any]]) -> None: ...

    def prepare(self, record: TaskRecord) -> None:
        for statement in _SCHEMA:
            self.rows(f"CREATE {statement}")
        self.record = record

    def keys(self) -> set[str]:
        return {key for (key,) in self.rows("SELECT DISTINCT process FROM processes")}

    def processes(self, since: int | None = None) -> dict[str, Parts]:
        """Return each process's parts, by its key: all, or those that are newer than a version."""
        sql, found = "SELECT process, part, value FROM processes", dict[str, Parts]()
        rows = self.rows(sql) if since is None else self.rows(f"{sql} WHERE version > ?", since)
        for process, part, value in rows:
            found.setdefault(process, {})[part] = json.loads(value)
        return found

    def save(self, processes: Mapping[str, Parts], version: int) -> None:
        sql = """INSERT INTO processes VALUES (?, ?, ?, ?) ON CONFLICT (process, part)
            DO UPDATE SET value = excluded.value, version = excluded.version"""
        parts = ((key, *part) for key, own in processes.items() for part in own.items())
        self.for_each(sql, [(key, name, as_json(value), version) for key, name, value in parts])

    def remove(self, process: str) -> None:
        for table in ("full_runs", "processes"):
            self.rows(f"DELETE FROM {table} WHERE process = ?", process)

    def keep(
        self, runs: Mapping[tuple[str, int], tuple[FullRun | None, Any]], version: int
    ) -> None:
        """Store full runs, each with any text, under their process and number."""
        sql = """INSERT INTO full_runs VALUES (?, ?, ?, ?, ?) ON CONFLICT (process, number)
            DO UPDATE SET run = excluded.run, text = excluded.text, version = excluded.version"""
        rows = [
            (*key, run and as_json(run.described()), as_json(text) if text else None, version)
            for key, (run, text) in runs.items()
        ]
        self.for_each(sql, rows)

    def forget_before(self, process: str, examples: int, sample: int) -> None:
        """Delete the runs before the first of the examples, unless the plain sample has them."""
        sql = """DELETE FROM full_runs WHERE process = ? AND number < ?
            AND (number < ? OR run LIKE ?) AND (run IS NULL OR run NOT LIKE ?)"""
        self.rows(sql, process, examples, sample, '%"is_sampled": false%', '%"teaches": {%')

    def drop(self, runs: Iterable[tuple[str, int]]) -> None:
        self.for_each("DELETE FROM full_runs WHERE process = ? AND number = ?", [*runs])

    def runs(self, process: str) -> Iterator[tuple[int, FullRun | None, Any]]:
        """Yield the full runs in order, with their text if it was kept."""
        sql = "SELECT number, run, text FROM full_runs WHERE process = ? ORDER BY number"
        for number, run, text in self.rows(sql, process):
            yield number, _run(run), text and json.loads(text)

    def runs_since(self, version: int) -> list[tuple[str, int, FullRun | None]]:
        sql = "SELECT process, number, run FROM full_runs WHERE version > ? ORDER BY number"
        return [(key, number, _run(run)) for key, number, run in self.rows(sql, version)]


class LiveStore(StoreFile, LiveTables):
    record_key = LIVE

    def _check(self, has_log: bool) -> None:
        super()._check(has_log)
        if not self.get(LIVE) and self._one("SELECT 1 FROM examples"):
            raise Error(f"{self.path} holds another run. Use a new file.")

    def rows(self, sql: str, *parameters: Any) -> list[Any]:
        return self.db.execute(sql, parameters).fetchall()

    def for_each(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self.db.executemany(sql, rows)


def _run(stored: str | None) -> FullRun | None:
    return FullRun(**upgraded_run(json.loads(stored))) if stored else None
