"""Selecting at a policy's thresholds: from many sequences, or from one as it grows."""

import hashlib
import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from confgen.answers.kinds import UNREAD, AnswerKind, Tally
from confgen.answers.replies import LOWEST_LOGPROB
from confgen.core.data import Array, Provenance, Samples, blocks
from confgen.core.rules import Selection, Selections, Selector, select_all
from confgen.core.rules.stop_scores import OfAnswers, Seen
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
    selector.check(samples)
    chosen = select_all(samples, selector, thresholds, draws, limit_of(selector, source))
    if selector.stop_score and len(short := np.flatnonzero(samples.lengths < source.shortest)):
        for block in blocks(samples, draws, short):
            if (
                going := ~selector.stop_score.stops(block, thresholds[block.examples])
                & ~np.isnan(thresholds[block.examples])
            ).any():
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


class Growing:
    """One example's sequence, as far as it has been generated.

    `wanted` are the steps to generate next: the fewest after which the rule could stop. Any steps
    before them are skipped, and may be added as None.
    """

    def __init__(
        self, selector: Selector, source: Provenance, threshold: float, draws: Array | None
    ) -> None:
        self.selector, self.source, self.threshold, self.draws = selector, source, threshold, draws
        self.scores: list[Score] = []
        self.outputs: list[Any] | None = []
        self._seen, self._tally = Seen(0 if draws is None else float(draws[0])), Tally()
        self.wanted = self._next_steps()

    def holding(self, scores: Iterable[Any], outputs: Iterable[Any] | None) -> Self:
        """With these items, which are not looked at one by one."""
        scores = list(scores)
        if not self.selector.reads_scores and not any(isinstance(one, Mapping) for one in scores):
            outputs = list(scores if outputs is None else outputs)
            scores = [0] * len(outputs)
        self.scores, self.outputs = scores, None if outputs is None else list(outputs)
        return self

    def add(self, item: Any) -> bool:
        """Take one more item, and say whether another is needed."""
        is_pair = isinstance(item, tuple | list) and len(item) == 2
        if len(self.scores) < self.wanted.start:
            item = None, 0
        elif not self.selector.reads_scores and not (is_pair and isinstance(item, tuple)):
            item = item, 0
        elif not is_pair:
            raise Error(f"Expected an (output, score) pair from the generator, not {item!r}.")
        assert self.outputs is not None
        self.outputs.append(item[0])
        self.scores.append(item[1])
        if len(self.scores) >= self.wanted.stop:
            self.wanted = self._next_steps()
        return bool(self.wanted)

    def has_stopped(self) -> bool:
        """Whether the rule stops within the items that it holds."""
        if not self.scores or not self.wanted:
            return not self.wanted
        assert self.selector.stop_score is not None
        (block,) = blocks(self._samples(), self.draws)
        at_limit = block.steps >= (limit_of(self.selector, self.source) or np.inf)
        return at_limit or bool(self.selector.stop_score.stops(block, self.threshold)[0])

    def peak(self) -> float:
        """Return the highest stop score so far, or +∞ if it has had the full run."""
        stop_score, limit = self.selector.stop_score, limit_of(self.selector, self.source)
        if stop_score is None or len(self.scores) == limit:
            return math.inf
        return stop_score.peak(self._caught_up())

    def finish(self) -> Selection:
        if not self.scores:
            abstains = math.isnan(self.threshold)
            if self.selector.stop_score and not abstains:
                raise _ended_early("The sequence", 0, self.source)
            return Selection((), 0, abstains, None if self.outputs is None else ())
        has_stopped = not (self.wanted or math.isnan(self.threshold))
        if has_stopped and (found := self.selector.stopped_on(self._caught_up())):
            item, used = found
            return Selection((item,), used, False, (self._output(item),))
        thresholds = np.array([self.threshold])
        return selected(self._samples(), self.selector, self.source, thresholds, self.draws)[0]

    def _next_steps(self) -> range:
        stop_score, count = self.selector.stop_score, len(self.scores)
        limit = limit_of(self.selector, self.source) or sys.maxsize
        if math.isnan(self.threshold) or count >= limit:
            return range(0)
        if isinstance(stop_score, OfAnswers):
            steps = stop_score.next_steps(self._caught_up(), self.threshold)
            return range(steps.start, min(steps.stop, limit))
        if self.threshold == math.inf:
            return range(count, limit)
        if stop_score and count and stop_score.latest(self._caught_up()) > self.threshold:
            return range(0)
        return range(count, count + 1)

    def _caught_up(self) -> Seen:
        seen, kind = self._seen, self.source.answer or AnswerKind()
        for step in range(len(seen.scores), len(self.scores)):
            if self.selector.compares_answers:
                said = self._answer(step) if kind.needs_column else self._output(step)
                read = kind.given(said) if kind.needs_column else kind.answer(said)
                seen.votes.append(self._tally.add(read))
            named = own if isinstance(own := self.scores[step], Mapping) else {}
            for name in named.keys() - seen.columns.keys():
                seen.columns[name] = [None] * step
            for name, values in seen.columns.items():
                values.append(named.get(name))
            try:
                score = float(self._score(step))
            except (TypeError, ValueError):
                score = math.nan
            if not score < math.inf:
                self._samples()  # It says what is wrong.
            seen.scores.append(LOWEST_LOGPROB if score == -math.inf else score)
        return seen

    def _output(self, step: int) -> Any:
        return None if self.outputs is None else self.outputs[step]

    def _answer(self, step: int) -> Any:
        """The item's own `answer`. Without one, a vote or a cascade takes its output for that."""
        score = self.scores[step]
        named = isinstance(score, Mapping) and "answer" in score
        return score["answer"] if named else self._output(step)  # type: ignore[index]

    def _score(self, step: int) -> Any:
        score, name = self.scores[step], self.source.columns.score
        if not self.selector.reads_scores:
            return 0
        if isinstance(score, Mapping) and name not in score:
            raise Error(f"Each item's scores must include {name!r}.")
        return score[name] if isinstance(score, Mapping) else score

    def _samples(self) -> Samples:
        steps, outputs = range(len(self.scores)), None if self.outputs is None else [self.outputs]
        named = [score if isinstance(score, Mapping) else {} for score in self.scores]
        columns = {name: [[one.get(name) for one in named]] for name in max(named, key=len)}
        if self.selector.compares and self.source.answer != AnswerKind(UNREAD):
            if outputs is None and "answer" not in columns:
                raise Error(f"A {self.selector.name} compares answers. Give the outputs too.")
            columns = {"answer": [[*map(self._answer, steps)]]}
        samples = Samples([[*map(self._score, steps)]], outputs=outputs, columns=columns)
        return samples.read_as(self.source.answer or samples.kind)


class Only(Growing):
    """A sequence whose answer is the item at one step, whatever that is like."""

    def __init__(self, selector: Selector, source: Provenance, step: int) -> None:
        self.selector, self.source, self.step = selector, source, step
        self.scores, self.wanted = [], range(step, step + 1)

    def add(self, item: Any) -> bool:
        self.scores.append(0)
        self.wanted = self.wanted if len(self.scores) <= self.step else range(0)
        return bool(self.wanted)

    def finish(self) -> Selection:
        return Selection((self.step,), 1, False)
