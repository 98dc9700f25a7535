"""Requirements that measure one answer against the full run's: what is returned at λ = ∞."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from confgen.core.data import Array, Block
from confgen.core.rules.requirements import Requirement, Scored
from confgen.core.rules.segments import Segment
from confgen.core.rules.selectors import Selector
from confgen.errors import Error


@dataclass(frozen=True)
class AgainstFullRun(Requirement):
    event: ClassVar[str]
    reads_unpicked = against_full_run = True

    @abstractmethod
    def different(self, segment: Segment, last: Segment, block: Block) -> tuple[Array, Array]:
        """The least and the most admissibility of an answer that is not the full run's."""

    def bounds(self, path: Iterable[Segment], block: Block) -> Iterator[Scored]:
        *_, last = path = list(path)
        for segment in path:
            same = _picked(segment, block.answers) == _picked(last, block.answers)[-1]
            least, most = self.different(segment, last, block)
            low = np.where(same, 1.0, least)
            yield segment, low, low if most is least else np.where(same, 1.0, most)

    def check(self, selector: Selector) -> None:
        if not selector.returns_one or selector.stop_score is None:
            raise Error(
                f"`{self.name}` compares one answer with the full run's, so it needs a selector "
                "that returns one item and can stop early: vote, cascade or first."
            )
        if selector.abstains:
            raise Error(
                f"The full run of a rule that may abstain is no answer, so `{self.name}` cannot "
                "compare with it. Use the requirement `any`, with labels."
            )

    def subject(self, selector: Selector) -> tuple[str, str]:
        return self.event, "1 minus what the label falls short of the full run's"

    def notes(self, selector: Selector, empties_count: bool) -> list[str]:
        return [
            f"The full run is {selector.full_run}, and may itself be wrong. Accuracy falls below "
            "the full run's by at most the share of the other cases."
        ]


class Same(AgainstFullRun):
    name, needs_labels, event = "same", False, "the answer returned is the full run's"

    def different(self, segment: Segment, last: Segment, block: Block) -> tuple[Array, Array]:
        return (nothing := np.zeros(1)), nothing


class NoWorse(AgainstFullRun):
    name, falls, event = "no-worse", True, "the answer returned is no worse than the full run's"

    def different(self, segment: Segment, last: Segment, block: Block) -> tuple[Array, Array]:
        def kept(own: Array, full: Array) -> Array:
            return np.asarray(1 - np.maximum(_picked(last, full)[-1] - _picked(segment, own), 0))

        worst, best = block.label_bounds
        return (least := kept(worst, best)), least if best is worst else kept(best, worst)


class AsGood(AgainstFullRun):
    """Each label is a judge's verdict on its item, beside the full run's."""

    name, falls = "as-good", True
    event = "the judge does not find the reply returned clearly worse than the full run's"

    def different(self, segment: Segment, last: Segment, block: Block) -> tuple[Array, Array]:
        worst, best = block.label_bounds
        return (least := _picked(segment, worst)), least if best is worst else _picked(
            segment, best
        )

    def notes(self, selector: Selector, empties_count: bool) -> list[str]:
        return [f"The full run is {selector.full_run}. The promise is about the judge's opinion."]


def _picked(segment: Segment, values: Array) -> Array:
    return segment.fold(np.maximum, values, np.nan)
