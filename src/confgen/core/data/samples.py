"""Examples and their items, checked once and held as flat arrays."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from confgen.answers.kinds import EXACT, AnswerKind
from confgen.answers.replies import LOWEST_LOGPROB
from confgen.core.data.answers import first_answers, kind_of
from confgen.core.data.columns import (
    Array,
    Columns,
    Given,
    Subset,
    as_numbers,
    as_objects,
    flatten,
    steps_of,
)
from confgen.core.data.costs import check_costs, shared_costs
from confgen.core.data.frames import of_tables
from confgen.core.data.record import TaskRecord
from confgen.errors import Error

POLICY_COLUMNS = ("picked", "used", "abstained")
"""What a policy adds to the rows that it was applied to."""

SAMPLED = "in_label_sample"
"""The column that marks the examples which were drawn for labelling, and so alone calibrate."""

Column = str | Sequence[Any] | Array
"""A column's name, or its values: one for each example."""


class Samples:
    """Examples, each an ordered sequence of scored items.

    `scores`, `labels` and `outputs` are 2-D arrays, or lists of lists of unequal length. A label
    is in [0, 1]; None or NaN means that it is missing. `ids` names the examples. `columns` holds
    anything else, with one value for each example or one list for each example. `answers` gives
    each item's answer as it stands, and `answer` is the kind by which to read or compare them.
    A vote needs only the answers, or the outputs.

    >>> topics = {"topic": ["art", "law"]}
    >>> samples = confgen.Samples([[0.2, 0.9], [0.7]], [[0, 1], [1]], columns=topics)
    >>> samples[:1], samples.summary()["first_right"], samples.to_frame().columns
    (<Samples: 1 labelled examples, 2 items>, 0.5, ['id', 'step', 'score', 'admissible', 'topic'])
    """

    scores: Array
    """Every item's score, example after example."""
    labels: Array | None
    lengths: Array
    ids: Array | None
    columns: Columns
    names: Mapping[str, str]
    """The columns that the score, the label and the id were read from."""
    record: TaskRecord
    """How the items were made and judged, if they come from a run store."""
    kind: AnswerKind
    rows: Array | None = None
    """Each item's row, if these were read from a table whose rows stand in another order."""
    unscored: str | None = None
    """If there are no scores, and zeros stand in: what to tell a user whose rule needs them."""
    shared_costs: Array | None = None
    """What each item saves by being drawn in one request with the item before it, if any does."""
    _taken_from: tuple[Samples, Array] | None = None
    _read: dict[tuple[AnswerKind, str], Array]
    """The answers of each kind. Copies share it, since reading them can take longest of all."""

    def __init__(
        self,
        scores: Any = None,
        labels: Any = None,
        *,
        outputs: Any = None,
        answers: Any = None,
        answer: Any = None,
        ids: Any = None,
        columns: Mapping[str, Any] | None = None,
    ) -> None:
        if scores is None:
            said = outputs if answers is None else answers
            if said is None:
                raise Error("Samples need `scores`, or for a vote `answers` or `outputs`.")
            flat, self.lengths = flatten(said, "answers")
            nested = flat.reshape(len(self), -1) if len(set(self.lengths)) == 1 else None
            if nested is not None:
                outputs, answers = (nested, None) if answers is None else (outputs, nested)
            flat, self.unscored = np.zeros(len(flat)), "These examples have no scores."
        else:
            flat, self.lengths = flatten(scores, "scores")
        self.ids = None if ids is None else _ids(ids, len(self.lengths))
        self.scores = floored(as_numbers(flat, "scores"))
        self.labels = (
            None if labels is None else as_numbers(self._align(labels, "labels"), "labels")
        )
        given = {name: self._spread(values, name) for name, values in (columns or {}).items()}
        if outputs is not None:
            given["output"] = as_objects(self._align(outputs, "outputs"))
        if answers is not None:
            given["answer"] = as_objects(self._align(answers, "answers"))
        self.columns, self.kind = Given(given), kind_of(answer, in_column=answers is not None)
        self.names, self.record, self._read = {}, TaskRecord(), {}
        self.check()

    @classmethod
    def from_flat(
        cls,
        scores: Array,
        labels: Array | None,
        lengths: Array,
        ids: Array | None = None,
        columns: Columns | None = None,
        names: Mapping[str, str] | None = None,
        record: TaskRecord | None = None,
        kind: AnswerKind | None = None,
    ) -> Self:
        """Wrap arrays that are flat already, without checking them."""
        self = cls.__new__(cls)
        self.scores, self.labels, self.lengths, self.ids = scores, labels, lengths, ids
        self.columns, self.names, self._read = columns or Given({}), names or {}, {}
        self.record, self.kind = record or TaskRecord(), kind or AnswerKind()
        return self

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        missing = [True] if self.labels is None else np.isnan(self.labels)
        labelled = (
            "unlabelled"
            if np.all(missing)
            else "partly labelled"
            if np.any(missing)
            else "labelled"
        )
        return f"<Samples: {len(self):,} {labelled} examples, {len(self.scores):,} items>"

    def __getitem__(self, examples: Any) -> Self:
        """Those examples: by a position, a slice, several positions or a mask."""
        return self.take([examples] if isinstance(examples, int | np.integer) else examples)

    def summary(self) -> dict[str, Any]:
        """Counts; and the mean label of all items, of the first ones, and of the best ones."""
        found: dict[str, Any] = {"examples": len(self), "items": len(self.scores)}
        found |= {"shortest": int(self.lengths.min()), "longest": self.budget}
        labels = np.full(len(self.scores), np.nan) if self.labels is None else 1.0 * self.labels
        found["unlabelled"] = int(np.isnan(labels).sum())
        if not found["unlabelled"]:  # Labels that were spared are not a random sample.
            best = np.maximum.reduceat(labels, self.offsets[:-1])
            means = {"right": labels, "first_right": labels[self.offsets[:-1]], "any_right": best}
            found |= {name: float(values.mean()) for name, values in means.items()}
        return found

    def to_frame(self, library: str = "polars") -> Any:
        """One row an item, as `confgen.read` takes it: for "polars", "pandas" or "pyarrow"."""
        return of_tables("to_frame")(self, library)

    @cached_property
    def offsets(self) -> Array:
        """Where each example begins in the flat arrays, and where the last one ends."""
        return np.concatenate([[0], np.cumsum(self.lengths)])

    @cached_property
    def answers(self) -> Array:
        """For each item, the step of its example's first with the same answer; −1 for no answer."""
        if self._taken_from:
            whole, items = self._taken_from
            return np.asarray(whole.answers[items])
        return self._answers_as(self.kind)

    @cached_property
    def replies(self) -> Array:
        """As `answers`, but for whole outputs, to the letter. Without outputs, it is `answers`."""
        if self._taken_from:
            whole, items = self._taken_from
            return np.asarray(whole.replies[items])
        return self._answers_as(AnswerKind(EXACT)) if self.columns.has("output") else self.answers

    def _answers_as(self, kind: AnswerKind) -> Array:
        if (key := (kind, kind.source)) not in self._read:
            self._read[key] = first_answers(self.columns, self.lengths, kind)
        return self._read[key]

    @property
    def steps(self) -> Array:
        """Each item's place in its example."""
        return steps_of(self.lengths)

    @property
    def budget(self) -> int:
        """The length of the longest sequence."""
        return int(self.lengths.max())

    @property
    def logged(self) -> bool:
        """Whether these are what a policy used or returned, rather than whole sequences."""
        return all(map(self.columns.has, POLICY_COLUMNS))

    @cached_property
    def ranks(self) -> Array:
        """Each example's place when sorted by id: seeded choices use it to ignore row order."""
        if self.ids is None:
            return np.arange(len(self))
        keys = [(len(text), text) for text in map(str, self.ids)]
        return np.argsort(sorted(range(len(self)), key=keys.__getitem__))

    def cell(self, name: str, item: int) -> Any:
        """An item's value in a further column; None if there is no such column."""
        return self.columns.values(name)[item] if self.columns.has(name) else None

    def example_of(self, items: Any) -> Array:
        """The examples of items that are given by their places in the flat arrays."""
        return np.asarray(np.searchsorted(self.offsets, items, side="right") - 1)

    def name(self, example: int) -> str:
        """An example as an error message calls it."""
        return f"example {example}" if self.ids is None else f"example {self.ids[example]!r}"

    def name_item(self, item: int) -> str:
        """An item as an error message calls it."""
        example = int(self.example_of(item))
        return f"item {item - self.offsets[example] + 1} of {self.name(example)}"

    def check(self) -> None:
        """Refuse scores that are not finite and labels outside [0, 1]."""
        if not self.lengths.all():
            raise Error(
                f"There are no items in {self.name(int(self.lengths.argmin()))}. If production "
                "can produce nothing, record that as one item with a low score and label 0."
            )
        self.check_finite(self.scores, "score")
        labels = self.labels
        if labels is None or labels.dtype == bool or (labels.min() >= 0 and labels.max() <= 1):
            return
        if len(bad := np.flatnonzero((labels < 0) | (labels > 1))):
            raise Error(
                f"The label of {self.name_item(bad[0])} is {labels[bad[0]]}; "
                "labels must be in [0, 1]."
            )

    def check_finite(self, values: Array, what: str) -> None:
        """Refuse a NaN or an infinity among values that are given for every item."""
        if not (np.isfinite(values.min()) and np.isfinite(values.max())):
            item = int(np.isfinite(values).argmin())
            raise Error(
                f"The {what} of {self.name_item(item)} is {values[item]}; it must be a finite "
                "number. Give a failed item a fixed low score, in production too."
            )

    def per_example(self, column: Column, *, numeric: bool = False) -> Array:
        """One number, or one text, for each example: from a column's name or from given values."""
        if isinstance(column, str):
            items = self.columns.numbers(column) if numeric else self.columns.values(column)
            values = items[self.offsets[:-1]]
            if len(odd := np.flatnonzero(items != np.repeat(values, self.lengths))):
                raise Error(
                    f"Column {column!r} must have one value for each example, but it is missing "
                    f"or different at {self.name_item(odd[0])}."
                )
        else:
            values = as_numbers(as_objects(column), "values") if numeric else as_objects(column)
            if len(values) != len(self):
                raise Error(f"Expected one value for each of {len(self)} examples: {len(values)}.")
        if numeric:
            return values.astype(float)
        texts = np.array([key_text(value) for value in values], dtype=object)
        if len(blank := np.flatnonzero(texts == "")):
            called = repr(column) if isinstance(column, str) else "value"
            raise Error(f"There is no {called} for {self.name(blank[0])}; every example needs one.")
        return texts

    def take(self, examples: Any) -> Self:
        """The examples at the given positions, in a slice, or where a mask is true."""
        chosen = np.asarray(range(len(self))[examples] if isinstance(examples, slice) else examples)
        if chosen.dtype == bool:
            chosen = np.arange(len(self))[chosen]
        if not len(chosen):
            raise Error("There are no examples in this selection.")
        lengths = self.lengths[chosen]
        chosen = chosen % len(self)
        ends = np.cumsum(lengths)
        items = np.repeat(self.offsets[chosen] - (ends - lengths), lengths) + np.arange(ends[-1])
        part = self.from_flat(
            self.scores[items],
            None if self.labels is None else self.labels[items],
            lengths,
            chosen.astype(object) if self.ids is None else self.ids[chosen],
            Subset(self.columns, items),
            self.names,
            self.record,
            self.kind,
        )
        part._taken_from, part.unscored = (self, items), self.unscored
        part.shared_costs = None if self.shared_costs is None else self.shared_costs[items]
        return part

    def sampled(self) -> Self:
        """The examples that were drawn for labelling; all, if none were."""
        if not self.columns.has(SAMPLED):
            return self
        return self.take(self.per_example(SAMPLED, numeric=True) == 1)

    def read_as(self, kind: AnswerKind) -> Self:
        """The same examples with another kind of answer."""
        if kind == self.kind and kind.source == self.kind.source:
            return self
        other = copy.copy(self)
        for cached in ("answers", "replies"):
            vars(other).pop(cached, None)
        other.kind, other._taken_from = kind, None
        return other

    def scored_by(self, name: str) -> Self:
        """The same examples with another column as their score."""
        other = copy.copy(self)
        other.scores, other.unscored = floored(self.columns.numbers(name)), None
        other.names = {**self.names, "score": name}
        other.check_finite(other.scores, repr(name))
        return other

    def costed_by(self, name: str | None) -> Self:
        """The same examples with that column as their costs; by default `cost`, if it is whole."""
        column = name or "cost"
        try:
            check_costs(costs := self.columns.numbers(column), column, self.name_item)
            shared = None
            if column.casefold() == "cost":
                shared = shared_costs(costs, self.columns, self.offsets[:-1], self.name_item)
        except Error as error:
            if name:
                raise
            if self.columns.has(column):
                warnings.warn(f"Costs are left out. {error}", stacklevel=1)
            return self
        other = copy.copy(self)
        other.names, other.shared_costs = {**self.names, "cost": column}, shared
        return other

    @property
    def costs(self) -> Array | None:
        return self.columns.numbers(self.names["cost"]) if "cost" in self.names else None

    def _align(self, nested: Any, what: str) -> Array:
        flat, lengths = flatten(nested, what)
        if len(lengths) != len(self):
            raise Error(f"There are {what} for {len(lengths)} examples but scores for {len(self)}.")
        if len(odd := np.flatnonzero(lengths != self.lengths)):
            at = odd[0]
            raise Error(
                f"There are {lengths[at]} {what} but {self.lengths[at]} scores in {self.name(at)}."
            )
        return flat

    def _spread(self, values: Any, name: str) -> Array:
        rows = as_objects(values)
        if len(rows) != len(self):
            raise Error(f"Column {name!r} has {len(rows)} entries for {len(self)} examples.")
        if name != "reference" and isinstance(rows[0], list | tuple | np.ndarray):
            return self._align(values, f"values of {name!r}")
        return np.repeat(rows, self.lengths)


def floored(scores: Array) -> Array:
    """A log-probability of −∞ is the lowest that providers give, here as in a live run."""
    if not len(scores) or scores.min() != -np.inf:
        return scores
    return np.where(scores == -np.inf, LOWEST_LOGPROB, scores)


def key_text(value: object) -> str:
    """A group or a cluster as text, so that 7, 7.0 and "7" are the same one."""
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _ids(ids: Any, count: int) -> Array:
    names = np.fromiter(ids.tolist() if isinstance(ids, np.ndarray) else ids, object)
    if len(names) != count or len(set(names)) != count:
        raise Error(f"Expected {count} different ids, one for each example.")
    return names
