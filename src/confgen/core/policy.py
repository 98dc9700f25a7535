"""A calibrated rule, and the ways to use it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from confgen.answers.kinds import AnswerKind
from confgen.core import promise, provenance
from confgen.core.accumulators import latest
from confgen.core.blocks import blocks
from confgen.core.cutoffs import Cutoff
from confgen.core.samples import Array, Column, Samples, answer_counts, key_text
from confgen.core.selections import Selection, Selections, select_all
from confgen.core.selectors import Selector
from confgen.core.targets import Target
from confgen.core.traces import Rule
from confgen.core.units import Units, weights_of
from confgen.errors import Error
from confgen.files import PathLike

Score = float | Mapping[str, Any]
"""An item's score, or its columns by name for a policy that looks at several."""


@dataclass(frozen=True)
class ColumnNames:
    """The columns that a policy was calibrated from. None for an option that is not in use."""

    score: str = "score"
    label: str = "admissible"
    id: str = "id"
    group: str | None = None
    cluster: str | None = None
    weight: str | None = None

    @property
    def other_id(self) -> str | None:
        """The id column, unless it has the usual name, which a nested table may leave out."""
        return None if self.id.strip().lower() == "id" else self.id


@dataclass(frozen=True, repr=False)
class Policy:
    """A selector with its calibrated threshold. Made by `calibrate` or `load`, and immutable.

    `select`, `step`, `run` and `arun` take the example's `group` or `weight` if the policy was
    calibrated with them, and a `key` that makes a tie-breaking draw repeatable for that example.
    """

    rule: Rule
    target: Target
    cutoffs: tuple[Cutoff, ...]
    budget: int
    """The longest calibration sequence. See `limit`."""
    shortest: int
    columns: ColumnNames = ColumnNames()
    process_json: str = "null"
    answer: AnswerKind | None = None
    """How answers are read, if the score or the stop score compares them."""
    trust_lengths: bool = False
    inputs: tuple[int, int] | None = None
    """If inputs repeated across the examples: how many were distinct, of how many."""

    @property
    def limit(self) -> int | None:
        """The most items that are looked at; None if sequences end by themselves."""
        return None if self.trust_lengths or self.selector.stop_score is None else self.budget

    @property
    def process(self) -> dict[str, Any] | None:
        """The model, prompt, sampling settings, scorer and judge, if a run store told them."""
        process: dict[str, Any] | None = json.loads(self.process_json)
        return process

    @property
    def selector(self) -> Selector:
        return self.rule.selector

    @property
    def gamma(self) -> float:
        return float(self.target.gamma)

    @property
    def n(self) -> int:
        """The number of examples, or clusters, that calibrated."""
        return sum(cutoff.n for cutoff in self.cutoffs)

    @property
    def threshold(self) -> float:
        """The threshold, which may be −∞. With groups or weights, use `threshold_for`."""
        if self.columns.group or self.columns.weight:
            raise Error("This policy has no single threshold. Use threshold_for(group=, weight=).")
        return self.threshold_for()

    @property
    def level(self) -> float | None:
        """The admissibility that holds with 95% confidence (the lowest group's), if proved."""
        levels = [cutoff.level for cutoff in self.cutoffs if cutoff.level is not None]
        return min(levels) if len(levels) == len(self.cutoffs) else None

    @property
    def abstention_rate(self) -> float:
        """The share of the calibration examples that got nothing back."""
        return sum(cutoff.abstention_rate * cutoff.n for cutoff in self.cutoffs) / self.n

    @property
    def promise(self) -> str:
        """What this policy guarantees, in plain words."""
        return promise.sentence(self)

    def __repr__(self) -> str:
        return f"<Policy {promise.rule_name(self.rule)}: {self.promise}>"

    def threshold_for(self, group: Any = None, weight: float | None = None) -> float:
        """The threshold for one example; NaN if its weight is so high that the policy abstains."""
        for role, value in (("group", group), ("weight", weight)):
            if getattr(self.columns, role) and value is None:
                raise Error(f"This policy needs each example's {role}. Pass `{role}=`.")
            self._refuse_unused(role, value)
        if weight is not None and not 0 <= weight < np.inf:
            raise Error(f"The weight must be a finite number, 0 or more, not {weight}.")
        cutoff = self.cutoff_for(None if group is None else key_text(group))
        return float(cutoff.thresholds(np.array([weight or 0.0]))[0])

    def _refuse_unused(self, role: str, value: Any) -> None:
        if not getattr(self.columns, role) and value is not None:
            raise Error(f"This policy was calibrated without {role}s. Leave out `{role}=`.")

    @cached_property
    def _by_group(self) -> dict[str | None, Cutoff]:
        return {cutoff.group: cutoff for cutoff in self.cutoffs}

    def cutoff_for(self, group: str | None) -> Cutoff:
        if group in self._by_group:
            return self._by_group[group]
        known = ", ".join(repr(cutoff.group) for cutoff in self.cutoffs[:20])
        raise Error(
            f"Group {group!r} was not among the calibration examples, so nothing is promised for "
            f"it. Known groups: {known}. Calibrate again with examples of this group."
        )

    def select(
        self,
        scores: Iterable[Score],
        outputs: Iterable[Any] | None = None,
        *,
        group: Any = None,
        weight: float | None = None,
        key: Any = None,
    ) -> Selection:
        """Pick from one complete sequence. For one that is still growing, use `step` or `run`."""
        return _Growing(self, group, weight, key, scores, outputs).finish()

    def step(
        self,
        scores: Iterable[Score],
        outputs: Iterable[Any] | None = None,
        *,
        group: Any = None,
        weight: float | None = None,
        key: Any = None,
    ) -> Selection | None:
        """Given the sequence so far, return the selection, or None if another item is needed."""
        if self.selector.stop_score is None:
            raise Error(f"{self.selector.name} needs the whole sequence. Use `select`.")
        if self.selector.random and key is None:
            raise Error(
                "This policy breaks ties with one draw for each example, so `step` needs a `key` "
                "that stays the same throughout an example and differs between examples."
            )
        growing = _Growing(self, group, weight, key, scores, outputs)
        return None if growing.wants_more(recheck=True) else growing.finish()

    def run(
        self,
        pairs: Iterable[tuple[Any, Score]],
        *,
        group: Any = None,
        weight: float | None = None,
        key: Any = None,
    ) -> Selection:
        """Pull (output, score) pairs until the rule stops, and not one more."""
        growing = _Growing(self, group, weight, key, (), ())
        if growing.wants_more():
            for pair in pairs:
                if not growing.add(pair):
                    break
        return growing.finish()

    async def arun(
        self,
        pairs: AsyncIterable[tuple[Any, Score]],
        *,
        group: Any = None,
        weight: float | None = None,
        key: Any = None,
    ) -> Selection:
        """`run`, for an asynchronous generator."""
        growing = _Growing(self, group, weight, key, (), ())
        if growing.wants_more():
            async for pair in pairs:
                if not growing.add(pair):
                    break
        return growing.finish()

    def apply(
        self,
        samples: Samples,
        *,
        group: Column | None = None,
        weight: Column | None = None,
        keys: Sequence[Any] | Array | None = None,
    ) -> Selections:
        """Pick from many complete sequences at once. Labels are not needed.

        Groups and weights come from the columns that calibration used, unless they are given.
        """
        names = getattr(samples, "column_names", getattr(samples, "columns", ()))
        if not isinstance(samples, Samples) and {"id", "step", self.columns.score} & {*names}:
            raise Error("Expected Samples, not a table. Use policy.apply(confgen.read(table)).")
        samples = self.as_calibrated(samples if isinstance(samples, Samples) else Samples(samples))
        if keys is not None and len(keys) != len(samples):
            raise Error(f"There are {len(keys)} keys for {len(samples)} examples.")
        if keys is not None and self.selector.random and 2 * len(set(map(str, keys))) < len(keys):
            raise Error("Most keys are repeated. One draw for many examples breaks the promise.")
        draws = self.draws(len(samples), keys)
        return self._select_all(samples, self.thresholds_for(samples, group, weight), draws)

    def as_calibrated(self, samples: Samples) -> Samples:
        """The examples with this policy's score and kind of answer. Refuses another process's."""
        ours, theirs, score = self.process or {}, samples.process or {}, self.columns.score
        rescored = samples.names.get("score", score) != score != "score"
        if rescored:
            samples = samples.scored_by(score)
        from_text = not samples.columns.has(score) if rescored else theirs.get("score_from_text")
        if from_text:
            theirs = {"answer": None, **theirs, "score_from_text": True}
        elif rescored:
            theirs = {**theirs, "score_from_text": False}
        provenance.check_same_source(ours, theirs, score)
        if self.answer is None or (read := samples.read_as(self.answer)) is samples:
            return samples
        if from_text and score == "agreement":
            read.scores, _ = answer_counts(read.answers, read.lengths)
        return read

    def thresholds_for(
        self, samples: Samples, group: Column | None = None, weight: Column | None = None
    ) -> Array:
        """Each example's threshold."""
        for role, value in (("group", group), ("weight", weight)):
            self._refuse_unused(role, value)
        groups, weights = None, np.zeros(len(samples))
        if self.columns.group:
            groups = samples.per_example(self.columns.group if group is None else group)
        if self.columns.weight:
            weights = weights_of(samples, self.columns.weight if weight is None else weight)
        thresholds = np.empty(len(samples))
        for name, members in Units(len(samples), groups).by_group():
            thresholds[members] = self.cutoff_for(name).thresholds(weights[members])
        return thresholds

    def save(self, path: PathLike) -> None:
        """Write the policy as JSON. An existing file is replaced whole, or not at all."""
        from confgen.core import policy_file

        policy_file.save(self, path)

    def draws(self, count: int, keys: Iterable[Any] | None = None) -> Array | None:
        """The tie-breaking draws of `count` examples: fresh, or fixed by their keys."""
        if not self.selector.random:
            return None
        if keys is None:
            return np.random.default_rng().random(count)
        digests = (hashlib.sha256(str(key).encode()).digest() for key in keys)
        return np.array([int.from_bytes(digest[:6]) / 2**48 for digest in digests])

    def _select_all(self, samples: Samples, thresholds: Array, draws: Array | None) -> Selections:
        if self.selector.name == "measured":
            raise Error(
                "This policy was calibrated from measured rows, so it cannot select. Use its "
                "threshold with the selection that you measured."
            )
        stop_score = self.selector.stop_score
        if stop_score is None:
            return select_all(samples, self.selector, thresholds, draws)
        chosen = select_all(samples, self.selector, thresholds, draws, self.limit)
        short = np.flatnonzero((samples.lengths < self.shortest) & (chosen.used == samples.lengths))
        if len(short):
            for block in blocks(samples.take(short), None if draws is None else draws[short]):
                examples = short[block.examples]
                going = stop_score.along(block).max(axis=0) <= thresholds[examples]
                if going.any():
                    name = (
                        "The sequence"
                        if len(samples) == 1
                        else f"In these data, {samples.name(examples[going][0])}"
                    )
                    raise self._ended_early(name, block.steps)
        return chosen

    def _ended_early(self, name: str, count: int) -> Error:
        return Error(
            f"{name} ended after {count} items, before the policy stopped and sooner than any in "
            f"calibration ({self.shortest} items). The promise does not cover it. Generate more "
            "items, or calibrate on sequences that end as production's do."
        )


