"""Which of these did you mean? Ranks a list of intents by what the user has said so far."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from confgen.answers import references
from confgen.core.data import Array
from confgen.errors import Error
from confgen.formats.store import Item
from confgen.models.calls import Calls
from confgen.models.encoder import load_encoder
from confgen.task.judges import Judge
from confgen.task.templates import column

_REQUEST, _AGREED, _DENIED = 1 / 3, 0.5, -0.25
"""What the request counts beside a reply, and a question that got a yes or a no.

Chosen on the 237 ClariQ topics that the benchmark leaves out. A policy records only the scorer's
name, so other weights need another name.
"""
_YES = re.compile(r"\W*(yes|yeah|yep|sure|correct|right)\b", re.IGNORECASE)
_NO = re.compile(r"\W*(no|nope)\b", re.IGNORECASE)
_UNOPPOSED = 100.0
"""The lead of an intent that is alone in its list."""


class Ranking(NamedTuple):
    names: list[str]
    """The likeliest first."""
    lead: float
    """How far the first is ahead of the second."""


def rank(intents: Mapping[str, str], said: Sequence[str], encoder: str) -> Ranking:
    """Add up each intent's closeness to `said`: the request, then questions and replies in turn."""
    weighted = [(_REQUEST, said[0])]
    for question, reply in zip(said[1::2], said[2::2], strict=True):
        weighted.append((1, reply))
        if weight := _AGREED if _YES.match(reply) else _DENIED if _NO.match(reply) else 0:
            weighted.append((weight, question))
    meant = sum(weight * _vectors(encoder, text)[0] for weight, text in weighted)
    closeness = _vectors(encoder, *intents.values()) @ meant
    order, names = np.argsort(-closeness, stable=True), list(intents)
    lead = closeness[order[0]] - closeness[order[1]] if len(names) > 1 else _UNOPPOSED
    return Ranking([names[place] for place in order], float(lead))


@lru_cache(maxsize=256)
def _vectors(encoder: str, *texts: str) -> Array:
    return load_encoder(encoder)(texts)


def read_intents(given: Any) -> dict[str, str]:
    """Return each intent's text by its name. In a plain list, a text is its own name."""
    with contextlib.suppress(ValueError, RecursionError):
        given = json.loads(given) if isinstance(given, str) else given
    pairs: list[tuple[Any, Any]] = []
    if isinstance(given, Mapping):
        # In a table, each row has the names of all rows, with nulls for those of the others.
        pairs = [(name, text) for name, text in given.items() if text is not None]
    elif isinstance(given, list | tuple):
        pairs = [(text, text) for text in given]
    if not pairs or not all(isinstance(text, str) and text.strip() for _, text in pairs):
        raise Error(
            f"`intents` must be a list of texts, or names with a text each, not {given!r:.60}."
        )
    return dict(sorted((references.as_text(name).strip(), text) for name, text in pairs))


class ByIntent(Judge):
    """Labels a turn by whether the intent that it would choose is the input's `reference`."""

    @property
    def description(self) -> str:
        return "the reference: a request counts as clear if the intent chosen is the one meant"

    def check(self, fields: Mapping[str, Any]) -> None:
        if not _meant(fields):
            raise Error("The reference is empty. Name the intent that was meant, or write 'none'.")

    async def label(self, fields: Mapping[str, Any], item: Item, calls: Calls) -> float:
        return float(item.output in _meant(fields))


def _meant(fields: Mapping[str, Any]) -> list[str]:
    return references.aliases(column(fields, "reference"), bars=False)
