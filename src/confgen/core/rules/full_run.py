"""Requirements that measure one answer against the full run's: what is returned at λ = ∞."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from confgen.answers.kinds import UNREAD, AnswerKind
from confgen.core.data import Array, Block, Samples
from confgen.core.rules.requirements import Requirement, Scored
from confgen.core.rules.segments import Segment
from confgen.core.rules.selections import full_run
from confgen.core.rules.selectors import Selector
from confgen.errors import Error


@dataclass(frozen=True)
class AgainstFullRun(Requirement):
    event: ClassVar[str]
    reads_unpicked = against_full_run = True
    otherwise = "get a worse answer"

    @abstractmethod
    def different(self, segment: Segment, last: Segment, block: Block) -> tuple[Array, Array]:
        """The least and the most admissibility of an answer that is not the full run's."""

    def compared(self, samples: Samples) -> Array:
        """For each item, the step of the first that counts as the same; −1 if no other does."""
        return samples.answers

    def unlike_full_run(self, samples: Samples, selector: Selector) -> Array:
        """Mark the items that do not count as the same as their example's full run."""
        firsts, full = self.compared(samples), full_run(samples, selector).mask
        of_full_run = np.repeat(firsts[full], samples.lengths)
        return np.asarray(~full & ((firsts != of_full_run) | (firsts < 0)))

    def prepared(self, samples: Samples, selector: Selector) -> Samples:
        if samples.answers.max() < 0:
            raise Error(
                "No item has an answer, so all would be the same. Choose another kind of answer: "
                "under [answer] in a task or, for a table, with --answer (answer=)."
            )
        return samples

    def bounds(self, path: Iterable[Segment], block: Block) -> Iterator[Scored]:
        *_, last = path = list(path)
        firsts = block.matrix(self.compared(block.samples))
        firsts = np.where(firsts < 0, np.arange(block.steps)[:, None], firsts)
        for segment in path:
            same = _picked(segment, firsts) == _picked(last, firsts)[-1]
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
        full = selector.full_run
        return f"{self.event} {full}", f"the answer returned is rated $amount below {full}"

    def notes(self, selector: Selector, empties_count: bool) -> list[str]:
        return [
            f"The full run is {selector.full_run}, and may itself be wrong. Accuracy falls below "
            "the full run's by no more than this promise allows."
        ]


class Same(AgainstFullRun):
    name, needs_labels, event = "same", False, "the answer returned is the same as"
    otherwise = "get a different answer"

    def different(self, segment: Segment, last: Segment, block: Block) -> tuple[Array, Array]:
        return (nothing := np.zeros(1)), nothing


class NoWorse(AgainstFullRun):
    name, falls, event = "no-worse", True, "the answer returned is no worse than"

    def different(self, segment: Segment, last: Segment, block: Block) -> tuple[Array, Array]:
        def kept(own: Array, full: Array) -> Array:
            return np.asarray(1 - np.maximum(_picked(last, full)[-1] - _picked(segment, own), 0))

        worst, best = block.label_bounds
        return (least := kept(worst, best)), least if best is worst else kept(best, worst)


class AsGood(AgainstFullRun):
    """Each label is a judge's verdict on its item, beside the full run's.

    Two replies with one answer can differ in quality, so only identical ones need no verdict.
    """

    name, falls, takes_verdicts = "as-good", True, True
    event = "the judge does not find the reply returned clearly worse than"

    def compared(self, samples: Samples) -> Array:
        return samples.replies

    def different(self, segment: Segment, last: Segment, block: Block) -> tuple[Array, Array]:
        worst, best = block.label_bounds
        least = _picked(segment, worst)
        return least, least if best is worst else _picked(segment, best)

    def prepared(self, samples: Samples, selector: Selector) -> Samples:
        has_outputs = samples.columns.has("output")
        if has_outputs or samples.columns.has("answer") or selector.votes:
            samples = super().prepared(samples, selector)
        else:
            samples = samples.read_as(AnswerKind(UNREAD))
        if samples.labels is None:
            return samples
        failed = (samples.labels < 1) & ~self.unlike_full_run(samples, selector)
        if (own := failed & full_run(samples, selector).mask).any():
            raise Error(
                f"The label of {samples.name_item(int(own.argmax()))} is below 1, but that item is "
                f"the full run ({selector.full_run}), which cannot be worse than itself. If labels "
                "say which items are right, use `no-worse`. If they are verdicts beside the last "
                "item, use a cascade, and leave that item's label empty."
            )
        if failed.any() and not has_outputs:
            raise Error(
                f"The verdict on {samples.name_item(int(failed.argmax()))} is that it is worse "
                "than the full run, whose answer it has. Without outputs, equal answers count as "
                "identical replies. Add the column 'output', or leave out the column 'answer'."
            )
        return samples

    def labels_read(self, samples: Samples, selector: Selector) -> Array:
        return self.unlike_full_run(samples, selector)

    def subject(self, selector: Selector) -> tuple[str, str]:
        event, _ = super().subject(selector)
        return event, f"the judge's verdict on the reply returned, beside {selector.full_run},"

    def notes(self, selector: Selector, empties_count: bool) -> list[str]:
        return [
            f"The full run is {selector.full_run}, and may itself be wrong. The promise is about "
            "the judge's opinion."
        ]


def _picked(segment: Segment, values: Array) -> Array:
    return segment.fold(np.maximum, values, np.nan)
