"""Answers, and the scores and labels that follow from a table's text alone, with no model call."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

from confgen.answers import judges, overlap, references
from confgen.answers.kinds import AnswerKind
from confgen.core.data import Array
from confgen.core.data.columns import starts_of
from confgen.errors import Error

NAMES = ("agreement", *judges.NAMES)
_EXAMPLES = 20
"""With this many examples of several items, one answer throughout each is no coincidence."""


def judged(
    judge: judges.ByReference, items: Array, given: Array, where: Callable[[int], str]
) -> Array:
    """The judge's labels; missing where the table has no reference at all."""
    labels = np.full(len(items), np.nan)
    last: Any = None
    for row, (item, reference) in enumerate(zip(items, given, strict=True)):
        if reference is None:
            continue
        if reference != last:
            try:
                aliases = judge.aliases(last := reference)
            except Error as error:
                raise Error(f"{where(row)}: {error}") from None
            label = cache(lambda written, aliases=aliases: judge.label(written, aliases))
        labels[row] = label(references.as_text(item))
    return labels


def refuse_unreadable(answers: Iterable[Any], items: Array, kind: object) -> None:
    """Where no item has an answer, the kind is wrong, and every score or label would be 0."""
    if len(items) >= _EXAMPLES and not any(answers):
        raise Error(
            f"None of the {len(items):,} items has an answer of kind '{kind}'. The first is "
            f"{references.as_text(items[0])[-200:]!r}. Choose another kind with --answer (answer=)."
        )


def refuse_references_as_answers(answers: Array, outputs: Array, lengths: Array) -> None:
    """Many data sets call the right answer `answer`. Taken for the model's, it is always right."""
    if (lengths > 1).sum() < _EXAMPLES or (answers != answers[starts_of(lengths)]).any():
        return
    read, some = AnswerKind().read, np.linspace(0, len(answers) - 1, 200, dtype=int)
    said = ((read(outputs[row]), references.as_text(answers[row])) for row in some)
    if np.mean([not overlap.contains(reply, answer) for reply, answer in said if reply] or 0) > 0.1:
        raise Error(
            "The column 'answer' is the same for all of an example's items, and many outputs do "
            "not say it. It should hold each item's own answer. If it is the right answer, say "
            "so: --column reference=answer (columns= in Python)."
        )
