"""Columns with one value an item, from the arrays and lists that users give."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from confgen.errors import Error

Array = NDArray[Any]


class Columns(Protocol):
    """Further columns, with one value an item. Each is parsed only when it is asked for."""

    def names(self) -> list[str]: ...

    def has(self, name: str) -> bool: ...

    def numbers(self, name: str) -> Array: ...

    def values(self, name: str, items: Array | None = None) -> Array:
        """Of all the items, or of those."""


@dataclass(frozen=True)
class Given:
    arrays: Mapping[str, Array]

    def names(self) -> list[str]:
        return list(self.arrays)

    def has(self, name: str) -> bool:
        return name in self.arrays

    def numbers(self, name: str) -> Array:
        return as_numbers(self.values(name), f"values of {name!r}")

    def values(self, name: str, items: Array | None = None) -> Array:
        if name not in self.arrays:
            known = ", ".join(self.arrays) or "none"
            raise Error(f"There is no column {name!r}. Columns given beside the scores: {known}.")
        return self.arrays[name] if items is None else self.arrays[name][items]


@dataclass(frozen=True)
class Subset:
    whole: Columns
    items: Array
    taken: dict[tuple[str, str], Array] = field(default_factory=dict)

    def names(self) -> list[str]:
        return self.whole.names()

    def has(self, name: str) -> bool:
        return self.whole.has(name)

    def numbers(self, name: str) -> Array:
        if ("numbers", name) not in self.taken:
            self.taken["numbers", name] = self.whole.numbers(name)[self.items]
        return self.taken["numbers", name]

    def values(self, name: str, items: Array | None = None) -> Array:
        if items is not None:
            return self.whole.values(name, self.items[items])
        if ("values", name) not in self.taken:
            self.taken["values", name] = self.whole.values(name, self.items)
        return self.taken["values", name]


def flatten(nested: Any, what: str) -> tuple[Array, Array]:
    """All the items in one array, and the number in each example."""
    if hasattr(nested, "to_numpy"):
        nested = nested.to_numpy()
    if isinstance(nested, np.ma.MaskedArray):
        nested = np.ma.filled(nested.astype(float), np.nan)
    if isinstance(nested, np.ndarray) and nested.ndim == 2 and nested.size:
        return np.asarray(nested).reshape(-1), np.full(len(nested), nested.shape[1])
    try:
        rows = list(nested)
        if any(isinstance(row, str | bytes | Mapping) for row in rows):
            raise TypeError
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    except TypeError:
        raise Error(
            f"The {what} must be a 2-D array, or a list with one list for each example."
        ) from None
    if not rows:
        raise Error(f"There are no examples in the {what}.")
    if all(isinstance(row, np.ndarray) and row.ndim == 1 for row in rows):
        return np.concatenate(rows), lengths
    items = (item for row in rows for item in row)
    return np.fromiter(items, object, int(lengths.sum())), lengths


def starts_of(lengths: Array) -> Array:
    """For each item, where its example begins in the flat arrays."""
    return np.repeat(np.cumsum(lengths) - lengths, lengths)


def steps_of(lengths: Array) -> Array:
    """Each item's place in its example."""
    return np.asarray(np.arange(lengths.sum()) - starts_of(lengths))


def as_objects(values: Any) -> Array:
    return values if isinstance(values, np.ndarray) else np.fromiter(values, object)


def as_numbers(flat: Array, what: str) -> Array:
    if flat.dtype.kind in "biuf":
        return flat
    try:
        return flat.astype(float)
    except (TypeError, ValueError) as error:
        raise Error(f"The {what} must be numbers: {error}.") from None
