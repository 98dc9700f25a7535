"""Selecting at a policy's thresholds: from many sequences, or from one as it grows."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from confgen.core.data import Array, Provenance, Samples, blocks
from confgen.core.rules import Selection, Selections, Selector, select_all
from confgen.errors import Error

Score = float | Mapping[str, Any]
"""An item's score, or its columns by name for a policy that looks at several."""


def draws_for(selector: Selector, count: int, keys: Iterable[Any] | None) -> Array | None:
    """The tie-breaking draws of `count` examples: fresh, or fixed by their keys."""
    if not selector.random:
        return None
    if keys is None:
        return np.random.default_rng().random(count)
    digests = (hashlib.sha256(str(key).encode()).digest() for key in keys)
    return np.array([int.from_bytes(digest[:6]) / 2**48 for digest in digests])


def limit_of(selector: Selector, source: Provenance) -> int | None:
    """The most items that are looked at; None if sequences end by themselves."""
    return None if source.trust_lengths or selector.stop_score is None else source.budget


def selected(
    samples: Samples, selector: Selector, source: Provenance, thresholds: Array, draws: Array | None
) -> Selections:
    """Refuses a sequence that ends before the rule stops, and sooner than any in calibration."""
    if not selector.selects:
        raise Error(
            "This policy was calibrated from measured rows, so it cannot select. Use its "
            "threshold with the selection that you measured."
        )
    chosen = select_all(samples, selector, thresholds, draws, limit_of(selector, source))
    if selector.stop_score and len(short := np.flatnonzero(samples.lengths < source.shortest)):
        for block in blocks(samples, draws, short):
            if (going := selector.stop_score.peaks(block)[-1] <= thresholds[block.examples]).any():
                name = f"In these data, {samples.name(block.examples[going][0])}"
                name = name if len(samples) > 1 else "The sequence"
                raise _ended_early(name, block.steps, source)
    return chosen


def _ended_early(name: str, count: int, source: Provenance) -> Error:
    return Error(
        f"{name} ended after {count} items, before the policy stopped and sooner than any in "
        f"calibration ({source.shortest} items). The promise does not cover it. Generate more "
        "items, or calibrate on sequences that end as production's do."
    )


@dataclass
class Growing:
    """One example's sequence, as far as it has been generated."""

    selector: Selector
    source: Provenance
    threshold: float
    draws: Array | None
    scores: list[Score] = field(default_factory=list)
    outputs: list[Any] | None = field(default_factory=list)

    def holding(self, scores: Iterable[Score], outputs: Iterable[Any] | None) -> Self:
        self.scores, self.outputs = list(scores), None if outputs is None else list(outputs)
        return self

    def add(self, pair: tuple[Any, Score]) -> bool:
        """Take one more item, and say whether another is needed."""
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise Error(f"Expected an (output, score) pair from the generator, not {pair!r}.")
        assert self.outputs is not None
        self.outputs.append(pair[0])
        self.scores.append(pair[1])
        return self.wants_more()

    def wants_more(self, recheck: bool = False) -> bool:
        stop_score = self.selector.stop_score
        if np.isnan(self.threshold):
            return False
        if stop_score is None or not self.scores:
            return True
        if len(self.scores) >= (limit_of(self.selector, self.source) or np.inf):
            return False
        (block,) = blocks(self._samples(), self.draws)
        value = stop_score.peaks(block)[-1, 0] if recheck else stop_score.latest(block)
        return bool(value <= self.threshold)

    def finish(self) -> Selection:
        if not self.scores:
            abstains = bool(np.isnan(self.threshold))
            if self.selector.stop_score and not abstains:
                raise _ended_early("The sequence", 0, self.source)
            return Selection((), 0, abstains, None if self.outputs is None else ())
        thresholds = np.array([self.threshold])
        return selected(self._samples(), self.selector, self.source, thresholds, self.draws)[0]

    def _samples(self) -> Samples:
        outputs = None if self.outputs is None else [self.outputs]
        named = [score for score in self.scores if isinstance(score, Mapping)]
        columns = {name: [[one.get(name) for one in named]] for name in named[0]} if named else {}
        if named and self.source.columns.score not in columns:
            raise Error(f"Each item's scores must include {self.source.columns.score!r}.")
        scores = columns.get(self.source.columns.score, [self.scores])
        samples = Samples(scores, outputs=outputs, columns=columns)
        return samples.read_as(self.source.answer or samples.kind)
