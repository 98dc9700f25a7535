"""Every example's curve under one rule."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from confgen.core.curves.outcomes import OutcomeTable
from confgen.core.curves.step_functions import StepFunctions, step_functions
from confgen.core.curves.sums import Steps, Summands, Sums, Terms
from confgen.core.data import Array, Samples, Strata, blocks
from confgen.core.rules import AnyOf, Rule


@dataclass(frozen=True)
class Curves:
    """Curves that are `reusable` are kept and sorted once, to serve many sums and look-ups.

    Otherwise each sum passes through them block by block, and holds little more than their steps.
    """

    samples: Samples
    rule: Rule
    strata: Strata
    draws: Array | None = None
    cut: Array | None = None
    """Marks the sequences that may have been cut short."""
    reusable: bool = False
    limit: int | None = None
    _summands: dict[Terms, Summands] = field(default_factory=dict, init=False)

    def sums(self, members: Array, terms: Terms = lambda *_: {}) -> Sums:
        """The sums over the examples at the ascending `members`."""
        own, shares = self.strata.shares(members), None
        if own is not None or self.reusable:
            shares = np.zeros(len(self.samples))
            shares[members] = 1 if own is None else own
        n = len(members) if own is None else round(own.sum())
        if not self.reusable:
            summands = Summands(self.computed(members), self.rule, terms, partial(Steps, shares))
            return summands.sums(n, len(members))
        if terms not in self._summands:
            steps = partial(Steps, reusable=True)
            self._summands[terms] = Summands(self.kept, self.rule, terms, steps)
        return self._summands[terms].sums(n, len(members), shares)

    def breakpoints(self, members: Array) -> Array:
        """Every λ at which the selection of one of these examples begins."""
        if self.reusable:
            return self.outcomes.start[np.isin(self.outcomes.example, members, kind="table")]
        return np.concatenate([one.start[one.live] for one in self.computed(members, sizes=True)])

    @cached_property
    def outcomes(self) -> OutcomeTable:
        return OutcomeTable(self.kept if self.reusable else self.computed(sizes=True))

    @cached_property
    def accuracies(self) -> OutcomeTable | None:
        """The label of what is returned, where that is known and the requirement does not say."""
        labels = self.rule.requirement.accuracy_labels(self.samples)
        if labels is None or np.isnan(labels).any():
            return None
        return replace(
            self, rule=Rule(self.rule.selector, AnyOf()), cut=None, reusable=False
        ).outcomes

    @cached_property
    def kept(self) -> list[StepFunctions]:
        return list(self.computed(sizes=True))

    def computed(
        self, members: Array | None = None, sizes: bool = False
    ) -> Iterator[StepFunctions]:
        rule, cut = self.rule, self.cut if self.rule.minds_cuts else None
        singly = not (rule.selector.vectorised and rule.requirement.vectorised)
        for block in blocks(self.samples, self.draws, members, limit=self.limit, singly=singly):
            yield step_functions(block, rule, cut, sizes=sizes)
