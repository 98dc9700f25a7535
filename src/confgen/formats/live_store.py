"""The store of a task that calibrates itself: each process's latest full runs, and its figures."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from confgen.core.data import TaskRecord
from confgen.errors import Error
from confgen.formats.migrations import upgraded_run
from confgen.formats.store import Item
from confgen.formats.store_file import LIVE, StoreFile, as_json

_TABLES = (
    """full_runs (process TEXT, number INTEGER, run TEXT, text TEXT,
    PRIMARY KEY (process, number))""",
    "processes (process TEXT, part TEXT, value TEXT NOT NULL, PRIMARY KEY (process, part))",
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

    @classmethod
    def of(cls, items: Sequence[Item]) -> "FullRun":
        answers = [item.columns.get("answer") for item in items]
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

    @property
    def answers(self) -> list[str | None]:
        return [None if vote < 0 else str(vote) for vote in self.votes]


class LiveStore(StoreFile):
    record_key = LIVE

    def _check(self, has_log: bool) -> None:
        super()._check(has_log)
        if not self.get(LIVE) and self._one("SELECT 1 FROM examples"):
            raise Error(f"{self.path} holds another run. Use a new file.")

    def prepare(self, record: TaskRecord) -> None:
        with self.together():
            for table in _TABLES:
                self.db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
            self.record = record

    def processes(self) -> dict[str, dict[str, Any]]:
        """Return each process's parts, by its key."""
        found: dict[str, dict[str, Any]] = {}
        for process, part, value in self.db.execute("SELECT * FROM processes"):
            found.setdefault(process, {})[part] = json.loads(value)
        return found

    def save(self, process: str, parts: Mapping[str, str]) -> None:
        """Replace some of a process's parts, which are given as JSON."""
        rows = [(process, part, value) for part, value in parts.items()]
        with self.together():
            self.db.executemany("REPLACE INTO processes VALUES (?, ?, ?)", rows)

    def remove(self, process: str) -> None:
        with self.together():
            for table in ("full_runs", "processes"):
                self.db.execute(f"DELETE FROM {table} WHERE process = ?", (process,))

    def keep(self, process: str, number: int, run: FullRun | None, text: Any = None) -> None:
        """Store a full run. None marks one that has begun."""
        row = process, number, run and as_json(vars(run)), as_json(text) if text else None
        with self.together():
            self.db.execute("REPLACE INTO full_runs VALUES (?, ?, ?, ?)", row)

    def forget(self, process: str, first: float, last: float) -> None:
        sql = "DELETE FROM full_runs WHERE process = ? AND number BETWEEN ? AND ?"
        with self.together():
            self.db.execute(sql, (process, first, last))

    def forget_before(self, process: str, examples: int, sample: int) -> None:
        """Delete the runs before the first of the examples, unless the plain sample has them."""
        sql = """DELETE FROM full_runs WHERE process = ? AND number < ?
            AND (number < ? OR json_extract(run, '$.is_sampled') IS 0)"""
        with self.together():
            self.db.execute(sql, (process, examples, sample))

    def runs(self, process: str) -> Iterator[tuple[int, FullRun | None, Any]]:
        """Yield the full runs in order, with their text if it was kept."""
        sql = "SELECT number, run, text FROM full_runs WHERE process = ? ORDER BY number"
        for number, run, text in self.db.execute(sql, (process,)):
            yield (
                number,
                run and FullRun(**upgraded_run(json.loads(run))),
                text and json.loads(text),
            )
