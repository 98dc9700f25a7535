"""Requirements: from the labels of what is picked to one admissibility."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from confgen.core.blocks import Block, gather, scan
from confgen.core.legs import Leg, stretches
from confgen.core.samples import Array
from confgen.errors import Error, check_choice
from confgen.functions import function_name

NAMES = ("any", "all", "at-least", "recall", "precision", "sum")

# Ten labels of 0.1 must reach 1, although their float sum is 0.9999999999999999.
_NEARLY = 1 - 2.0**-40


@dataclass(frozen=True)
class Picked:
    """Summaries of the labels in each selection of a leg, one row a selection."""

    leg: Leg
    labels: Array

    @cached_property
    def count(self) -> Array:
        if self.leg.keep is not None:
            return self._running(np.add, np.ones(self.leg.keep.shape), 0)
        take = np.array(self.leg.take)[:, None]
        return np.minimum(take, 1) if self.leg.alone else take

    @property
    def total(self) -> Array:
        return self._running(np.add, self._ordered, 0)

    @property
    def highest(self) -> Array:
        return self._running(np.maximum, self._ordered, 0)

    @property
    def lowest(self) -> Array:
        return self._running(np.minimum, self._ordered, 1)

    @property
    def _ordered(self) -> Array:
        return gather(self.labels, self.leg.order)

    def _running(self, operation: np.ufunc, values: Array, empty: float) -> Array:
        leg = self.leg
        if leg.keep is not None:
            values = np.where(leg.keep, values, empty)
        most = max(leg.take[0], leg.take[-1])
        rows = np.empty((most + 1, values.shape[1]))
        rows[0] = empty
        if leg.alone:
            rows[1:] = values[:most]
        elif most:
            scan(operation, values[:most], out=rows[1:])
        return rows[leg.take.start :: leg.take.step][: len(leg.take)]


@dataclass(frozen=True)
class Builtin:
    """A requirement that has a name, such as "any" or "recall:0.8"."""

    kind: str
    bar: float | None = None

    @classmethod
    def parse(cls, name: str) -> Builtin:
        kind, colon, text = name.strip().lower().partition(":")
        check_choice("requirement", kind, NAMES)
        if not colon and kind != "at-least":
            return cls(kind)
        try:
            bar = float(text)
        except ValueError:
            bar = np.nan
        share = kind in ("recall", "precision") and 0 < bar <= 1
        if share or (kind == "at-least" and 0 < bar < np.inf):
            return cls(kind, int(bar) if bar.is_integer() else bar)
        raise Error(
            f"Cannot read the requirement {name!r}. Three take a number: at-least:K with K > 0, "
            "and recall:B and precision:B with B in (0, 1]."
        )

    @property
    def name(self) -> str:
        return self.kind if self.bar is None else f"{self.kind}:{self.bar}"

    def value(self, inside: Picked, outside: Picked) -> Array:
        """The admissibility, if picked items have `inside`'s labels and the rest `outside`'s."""
        match self.kind:
            case "any":
                return inside.highest
            case "all":
                return inside.lowest
            case "recall":
                found, whole = inside.total, scan(np.add, outside.labels)[-1]
                if outside is not inside:
                    whole = whole - outside.total + found
                amount = _share(found, whole)
            case "precision":
                amount = _share(inside.total, inside.count)
            case _:
                amount = inside.total
        return amount if self.bar is None else (amount >= self.bar * _NEARLY).astype(float)

    def bounds(self, legs: Iterable[Leg], block: Block) -> Iterator[Scored]:
        labels = block.labels
        missing = np.isnan(labels)
        if not missing.any():
            for leg in legs:
                picked = Picked(leg, labels)
                values = self.value(picked, picked)
                yield leg, values, values
            return
        zeros, ones = np.where(missing, 0, labels), np.where(missing, 1, labels)
        for leg in legs:
            worst, best = Picked(leg, zeros), Picked(leg, ones)
            yield leg, self.value(worst, best), self.value(best, worst)


@dataclass(frozen=True)
class Example:
    """What a judgement may know about the example, beside the picked outputs."""

    id: Any
    input: Any
    reference: Any


@dataclass(frozen=True)
class Judgement:
    """A requirement that judges the picked outputs as a whole, with no labels on the items.

    `function(outputs, example)` returns the admissibility, or None if it cannot tell.
    """

    function: Callable[[list[Any], Example], float | None]


@dataclass(frozen=True)
class OwnRequirement:
    """A user's function of the picked labels, or a `Judgement`."""

    source: Callable[[list[float]], float] | Judgement

    @property
    def kind(self) -> str:
        return "judgement" if isinstance(self.source, Judgement) else "function"

    @property
    def name(self) -> str:
        source = self.source
        return function_name(source.function if isinstance(source, Judgement) else source)

    def bounds(self, legs: Iterable[Leg], block: Block) -> Iterator[Scored]:
        """For a block of one example. A value that cannot be known is NaN."""
        known: dict[tuple[int, ...], float] = {}
        for leg, k in stretches(legs):
            indices = leg.indices(k)
            key = tuple(indices)
            if not leg.abstains and key not in known:
                known[key] = self._call(indices, block)
            value = np.array([[known.get(key, 1.0)]])
            yield Leg.single(leg.start[k, 0], indices, leg.costs()[k], leg.abstains), value, value

    def _call(self, indices: list[int], block: Block) -> float:
        if isinstance(self.source, Judgement):
            value = self.source.function(block.outputs[indices, 0].tolist(), _example(block))
        else:
            labels = block.labels[indices, 0]
            value = None if np.isnan(labels).any() else self.source(labels.tolist())
        try:
            return np.nan if value is None else float(value)
        except (TypeError, ValueError):
            raise Error(f"The requirement {self.name} returned {value!r}, not a number.") from None


@dataclass(frozen=True)
class AsMeasured:
    """The requirement of `Measured` rows, whose labels are the admissibilities."""

    kind = name = "measured"

    def bounds(self, legs: Iterable[Leg], block: Block) -> Iterator[Scored]:
        return ((leg, block.labels, block.labels) for leg in legs)


Scored = tuple[Leg, Array, Array]
"""A leg, with the least and the most admissibility that its missing labels allow."""

Requirement = Builtin | OwnRequirement | AsMeasured
Require = str | Callable[[list[float]], float] | Judgement


def requirement_of(require: Require) -> Requirement:
    if isinstance(require, str):
        return Builtin.parse(require)
    if callable(require) or isinstance(require, Judgement):
        return OwnRequirement(require)
    raise Error(f"`require` must be a name, a function or a Judgement, not {require!r}.")


def _share(part: Array, whole: Array) -> Array:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.fmin(part / whole, 1))  # 0 / 0 is NaN, which fmin reads as 1.


def _example(block: Block) -> Example:
    samples, example = block.samples, int(block.examples[0])
    context = [
        samples.columns.values(name)[samples.offsets[example]]
        if samples.columns.has(name)
        else None
        for name in ("input", "reference")
    ]
    return Example(example if samples.ids is None else samples.ids[example], *context)
