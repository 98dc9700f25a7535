"""An input as numbers: its meaning by a sentence encoder, and its words by their hashes."""

import os
import re
import zlib
from base64 import b64decode, b64encode
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from confgen.core.data import Array
from confgen.functions import digest
from confgen.models.encoder import load_encoder

_BUCKETS, _MOST_WORDS, _BLOCK = 1 << 14, 1500, 500
_SHARPNESS, _OF_WORDS = 2, 0.4
"""How fast likeness falls with the distance in meaning, and what shared words add to it."""
_WORD = re.compile(r"[\u2e80-\u9fff]|\w+|[^\w\s]")


def reading_threads() -> ThreadPoolExecutor:
    return _threads("reading", os.cpu_count(), os.getpid())


def fitting_thread() -> ThreadPoolExecutor:
    return _threads("fitting", 1, os.getpid())


@cache
def _threads(name: str, count: int | None, process: int) -> ThreadPoolExecutor:
    """By process id, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(count, f"confgen {name}")


@dataclass(frozen=True)
class Features:
    input: str
    """A digest that tells different inputs apart."""
    meaning: Array
    words: Array
    """The buckets of its words and of its pairs of words."""

    @classmethod
    def of(cls, text: str, encoder: str | None) -> Self:
        """Read a text. With no encoder, all texts look alike."""
        words = _WORD.findall(text.lower().encode(errors="replace").decode())
        if encoder is None:
            return cls(digest(words), np.zeros(0, np.float16), np.zeros(0, np.uint16))
        terms = dict.fromkeys([*words, *map(" ".join, zip(["", *words], words, strict=False))])
        buckets = {zlib.crc32(term.encode()) % _BUCKETS for term in [*terms][:_MOST_WORDS]}
        meaning = load_encoder(encoder)([text])[0].astype(np.float16)
        return cls(digest(words), meaning, np.array(sorted(buckets), np.uint16))

    @classmethod
    def stored(cls, stored: dict[str, Any]) -> Self:
        meaning = np.frombuffer(b64decode(stored["meaning"]), "<f2")
        return cls(stored["input"], meaning, np.frombuffer(b64decode(stored["words"]), "<u2"))

    def described(self) -> dict[str, str]:
        numbers = {"meaning": self.meaning.astype("<f2"), "words": self.words.astype("<u2")}
        return {name: b64encode(own.tobytes()).decode() for name, own in numbers.items()} | {
            "input": self.input
        }


class Inputs:
    """Many inputs' features, as arrays."""

    def __init__(self, features: Sequence[Features]) -> None:
        self.meanings = np.array([own.meaning for own in features], np.float32)
        counts = np.array([len(own.words) for own in features])
        values = np.repeat(np.maximum(counts, 1) ** -0.5, counts).astype(np.float32)
        places = np.concatenate([own.words for own in features]), np.append(0, counts.cumsum())
        self.words = csr_array((values, *places), (len(features), _BUCKETS))

    def likeness(self, others: "Inputs") -> Array:
        """Say how like each of these is to each of the others, in one row for each of these."""
        alike = self.meanings @ others.meanings.T
        alike -= 1
        alike *= _SHARPNESS
        np.exp(alike, out=alike)
        for start in range(0, alike.shape[1], _BLOCK):
            words = others.words[start : start + _BLOCK].T.toarray(order="C")
            alike[:, start : start + _BLOCK] += _OF_WORDS * (self.words @ words)
        return np.asarray(alike)
