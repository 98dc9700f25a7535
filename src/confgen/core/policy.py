"""A calibrated rule, and the ways to use it."""

import itertools
import json
from collections.abc import AsyncIterable, Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, cast, overload

import numpy as np

from confgen.core import wording
from confgen.core.data import Array, Column, Samples, Strata, TaskRecord, key_text
from confgen.core.data.answers import answer_counts
from confgen.core.data.frames import is_table, of_tables
from confgen.core.data.provenance import ColumnNames, Provenance, check_same_source
from confgen.core.guarantees import ByWeight, Guarantee, for_weights, keywords_of
from confgen.core.production import Growing, Score, draws_for, selected
from confgen.core.rules import Rule, Selection, Selections, Selector
from confgen.core.threshold import Cutoff
from confgen.errors import Error
from confgen.files import PathLike, write_text

FORMAT = "confgen-policy"
VERSION = 3


@dataclass(frozen=True, repr=False)
class Policy:
    """A selector with its calibrated threshold. Made by `calibrate` or `load`, and immutable.

    `select`, `step`, `run` and `arun` take the example's `group` or `weight` if the policy was
    calibrated with them, and a `key` that makes a tie-breaking draw repeatable for that example.

    >>> policy = confgen.calibrate(confgen.Samples([[0.2, 0.9]] * 20, [[0, 1]] * 20), 0.9)
    >>> policy.threshold, round(policy.level, 2)
    (0.2, 0.78)
    >>> policy.run([("Paris", 0.8), ("Lyon", 0.1)]).outputs
    ('Paris',)
    """

    rule: Rule
    guarantee: Guarantee
    cutoffs: tuple[Cutoff, ...]
    provenance: Provenance

    @property
    def budget(self) -> int:
        """The length of the longest calibration sequence."""
        return self.provenance.budget

    @property
    def columns(self) -> ColumnNames:
        return self.provenance.columns

    @property
    def record(self) -> TaskRecord:
        """The model, prompt, sampling settings, scorer and judge, if a run store told them."""
        return self.provenance.record

    @property
    def selector(self) -> Selector:
        return self.rule.selector

    @property
    def gamma(self) -> float:
        return float(self.guarantee.gamma)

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
        return wording.lowest_level(self.cutoffs)

    @property
    def abstention_rate(self) -> float:
        """The share of the calibration examples that got nothing back."""
        return wording.abstention_rate(self.cutoffs)

    @property
    def promise(self) -> str:
        """What this policy guarantees, in plain words."""
        return wording.sentence(self.rule, self.guarantee, self.cutoffs, self.provenance)

    def __repr__(self) -> str:
        return f"<Policy {self.rule}: {self.promise}>"

    def threshold_for(self, group: Any = None, weight: float | None = None) -> float:
        """The threshold for one example; NaN if its weight is so high that the policy abstains."""
        for role, value in (("group", group), ("weight", weight)):
            if getattr(self.columns, role) and value is None:
                raise Error(f"This policy needs each example's {role}. Pass `{role}=`.")
            self._refuse_unused(role, value)
        if weight is not None and not 0 <= weight < np.inf:
            raise Error(f"The weight must be a finite number, 0 or more, not {weight}.")
        cutoff = self.cutoff_for(None if group is None else key_text(group))
        return float(for_weights(cutoff.threshold, np.array([weight]), 0))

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

    def start(self, group: Any = None, weight: float | None = None, key: Any = None) -> Growing:
        """An empty sequence for one example, which says when it has grown enough."""
        draws = draws_for(self.selector, 1, None if key is None else [key])
        return Growing(self.selector, self.provenance, self.threshold_for(group, weight), draws)

    def select(
        self,
        scores: Iterable[Score | str | None],
        outputs: Iterable[Any] | None = None,
        *,
        group: Any = None,
        weight: float | None = None,
        key: Any = None,
    ) -> Selection:
        """Pick from one complete sequence. For one that is still growing, use `step` or `run`."""
        return self.start(group, weight, key).holding(scores, outputs).finish()

    def step(
        self,
        scores: Iterable[Score | str | None],
        outputs: Iterable[Any] | None = None,
        *,
        group: Any = None,
        weight: float | None = None,
        key: Any = None,
    ) -> Selection | None:
        """Given the sequence so far, return the selection, or None if another item is needed."""
        if self.selector.stop_score is None:
            raise Error(f"{self.selector.name} needs the whole sequence. Use `select`.")
        if not self.selector.random or key is not None:
            growing = self.start(group, weight, key)
        elif self.selector.stop_score.name == "record" and self.rule.monotone == "enforce":
            # A draw of 1 selects as any other does at a higher λ, which enforced curves cover.
            threshold = self.threshold_for(group, weight)
            growing = Growing(self.selector, self.provenance, threshold, np.ones(1))
        else:
            raise Error(
                "This policy breaks ties with one draw for each example, so `step` needs a `key` "
                "that stays the same throughout an example and differs between examples."
            )
        growing = growing.holding(scores, outputs)
        return growing.finish() if growing.has_stopped() else None

    def run(
        self,
        pairs: Iterable[Any] | Callable[[int], Any],
        *,
        group: Any = None,
        weight: float | None = None,
        key: Any = None,
    ) -> Selection:
        """Pull (output, score) pairs until the rule stops, and not one more.

        A vote takes the outputs alone. A function from the step to its pair will do too, and is
        never called for a stage that a cascade skips.
        """
        growing = self.start(group, weight, key)
        if callable(make := pairs):
            pairs = (make(step) if step in growing.wanted else None for step in itertools.count())
        if growing.wanted:
            for pair in cast(Iterable[Any], pairs):
                if not growing.add(pair):
                    break
        return growing.finish()

    async def arun(
        self,
        pairs: AsyncIterable[Any],
        *,
        group: Any = None,
        weight: float | None = None,
        key: Any = None,
    ) -> Selection:
        """`run`, for an asynchronous generator."""
        growing = self.start(group, weight, key)
        if growing.wanted:
            async for pair in pairs:
                if not growing.add(pair):
                    break
        return growing.finish()

    @overload
    def apply(
        self,
        samples: Samples,
        *,
        group: Column | None = None,
        weight: Column | None = None,
        keys: Column | None = None,
    ) -> Selections: ...

    @overload
    def apply(
        self,
        samples: Any,
        *,
        group: Column | None = None,
        weight: Column | None = None,
        keys: Column | None = None,
    ) -> Any: ...

    def apply(
        self,
        samples: Any,
        *,
        group: Column | None = None,
        weight: Column | None = None,
        keys: Column | None = None,
    ) -> Any:
        """Pick from many complete sequences at once. Labels are not needed.

        `Samples` give `Selections`. A pandas, Polars or Arrow table gives its own kind of table:
        the picked rows, with the columns `picked`, `used` and `abstained`. An example that gets
        nothing keeps one row, with only its id and input.

        Groups and weights come from the columns that calibration used, unless they are given.
        """
        if is_table(samples, self.columns.id, self.columns.score):
            return of_tables("applied")(self, samples, group=group, weight=weight, keys=keys)
        samples = self.as_calibrated(samples if isinstance(samples, Samples) else Samples(samples))
        if keys is not None and len(keys) != len(samples):
            raise Error(f"There are {len(keys)} keys for {len(samples)} examples.")
        if keys is not None and self.selector.random and 2 * len(set(map(str, keys))) < len(keys):
            raise Error("Most keys are repeated. One draw for many examples breaks the promise.")
        thresholds = self.thresholds_in(self.strata_of(samples, group, weight))
        draws = draws_for(self.selector, len(samples), keys)
        return selected(samples, self.selector, self.provenance, thresholds, draws)

    def as_calibrated(self, samples: Samples) -> Samples:
        """The examples with this policy's score and kind of answer. Refuses another task's."""
        theirs, score = samples.record, self.columns.score
        if self.columns.cost and samples.columns.has(self.columns.cost):
            samples = samples.costed_by(self.columns.cost)
        rescored = (
            samples.names.get("score", score) != score != "score" and self.selector.reads_scores
        )
        if rescored:
            samples = samples.scored_by(score)
        from_text = not samples.columns.has(score) if rescored else theirs.score_from_text
        theirs = replace(theirs, score_from_text=from_text and self.selector.reads_scores)
        check_same_source(self.record, theirs, score)
        if (read := samples.read_as(self.provenance.answer or samples.kind)) is samples:
            return samples
        if from_text and score == "agreement":
            read.scores, _ = answer_counts(read.answers, read.lengths)
        return read

    def strata_of(
        self, samples: Samples, group: Column | None = None, weight: Column | None = None
    ) -> Strata:
        for role, value in (("group", group), ("weight", weight)):
            self._refuse_unused(role, value)
        group = self.columns.group if group is None else group
        return Strata.of(samples, group, weight=self.columns.weight if weight is None else weight)

    def thresholds_in(self, strata: Strata) -> Array:
        """Each example's threshold."""
        thresholds = np.empty(strata.count)
        for group, members in strata.groups.items():
            threshold = self.cutoff_for(group).threshold
            thresholds[members] = for_weights(threshold, strata.weights, members)
        return thresholds

    def save(self, path: PathLike) -> None:
        """Write the policy as JSON. An existing file is replaced whole, or not at all."""
        text = json.dumps(self.described(), indent=2, ensure_ascii=False, allow_nan=False)
        write_text(path, text + "\n", "policy")

    def described(self) -> dict[str, Any]:
        """The content of its file."""
        source, stop_score = self.provenance, self.selector.stop_score
        cutoffs = [_described(cutoff) for cutoff in self.cutoffs]
        optional = {
            "trust_lengths": source.trust_lengths,
            "inputs": source.inputs,
            "fitted": stop_score and stop_score.numbers(),
            "answer": source.answer and source.answer.described(),
            "process": self.record.described(),
        }
        return {
            "format": FORMAT,
            "version": VERSION,
            "promise": self.promise,
            "threshold": None if self.columns.group else cutoffs[0]["threshold"],
            "gamma": self.gamma,
            "n": self.n,
            "level": self.level,
            **keywords_of(self.guarantee),
            "budget": source.budget,
            "shortest": source.shortest,
            "rule": self.rule.described(),
            "columns": {role: name for role, name in asdict(self.columns).items() if name},
            "cutoffs": cutoffs,
            **{name: value for name, value in optional.items() if value},
        }


def _described(cutoff: Cutoff) -> dict[str, Any]:
    def strict(threshold: float) -> float | str:
        return threshold if np.isfinite(threshold) else str(threshold)

    fields = {name: one for name, one in vars(cutoff).items() if name != "group" or one is not None}
    if not isinstance(threshold := cutoff.threshold, ByWeight):
        return fields | {"threshold": strict(threshold)}
    pairs = [[limit, strict(at)] for limit, at in threshold.pairs]
    return fields | {"threshold": None, "by_weight": pairs}
