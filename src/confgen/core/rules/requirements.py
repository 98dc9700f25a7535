"""Requirements: from the labels of what is picked to one admissibility."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from confgen.core.data import Array, Block, Samples, scan
from confgen.core.rules.segments import Segment
from confgen.core.rules.selectors import Selector
from confgen.errors import Error

Scored = tuple[Segment, Array, Array]
"""A segment, with the least and the most admissibility that its missing labels allow."""

ONE_ITEM = "the $item returned is $good"
# Ten labels of 0.1 must reach 1, although their float sum is 0.9999999999999999.
_NEARLY = 1 - 2.0**-40


class Requirement(ABC):
    top: ClassVar[float | None] = 1
    """The highest admissibility; None if only the data can tell."""
    rises: ClassVar[bool] = False
    """Whether picking a further item never lowers it."""
    falls: ClassVar[bool] = False
    """Whether one bad item settles it."""
    reads_unpicked: ClassVar[bool] = False
    against_full_run: ClassVar[bool] = False
    """Whether it is 1 at λ = ∞ by definition, so that it has no ceiling."""
    takes_verdicts: ClassVar[bool] = False
    """Whether a label compares its item with the full run's, in place of saying if it is right."""
    empty_succeeds: ClassVar[bool] = False
    needs_labels: ClassVar[bool] = True
    vectorised: ClassVar[bool] = True
    otherwise: ClassVar[str] = "go wrong"
    """What the examples that fail it may do, in a promise's words."""

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def bounds(self, path: Iterable[Segment], block: Block) -> Iterator[Scored]: ...

    def check(self, selector: Selector) -> None:
        """Refuse a selector with which it has no meaning."""
        if selector.abstains and self.top == np.inf:
            raise Error(
                "An abstention counts as a success, which has no meaning for the requirement "
                f"`{self.name}`. Use at-least:K, or exhausted='keep'."
            )

    def prepared(self, samples: Samples, selector: Selector) -> Samples:
        """The examples as it reads them. Refuses those on which it has no meaning."""
        return samples

    def labels_read(self, samples: Samples, selector: Selector) -> Array:
        """A mask that holds every item whose label it may read."""
        return np.full(len(samples.scores), self.needs_labels)

    def accuracy_labels(self, samples: Samples) -> Array | None:
        """The labels, if they say which items are right and the admissibility does not."""
        return samples.labels if self.against_full_run and not self.takes_verdicts else None

    def subject(self, selector: Selector) -> tuple[str, str]:
        """What is promised: as an event, for 0/1 admissibility, and as a quantity.

        $item, $items and $good stand for the task's own words. A quantity that has $amount is a
        clause about how far admissibility falls short of 1.
        """
        name = f"the requirement {self.name!r}" if selector.selects else "the measured requirement"
        return f"the selection meets {name}", f"the value of {name}"

    @property
    def enough(self) -> float | None:
        """So many good items settle it, if any number does."""
        return None

    def notes(self, selector: Selector, empties_count: bool) -> list[str]:
        """What a policy's sentence must add. `empties_count` if it covers empty outputs."""
        said = "An empty output counts as a success, so the others can fare worse."
        return [said] if empties_count and self.empty_succeeds else []

    def described(self) -> str | dict[str, str]:
        return self.name


@dataclass(frozen=True)
class OfLabels(Requirement):
    """A summary of the picked labels or, with a `bar`, whether the summary reaches it."""

    bar: float | None = None

    kind: ClassVar[str]
    event: ClassVar[str]
    quantity: ClassVar[str]
    highest_bar: ClassVar[float] = 0
    needs_bar: ClassVar[bool] = False

    @abstractmethod
    def summary(self, segment: Segment, inside: Array, outside: Array) -> Array:
        """If the picked items have the labels in `inside`, and the others those in `outside`."""

    @property
    def name(self) -> str:
        return self.kind if self.bar is None else f"{self.kind}:{self.bar}"

    def bounds(self, path: Iterable[Segment], block: Block) -> Iterator[Scored]:
        worst, best = block.label_bounds
        for segment in path:
            low = self._value(segment, worst, best)
            yield segment, low, low if best is worst else self._value(segment, best, worst)

    def _value(self, segment: Segment, inside: Array, outside: Array) -> Array:
        amount = self.summary(segment, inside, outside)
        return amount if self.bar is None else (amount >= self.bar * _NEARLY).astype(float)

    def subject(self, selector: Selector) -> tuple[str, str]:
        if selector.returns_one and self.bar is None and (self.enough or self.falls):
            return ONE_ITEM, "the label of the $item returned"
        part = "all" if self.bar in (None, 1) else f"at least {percent(self.bar or 1)}"
        quantity = self.quantity if self.bar is None else super().subject(selector)[1]
        return self.event.format(bar=self.bar, part=part), quantity


class AnyOf(OfLabels):
    kind, rises, enough = "any", True, 1
    event, quantity = "at least one $item returned is $good", "the highest label returned"

    def summary(self, segment: Segment, inside: Array, outside: Array) -> Array:
        return segment.fold(np.maximum, inside, 0)


class AllOf(OfLabels):
    kind, falls, empty_succeeds = "all", True, True
    event, quantity = "every $item returned is $good", "the lowest label returned"

    def summary(self, segment: Segment, inside: Array, outside: Array) -> Array:
        return segment.fold(np.minimum, inside, 1)


class Total(OfLabels):
    kind, rises, top = "sum", True, np.inf
    event, quantity = "the picked labels sum to at least {bar}", "the sum of the picked labels"

    def summary(self, segment: Segment, inside: Array, outside: Array) -> Array:
        return segment.fold(np.add, inside, 0)


class AtLeast(Total):
    kind, top, highest_bar, needs_bar = "at-least", 1, 1e300, True

    @property
    def enough(self) -> float | None:
        return self.bar


class Recall(OfLabels):
    kind, rises, reads_unpicked, highest_bar = "recall", True, True, 1
    event = "what is returned holds {part} of the $items that are $good"
    quantity = "the share that is returned of the $items that are $good"

    def summary(self, segment: Segment, inside: Array, outside: Array) -> Array:
        found, whole = segment.fold(np.add, inside, 0), scan(np.add, outside)[-1]
        if outside is not inside:
            whole = whole - segment.fold(np.add, outside, 0) + found
        return _share(found, whole)

    def notes(self, selector: Selector, empties_count: bool) -> list[str]:
        return ["An example with nothing to recall counts as a success."]


class Precision(OfLabels):
    kind, empty_succeeds, highest_bar = "precision", True, 1
    event = "{part} of the $items returned are $good"
    quantity = "the share of the $items returned that is $good"

    def summary(self, segment: Segment, inside: Array, outside: Array) -> Array:
        return _share(segment.fold(np.add, inside, 0), segment.size)


REQUIREMENTS = {kind.kind: kind for kind in (AnyOf, AllOf, AtLeast, Recall, Precision, Total)}


def percent(value: float) -> str:
    return f"{round(value * 100, 10):.10g}%"


def _share(part: Array, whole: Array) -> Array:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.fmin(part / whole, 1))  # 0 / 0 is NaN, which fmin reads as 1.
