"""Scores and labels that follow from a table's text alone, with no model call."""

from __future__ import annotations

import numpy as np

from confgen import text
from confgen.core.samples import Array

NAMES = ("agreement", *text.BY_REFERENCE)


def agreement(outputs: Array, lengths: Array) -> Array:
    """How many of an example's outputs so far say the same."""
    examples = np.split(outputs, np.cumsum(lengths)[:-1])
    counts = (text.repeats([_text(output) for output in example]) for example in examples)
    return np.concatenate(list(counts)).astype(float)


def judged(judge: str, outputs: Array, references: Array) -> Array:
    """The judge's labels; missing where there is no reference."""
    return np.array(
        [
            text.by_reference(judge, _text(output), reference)
            if text.references(reference)
            else np.nan
            for output, reference in zip(outputs, references, strict=True)
        ]
    )


def _text(output: object) -> str:
    return "" if output is None else str(output)
