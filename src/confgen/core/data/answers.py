"""Which of an example's items have the same answer."""

from typing import Any

import numpy as np

from confgen.answers.kinds import EXACT, UNREAD, AnswerKind
from confgen.core.data.columns import Array, Columns, starts_of, steps_of
from confgen.errors import Error


def kind_of(answer: Any, *, in_column: bool) -> AnswerKind:
    """The kind that was asked for. By default, text in outputs, and a column as it stands."""
    if answer is None:
        return AnswerKind(EXACT, in_column=True) if in_column else AnswerKind()
    return AnswerKind.of(answer).from_column() if in_column else AnswerKind.of(answer)


def first_answers(columns: Columns, lengths: Array, kind: AnswerKind) -> Array:
    if kind.kind == UNREAD:
        return steps_of(lengths)
    if not columns.has(kind.source):
        raise Error(
            f"This rule compares the items' answers, which takes their {kind.source!r}, and none "
            "was given."
        )
    cells = columns.values(kind.source).tolist()
    if (keys := kind.keys(cells)) is None:
        return np.fromiter(kind.firsts(cells, lengths.tolist()), np.int64)
    codes, starts = np.array(keys), starts_of(lengths)
    classes = starts * (codes.max() + 2) + codes
    _, firsts, own = np.unique(classes, return_index=True, return_inverse=True)
    return np.where(codes < 0, -1, firsts[own] - starts)


def answer_counts(firsts: Array, lengths: Array) -> tuple[Array, Array]:
    """How many of its example's items have each item's answer: so far, and in all; else 0."""
    classes = np.where(firsts < 0, -1, firsts + starts_of(lengths))
    order = np.argsort(classes, kind="stable")
    _, starts, sizes = np.unique(classes[order], return_index=True, return_counts=True)
    so_far, in_all = np.empty((2, len(order)))
    so_far[order] = np.arange(1, len(order) + 1) - np.repeat(starts, sizes)
    in_all[order] = np.repeat(sizes, sizes)
    return so_far * (firsts >= 0), in_all * (firsts >= 0)
