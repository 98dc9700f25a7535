"""A table with one row an item, each example's items together and in order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from confgen.answers.judges import ByReference
from confgen.answers.kinds import PASS_IT, AnswerKind
from confgen.core.data import POLICY_COLUMNS, TaskRecord
from confgen.core.data.answers import answer_counts, first_answers, kind_of
from confgen.core.data.columns import Array, as_objects, steps_of
from confgen.core.data.samples import Samples, floored
from confgen.errors import Error
from confgen.files import reading_as
from confgen.tables import cells, derived
from confgen.tables.frames import Frame, find, fold, lacking, renamed, require
from confgen.tables.identity import refuse_merged
from confgen.tables.nesting import lists_from_text, one_row_an_item
from confgen.tables.sources import open_frame

STANDARD = ("id", "step", "score", "admissible", "input", "output", "answer", "reference")
_PICKED = " This table holds what a policy picked, and this needs whole sequences."


def read(
    source: Any,
    *,
    score: str = "score",
    label: str | None = None,
    id: str | None = None,
    references: Any = None,
    answer: Any = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> Samples:
    """Read examples from a file, or from a pandas, Polars or Arrow table.

    The table has one row an item, or one row an example with lists in its columns. `score`, `label`
    and `id` name columns; the last two are "admissible" and "id" by default. Labels may be absent,
    and so may the scores of a table with answers or outputs, for a vote.

    Where no such column exists, the score "agreement" is worked out from the outputs, and the
    labels "match", "contains", "f1" and "numeric" from the references. `references` is a table of
    the examples' further columns, by `id`, for a source that lacks them. `answer` is the kind of
    answer that these and `auto` compare: a name such as "number", a function or an `AnswerKind`.
    `columns` says what the table calls any other column, as in {"reference": "answer"}. `encoding`
    is that of a text file that is not UTF-8, such as "cp1250"; without it, it is guessed.

    >>> confgen.read({"id": [1, 1, 2], "score": [0.2, 0.9, 0.7], "admissible": ["no", "yes", "no"]})
    <Samples: 2 labelled examples, 3 items>
    """
    with reading_as(encoding):
        table = Table.open(source, score, id, label, references=references, columns=columns)
    return table.read_as(answer).samples(score, label)


@dataclass(frozen=True)
class Table:
    """Examples stand in the order in which they first appear in the source."""

    frame: Frame
    ids: Array
    lengths: Array
    id_name: str
    rows: Array | None = None
    """Each item's place in the source, if it has one row an item, in another order."""
    answer: AnswerKind | None = None
    """The kind that was asked for, if any."""
    parsed: dict[tuple[str, str], Array] = field(default_factory=dict)
    present: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def open(
        cls,
        source: Any,
        lead: str,
        id: str | None = None,
        *others: str | None,
        references: Any = None,
        columns: Mapping[str, str] | None = None,
    ) -> Table:
        """Open a table in which column `lead` has a value for each item."""
        expected = [
            name for name in (*STANDARD, lead, id, *others, *(columns or {}).values()) if name
        ]
        if references is None:
            return cls.of(renamed(open_frame(source, expected), columns or {}), lead, id)
        given = open_frame(references, ["id", "input", "reference"])
        ids = cells.texts(given, require(given, "id"))
        frame = _joined(open_frame(source, expected, ids.to_list()), given, ids, id)
        return cls.of(renamed(frame, columns or {}), lead, id)

    @classmethod
    def of(cls, frame: Frame, lead: str, id: str | None) -> Table:
        said = find(frame, "answer") or find(frame, "output")
        from_text = lead in derived.NAMES or (lead == "score" and (frame.is_log or said))
        if from_text and not find(frame, lead):
            lead = "answer" if find(frame, "answer") and not find(frame, "output") else "output"
        lead = require(frame, lead)
        frame = frame if fold(lead) in ("output", "answer") else lists_from_text(frame, lead)
        if listed := frame.data[lead].dtype.is_nested():
            if id is None and find(frame, "id") is None:
                frame = replace(frame, data=frame.data.with_row_index("id"))
            frame = one_row_an_item(frame, lead, require(frame, id or "id"))
        return cls._sorted(frame, require(frame, id or "id"), listed)

    @classmethod
    def _sorted(cls, frame: Frame, id_name: str, listed: bool) -> Table:
        ids = cells.texts(frame, id_name)
        if (blank := ids == "").any():
            raise Error(f"{frame.where(blank.arg_true()[0])}: there is no {id_name!r}.")
        runs = ids.rle_id().to_numpy()
        starts = np.flatnonzero(np.diff(runs, prepend=-1))
        heads = pl.DataFrame({"id": ids.gather(starts), "row": starts})
        examples = heads.select(pl.col("row").first().over("id")).to_series().to_numpy()[runs]
        step_name = find(frame, "step")
        steps = _steps(frame, step_name) if step_name else np.arange(len(ids))
        ahead, order = np.diff(examples), np.arange(len(ids))
        if moved := bool(((ahead < 0) | ((ahead == 0) & (np.diff(steps) < 0))).any()):
            order = np.lexsort((steps, examples))
        if not step_name and not listed:
            refuse_merged(frame, ids, examples, order)
        if moved:
            frame = replace(frame, data=frame.data[order], rows=frame.rows[order])
        counts = np.bincount(examples)
        names = ids.gather(firsts := np.flatnonzero(counts)).to_numpy().astype(object)
        has_rows = moved and not listed and not frame.is_log
        table = cls(frame, names, counts[firsts], id_name, order if has_rows else None)
        if step_name:
            table._check_steps(steps[order])
        return table

    def read_as(self, answer: Any) -> Table:
        """The same table with this kind of answer; None is the table's own."""
        return self if answer is None else replace(self, answer=AnswerKind.of(answer), parsed={})

    @cached_property
    def kind(self) -> AnswerKind:
        if recorded := self.frame.record.answer:
            return self.answer or AnswerKind.of(recorded)
        return kind_of(self.answer, in_column=self.has("answer"))

    def has(self, name: str) -> bool:
        if name not in self.present:
            self.present[name] = self._has(name)
        return self.present[name]

    def names(self) -> list[str]:
        return self.frame.data.columns

    def _has(self, name: str) -> bool:
        column = find(self.frame, name)
        if column is None:
            return False
        values = self.frame.data[column]
        empty = values.fill_null("") == "" if values.dtype == pl.String else values.is_null()
        return not empty.all()

    def numbers(self, name: str) -> Array:
        if ("numbers", name) not in self.parsed:
            self.parsed["numbers", name] = self._numbers(name)
        return self.parsed["numbers", name]

    def _numbers(self, name: str) -> Array:
        if name == "tokens" and self.frame.record.generator is not None:
            self._refuse_shared_tokens()
        if not self._is_derived(name):
            return cells.numbers(self.frame, require(self.frame, name))
        source = self.kind.source
        for needed in [source] if name == "agreement" else [source, "reference"]:
            if needed == "answer" and self.kind.name and not self.has(needed):
                raise Error(f"Answers are read by the function {self.kind.name}. {PASS_IT}")
            if not self.has(needed):
                raise Error(
                    f"{name!r} is worked out from the column {needed!r}, which {self.frame.source} "
                    "lacks. References can come from another table, with --references."
                )
        if name == "agreement":
            firsts = first_answers(self, self.lengths, self.kind)
            derived.refuse_unreadable(firsts >= 0, self.values(source), self.kind)
            return answer_counts(firsts, self.lengths)[0]
        judge = ByReference(name, self.kind)
        derived.refuse_unreadable(
            map(judge.read, self.values(source)),
            self.values(source),
            "number" if name == "numeric" else self.kind,
        )
        return derived.judged(judge, self.values(source), self.values("reference"), self.where)

    def _refuse_shared_tokens(self) -> None:
        if find(self.frame, "tokens") and self.frame.data["tokens"].null_count():
            raise Error(
                f"{self.frame.source} does not know each item's 'tokens', as production would: a "
                "server counts them for a whole batch. Collect into a new store with batch = 1 "
                "under [model], or with a likelihood scorer."
            )

    def _is_derived(self, name: str) -> bool:
        return name in derived.NAMES and find(self.frame, name) is None

    def values(self, name: str, items: Array | None = None) -> Array:
        if items is not None:
            if name == "answer" or ("values", name) in self.parsed:
                return np.asarray(self.values(name)[items])
            return as_objects(self.frame.data[require(self.frame, name)].gather(items).to_list())
        if ("values", name) not in self.parsed:
            column = self.frame.data[require(self.frame, name)]
            self.parsed["values", name] = np.fromiter(column.to_list(), object, len(column))
            if name == "answer" and self.frame.record == TaskRecord() and self.has("output"):
                answers, outputs = self.parsed["values", name], self.values("output")
                derived.refuse_references_as_answers(answers, outputs, self.lengths)
        return self.parsed["values", name]

    def samples(self, score: str, label: str | None = None, *, labelled: bool = True) -> Samples:
        """The checked scores and, if `labelled` and the table has any, the labels."""
        if self.frame.is_log and score == "score" and not self.has("score"):
            score = "logprob" if self.has("logprob") else "agreement"
        if self.frame.is_log and label in (None, "admissible") and not self.has("admissible"):
            label = "match" if label or self.has("reference") else None
        unscored = (
            None if score != "score" or find(self.frame, score) else lacking(self.frame, score)
        )
        scores = np.zeros(self.lengths.sum()) if unscored else floored(self.numbers(score))
        self._refuse(~np.isfinite(scores), score, "every item needs a finite score")
        labels = None
        if labelled and (label or find(self.frame, "admissible")):
            labels = self.labels(label or "admissible")
        names = {"score": score, "label": label or "admissible", "id": self.id_name}
        record = self._record(score, names["label"], labelled)
        samples = Samples.from_flat(
            scores, labels, self.lengths, self.ids, self, names, record, self.kind
        )
        samples.rows, samples.unscored = self.rows, unscored
        return samples

    def _record(self, score: str, label: str, labelled: bool) -> TaskRecord:
        """Add to the source's record what was worked out here, from the text."""
        record = self.frame.record
        if fold(label) != "admissible" or self.has("admissible (input)"):
            outdated = tuple(part for part in record.outdated if part != "labels")
            record = replace(record, judged_by=None, outdated=outdated)
        if is_judged := labelled and self._is_derived(label):
            judge = ByReference(label, self.kind).description
            record = replace(record, judged_by=judge, label_from_text=True)
        if is_scored := self._is_derived(score):
            record = replace(record, score_from_text=True)
        if (is_judged or is_scored) and record.generator is None:
            record = replace(record, answer=self.kind.described())
        return record

    def labels(self, name: str) -> Array:
        labels = self.numbers(name)
        self._refuse((labels < 0) | (labels > 1), name, "a label must be in [0, 1], or yes or no")
        return labels

    def where(self, item: int) -> str:
        example = np.searchsorted(np.cumsum(self.lengths), item, side="right")
        return f"{self.frame.where(item)} (example {self.ids[example]!r})"

    def _refuse(self, bad: Array, name: str, expected: str) -> None:
        if bad.any():
            item = int(np.flatnonzero(bad)[self.frame.rows[bad].argmin()])
            value = self.frame.data[require(self.frame, name)][item]
            shown = "empty" if value in (None, "") else repr(value)
            others = f" ({bad.sum() - 1:,} more like it)" if bad.sum() > 1 else ""
            raise Error(f"{self.where(item)}: {name!r} is {shown}, but {expected}{others}.")

    def _check_steps(self, steps: Array) -> None:
        position = steps_of(self.lengths)
        expected = position + min(steps.min(), 1)
        if (wrong := steps != expected).any():
            item = int(wrong.argmax())
            if position[item] and steps[item] == steps[item - 1]:
                earlier = f"{self.frame.unit} {self.frame.rows[item - 1]}"
                problem = f"step {steps[item]} is repeated from {earlier}"
            else:
                problem = f"there is a gap in the steps: step {expected[item]} is missing"
            raise Error(
                f"{self.where(item)}: {problem}. Each example's steps must count up by one, all "
                f"from 0 or all from 1.{_PICKED * all(map(self.has, POLICY_COLUMNS))}"
            )