class _Growing:
    """One example's sequence, as far as it has been generated."""

    def __init__(
        self,
        policy: Policy,
        group: Any,
        weight: float | None,
        key: Any,
        scores: Iterable[Score],
        outputs: Iterable[Any] | None,
    ) -> None:
        self.policy = policy
        self.threshold = policy.threshold_for(group, weight)
        self.draws = policy.draws(1, None if key is None else [key])
        self.scores = list(scores)
        self.outputs = None if outputs is None else list(outputs)

    def add(self, pair: tuple[Any, Score]) -> bool:
        """Take one more item, and say whether another is needed."""
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise Error(f"Expected an (output, score) pair from the generator, not {pair!r}.")
        assert self.outputs is not None
        self.outputs.append(pair[0])
        self.scores.append(pair[1])
        return self.wants_more()

    def wants_more(self, recheck: bool = False) -> bool:
        stop_score = self.policy.selector.stop_score
        if np.isnan(self.threshold):
            return False
        if stop_score is None or not self.scores:
            return True
        if len(self.scores) >= (self.policy.limit or np.inf):
            return False
        (block,) = blocks(self._samples(), self.draws)
        value = stop_score.along(block).max() if recheck else latest(stop_score, block)
        return bool(value <= self.threshold)

    def finish(self) -> Selection:
        if not self.scores:
            abstains = bool(np.isnan(self.threshold))
            if self.policy.selector.stop_score and not abstains:
                raise self.policy._ended_early("The sequence", 0)
            return Selection((), 0, abstains, None if self.outputs is None else ())
        return self.policy._select_all(self._samples(), np.array([self.threshold]), self.draws)[0]

    def _samples(self) -> Samples:
        outputs = None if self.outputs is None else [self.outputs]
        named = [score for score in self.scores if isinstance(score, Mapping)]
        columns = {name: [[one.get(name) for one in named]] for name in named[0]} if named else {}
        if named and self.policy.columns.score not in columns:
            raise Error(f"Each item's scores must include {self.policy.columns.score!r}.")
        scores = columns.get(self.policy.columns.score, [self.scores])
        samples = Samples(scores, outputs=outputs, columns=columns)
        return samples.read_as(self.policy.answer or samples.kind)
