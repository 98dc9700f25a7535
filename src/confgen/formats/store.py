"""The run store: one SQLite file with every paid call, item and label of a run."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from confgen.errors import Error
from confgen.formats.store_file import LIVE, StoreFile, as_json

JUDGE = "judge: "
"""Begins the name of a rater that is not a person."""

TABLE = "copy of a table"
"""The setting of a store whose items are a table's, kept as Parquet and numbered from 1."""

_WITHDRAWN = 2
_OF_ITEMS = {"answer", "cost", "prompt_cost", "paid", "tokens", "reasoning_tokens", "ended"}
_OF_ITEMS |= {"failed", "crash", "logprob", "mean_logprob", "stage", "skipped", "position"}
_OF_ITEMS |= {"in_full", "looks_ahead", "labelled_by", "judge_label", "in_label_sample"}
"""The columns that have a meaning in a store's table."""


@dataclass(frozen=True)
class Question:
    """One example's input: its id and its columns."""

    id: str
    fields: Mapping[str, Any]
    number: int = 0
    """Its place in the store."""


@dataclass(frozen=True)
class Item:
    output: str | None
    score: float
    columns: Mapping[str, Any] = field(default_factory=dict)
    """Anything else. "failed" marks an item that is inadmissible without judging, and "position"
    one whose label depends on its place, so that a repeat of it needs its own."""