def _joined(frame: Frame, given: Frame, ids: pl.Series, id: str | None) -> Frame:
    """The frame, with those columns of `given` that it lacks; `ids` are `given`'s."""
    if (repeated := ~ids.is_first_distinct()).any():
        raise Error(f"{given.where(repeated.arg_true()[0])}: this id is repeated.")
    rows = cells.texts(frame, require(frame, id or "id")).replace_strict(
        ids, pl.int_range(len(ids), eager=True), default=None
    )
    if rows.null_count():
        raise Error(f"{frame.where(rows.is_null().arg_true()[0])}: {given.source} lacks this id.")
    own = given.data.rename(lambda name: "input_answer" if fold(name) == "answer" else name)
    new = [column.gather(rows) for column in own if find(frame, column.name) is None]
    return replace(frame, data=frame.data.with_columns(new))


def _steps(frame: Frame, name: str) -> Array:
    steps = cells.numbers(frame, name)
    if (bad := ~((steps >= 0) & (steps < 2**53) & (steps == np.floor(steps)))).any():
        row, is_picked = int(bad.argmax()), all(find(frame, one) for one in POLICY_COLUMNS)
        raise Error(
            f"{frame.where(row)}: {name!r} is {frame.data[name][row]!r}, but a step must be a "
            f"whole number, 0 or more.{_PICKED * is_picked}"
        )
    return steps.astype(np.int64)
