"""Comparing short answers as text."""

from __future__ import annotations

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

LOWEST_LOGPROB = -1000.0
"""The log-probability that a refusal or an empty answer counts as having."""

_NUMBER = r"(?:(?<![\w-])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<!\w)(?=\.\d))(?:\.\d+)?"
_WORD = re.compile(rf"{_NUMBER}(?!\w)|[\w]+[+#]*")
_ARTICLES = ("a", "an", "the")


def words(text: str) -> list[str]:
    """The words without case, accents, punctuation or articles. Numbers keep sign and point."""
    plain = unicodedata.normalize("NFKD", text.casefold().replace("\N{MINUS SIGN}", "-"))
    plain = unicodedata.normalize("NFC", re.sub("[\u0300-\u036f'\u2019]", "", plain))
    # `\w` leaves out the vowel signs of many scripts, so they are spelled out as word characters.
    plain = "".join(f"_{ord(c):x}" if unicodedata.category(c)[0] == "M" else c for c in plain)
    found = [word.replace(",", "") for word in _WORD.findall(plain)]
    return [word for word in found if word not in _ARTICLES] or found or plain.split()


def normalise(text: str) -> str:
    return " ".join(words(text))


def matches(output: str, reference: str) -> bool:
    return words(output) == words(reference)


def contains(output: str, reference: str) -> bool:
    return f" {normalise(reference)} " in f" {normalise(output)} "


def token_f1(output: str, reference: str) -> float:
    ours, theirs = words(output), words(reference)
    return 2 * (Counter(ours) & Counter(theirs)).total() / max(len(ours) + len(theirs), 1)


def last_number(text: str) -> Fraction | None:
    """The last number in the text, such as -1,200.5 or 3/4."""
    found = re.findall(
        rf"({_NUMBER})(?:/(0*[1-9]\d*))?", text[-2000:].replace("\N{MINUS SIGN}", "-")
    )
    if not found:
        return None
    number, divisor = found[-1]
    return Fraction(number.replace(",", "")) / int(divisor or 1)


def references(value: Any) -> list[str]:
    """A reference and its aliases: a list, a JSON list, or text with " | " between them."""
    if isinstance(value, str) and re.fullmatch(r'(?s)\s*\[\s*".*"\s*\]\s*', value):
        try:
            value = json.loads(value)
        except ValueError:
            value = [value]
    parts = (
        value
        if isinstance(value, list | tuple)
        else str("" if value is None else value).split(" | ")
    )
    return [str(part).strip() for part in parts if part is not None and str(part).strip()]


def repeats(outputs: Sequence[str]) -> list[int]:
    """For each output, how many so far say the same, itself included; 0 for an empty one."""
    seen: Counter[str] = Counter()
    counts = []
    for said in map(normalise, outputs):
        seen[said] += bool(said)
        counts.append(seen[said])
    return counts


def sentences(text: str) -> list[str]:
    """The text, split at line ends and after . ! or ? unless that ends an initial or a title."""
    short = r"(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|vs|al)\.)(?<!\b(?:e\.g|i\.e|Mrs)\.)(?<!^\d\.)"
    parts = re.split(rf"(?m){short}(?<=[.!?])\s+(?![a-z\s])|\n", text)
    return [part.strip() for part in parts if part.strip()]


def _numeric(output: str, reference: str, tolerance: float) -> bool:
    ours, theirs = last_number(output), last_number(reference)
    return ours is not None and theirs is not None and abs(ours - theirs) <= tolerance * abs(theirs)


BY_REFERENCE: dict[str, tuple[str, float, Callable[[str, str, float], bool]]] = {
    "match": ("normalised match with a reference", 0, lambda a, b, _: matches(a, b)),
    "contains": ("containing a reference", 0, lambda a, b, _: contains(a, b)),
    "f1": ("token F1 ≥ {:g} with a reference", 0.5, lambda a, b, bar: token_f1(a, b) >= bar),
    "numeric": ("numeric equality with a reference, to a relative {:g}", 0, _numeric),
}
"""Each judge's description, its default `threshold`, and its test of (output, reference, that)."""


def by_reference(name: str, output: str, reference: Any, threshold: float | None = None) -> float:
    _, default, test = BY_REFERENCE[name]
    bar = default if threshold is None else threshold
    return float(any(test(output, alias, bar) for alias in references(reference)))


def judge_in_words(name: str, threshold: float | None = None) -> str:
    template, default, _ = BY_REFERENCE[name]
    return template.format(default if threshold is None else threshold)