class Store(StoreFile):
    """Each write is committed before it returns. Values are stored as JSON."""

    def _check(self, has_log: bool) -> None:
        super()._check(has_log)
        if self.get(LIVE):
            raise Error(
                f"{self.path} is the store of a task that calibrates itself. To use its full "
                "runs or its policy elsewhere, write them out with `confgen export`."
            )

    @property
    def judge(self) -> str:
        """The rater under whose name its task's automatic labels are stored."""
        return JUDGE + (self.record.judged_by or "given")

    def add(
        self, id: str, fields: Mapping[str, Any], prompt: str, *, replacing: bool = False
    ) -> Question:
        """Add an example, or update its columns. `prompt` stands for what its calls depend on.

        Another input under a known id is refused. With `replacing`, the old one gets a longer id.
        """
        text = as_json(fields)
        sql = "SELECT number, fields, prompt, done FROM examples WHERE id = ?"
        if (old := self.db.execute(sql, (id,)).fetchone()) is None:
            sql = "INSERT INTO examples (id, fields, prompt) VALUES (?, ?, ?)"
            return Question(id, fields, self.db.execute(sql, (id, text, prompt)).lastrowid or 0)
        changed = old[2] != prompt and old[1] != text
        if changed and self._one("SELECT 1 FROM calls WHERE example = ?", old[0]):
            if replacing:
                for names in ((f"{id} ({old[2]})", id), (id, f"{id} ({prompt})")):
                    self.db.execute("UPDATE examples SET id = ? WHERE id = ?", names)
                return self.add(id, fields, prompt)
            raise Error(
                f"Example {id!r} is in {self.path} with another input, and its stored items belong "
                "to that one. Give the new input a new id, or use a new store."
            )
        if old[1] != text or old[3] == _WITHDRAWN:
            sql = "UPDATE examples SET fields = ?, prompt = ?, done = 0 WHERE number = ?"
            self.db.execute(sql, (text, prompt, old[0]))
        return Question(id, fields, old[0])

    def reopen(self, questions: Iterable[Question] | None = None) -> None:
        """Have their items made again, or everyone's, from the stored calls as far as they go."""
        sql = "UPDATE examples SET done = 0 WHERE done = 1"
        with self.together():
            if questions is None:
                self.db.execute(sql)
            else:
                self.db.executemany(f"{sql} AND number = ?", ((one.number,) for one in questions))

    def find(self, id: str) -> Question:
        sql = "SELECT fields, number FROM examples WHERE id = ?"
        fields, number = self.db.execute(sql, (id,)).fetchone()
        return Question(id, json.loads(fields), number)

    def withdraw_pending(self) -> None:
        """Leave the unfinished examples out until they are added again. Their calls stay."""
        self.db.execute("UPDATE examples SET done = ? WHERE done = 0", (_WITHDRAWN,))

    def keep_only(self, questions: Sequence[Question]) -> None:
        """Withdraw all other examples, and put these in this order."""
        numbers = [question.number for question in questions]
        sql = "UPDATE examples SET done = ? WHERE number NOT IN (SELECT value FROM json_each(?))"
        self.db.execute(sql, (_WITHDRAWN, as_json(numbers)))
        if numbers != sorted(numbers):
            moves = list(enumerate(numbers, self._one("SELECT max(number) FROM examples") + 1))
            self.db.executemany("UPDATE examples SET number = ? WHERE number = ?", moves)
            for table in ("calls", "items", "labels", "history"):
                self.db.executemany(f"UPDATE {table} SET example = ? WHERE example = ?", moves)

    def drop_pending(self) -> None:
        self.db.execute("DELETE FROM examples WHERE done = 0")

    def count_calls(self) -> int:
        """Count the samples and follow-ups of the finished examples."""
        sql = "SELECT count(*) FROM calls JOIN examples ON example = number WHERE done = 1"
        return int(self._one(sql))

    def has_calls(self) -> bool:
        return bool(self._one("SELECT 1 FROM calls"))

    def count(self, *, done: bool) -> int:
        if done and (table := self.get(TABLE)):
            return int(table["examples"])
        return int(self._one("SELECT count(*) FROM examples WHERE done = ?", done))

    def count_withdrawn(self) -> int:
        return int(self._one("SELECT count(*) FROM examples WHERE done = ?", _WITHDRAWN))

    def pending(self) -> Iterator[Question]:
        """The unfinished examples. Those that were passed over may fail again, so they go last."""
        reached = self._one("SELECT max(number) FROM examples WHERE done = 1") or 0
        yield from self.questions(done=False, after=reached)
        yield from takewhile(lambda one: one.number < reached, self.questions(done=False))

    def questions(self, *, done: bool, after: int = 0) -> Iterator[Question]:
        """The examples in the order in which they were added, a page at a time."""
        sql = """SELECT id, fields, number FROM examples WHERE done = ? AND number > ?
            ORDER BY number LIMIT 500"""
        last = after
        while page := self.db.execute(sql, (done, last)).fetchall():
            for id, fields, last in page:
                yield Question(id, json.loads(fields), last)

    def calls(self, question: Question) -> dict[str, Any]:
        rows = self.db.execute(
            "SELECT key, result FROM calls WHERE example = ?", (question.number,)
        )
        return {key: json.loads(result) for key, result in rows}

    def add_calls(self, question: Question, results: Mapping[str, Any]) -> None:
        rows = [(question.number, key, as_json(result)) for key, result in results.items()]
        with self.together():
            self.db.executemany("INSERT OR IGNORE INTO calls VALUES (?, ?, ?)", rows)

    def finish(
        self,
        question: Question,
        items: Sequence[Item],
        rater: str,
        labels: Mapping[int, float | None],
    ) -> None:
        """Store an example's whole sequence, with the judge's labels by step."""
        number = question.number
        rows = [
            (number, step, as_json(item.output), item.score, as_json(item.columns))
            for step, item in enumerate(items)
        ]
        with self.together():
            self._move_labels(question, items)
            self.db.execute("DELETE FROM items WHERE example = ?", (number,))
            self.db.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?)", rows)
            self.db.execute("DELETE FROM labels WHERE example = ? AND rater = ?", (number, rater))
            self.add_labels((number, step, rater, label) for step, label in labels.items())
            self.db.execute("UPDATE examples SET done = 1 WHERE number = ?", (number,))

    def _move_labels(self, question: Question, items: Sequence[Item]) -> None:
        """A label belongs to its output, also when a text is split into items in another way."""
        old = self.items(question)
        if all(one.output == other.output for one, other in zip(old, items, strict=False)):
            return
        steps = {item.output: step for step, item in reversed(list(enumerate(items)))}
        sql = "DELETE FROM labels WHERE example = ? RETURNING step, rater, label"
        for step, rater, label in self.db.execute(sql, (question.number,)).fetchall():
            output = old[step].output if step < len(old) else None
            if output in steps:
                self.add_labels([(question.number, steps[output], rater, label)])
            elif not rater.startswith(JUDGE):
                retired = {"id": question.id, "output": output, "rater": rater, "label": label}
                self.set(f"retired label {question.number}/{step}/{rater}", retired)
        sql = "SELECT number, step FROM history WHERE example = ? AND step < ?"
        for number, step in self.db.execute(sql, (question.number, len(old))).fetchall():
            output = old[step].output
            place = (question.number, steps[output]) if output in steps else None
            self.move_entry(number, place, {"id": question.id, "output": output})

    def move_entry(self, number: int, place: tuple[int, int] | None, item: Any) -> None:
        """Give an entry of the history a new place, or none, and a record of what its rater saw."""
        sql = "UPDATE history SET example = ?, step = ?, item = ? WHERE number = ?"
        self.db.execute(sql, (*(place or (None, None)), as_json(item), number))

    def all_items(self) -> list[tuple[int, int, str, float, str]]:
        """Of the finished examples: (example number, step, output, score, columns), as stored."""
        sql = """SELECT example, step, output, score, columns FROM items
            WHERE example NOT IN (SELECT number FROM examples WHERE done != 1) ORDER BY 1, 2"""
        return self.db.execute(sql).fetchall()

    def all_examples(self) -> list[tuple[int, str, str]]:
        """The finished ones: (number, id, fields), as stored."""
        sql = "SELECT number, id, fields FROM examples WHERE done = 1 ORDER BY number"
        return self.db.execute(sql).fetchall()

    def table_parts(self) -> list[bytes]:
        sql = "SELECT parquet FROM table_parts ORDER BY number"
        return [part for (part,) in self.db.execute(sql)]

    def replace_table(self, parts: Iterable[bytes], described: Mapping[str, Any]) -> None:
        """Hold this table in place of all items and labels. The history stays."""
        with self.together():
            for name in ("examples", "items", "labels", "table_parts"):
                self.db.execute(f"DELETE FROM {name}")
            self.db.executemany("INSERT INTO table_parts (parquet) VALUES (?)", zip(parts))
            self.set(TABLE, described)

    def items(self, question: Question) -> list[Item]:
        sql = "SELECT output, score, columns FROM items WHERE example = ? ORDER BY step"
        rows = self.db.execute(sql, (question.number,))
        return [Item(json.loads(text), score, json.loads(more)) for text, score, more in rows]

    def add_labels(self, rows: Iterable[tuple[int, int, str, float | None]]) -> None:
        """Rows of (example number, step, rater, label). None is an unreadable verdict."""
        with self.together():
            self.db.executemany("REPLACE INTO labels VALUES (?, ?, ?, ?)", rows)

    def remove_label(self, number: int, step: int, rater: str) -> None:
        sql = "DELETE FROM labels WHERE example = ? AND step = ? AND rater = ?"
        self.db.execute(sql, (number, step, rater))

    def labels(self) -> list[tuple[int, int, str, float]]:
        """Every label that a person gave, oldest first."""
        sql = """SELECT example, step, rater, label FROM labels
            WHERE rater NOT GLOB ? AND label IS NOT NULL ORDER BY rowid"""
        return self.db.execute(sql, (f"{JUDGE}*",)).fetchall()

    def labels_by(self, rater: str) -> list[tuple[int, int, float]]:
        sql = "SELECT example, step, label FROM labels WHERE rater = ? AND label IS NOT NULL"
        return self.db.execute(sql, (rater,)).fetchall()


def first_copies(items: Sequence[Item]) -> list[int]:
    """For each item, the step of the first that looks the same, and so has the same label."""
    seen: dict[Any, int] = {}
    return [
        seen.setdefault(
            step if item.output is None or "position" in item.columns else item.output, step
        )
        for step, item in enumerate(items)
    ]


def paid_for(items: Iterable[Item]) -> float:
    """Add up what the items cost as they were drawn, which is less where they shared a prompt."""
    return float(sum(item.columns.get("paid", item.columns.get("cost", 0)) for item in items))


def input_column(name: str) -> str:
    """Name an input's column as it stands beside the items' own, which it must not be taken for."""
    return f"input_{name}" if name in _OF_ITEMS else name
