"""From labelled examples to a policy. Evaluating and labelling take the same steps."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from confgen.core.curves import Curves
from confgen.core.data import Array, Column, Samples, Strata
from confgen.core.data.provenance import ColumnNames, Provenance, check_labelled, repeated_inputs
from confgen.core.fitting import setting_aside
from confgen.core.guarantees import ByWeight, Guarantee, Named, for_weights, guarantee_of
from confgen.core.policy import Policy
from confgen.core.rules import Measured, Require, Rule, RuleSpec, Selector, select_all
from confgen.core.rules.lookahead import refuse_looking_ahead
from confgen.core.threshold import Cutoff, Solution, solve
from confgen.core.unreachable import blaming_cuts, explain, unsettled, within
from confgen.errors import Error, Unreachable

LOGGED = (
    "These sequences were cut short by a policy: they have its columns picked, used and "
    "abstained. They can be audited, but calibration needs whole sequences."
)


def calibrate(
    samples: Samples | Measured,
    gamma: float,
    *,
    select: Selector | str | None = None,
    require: Require | None = None,
    monotone: str = "enforce",
    floor: float = 0,
    confidence: float | None = None,
    group: Column | None = None,
    cluster: Column | None = None,
    weight: Column | None = None,
    among_answered: bool = False,
    max_abstain: float | None = None,
    guarantee: Named = None,
    cost: str | None = None,
    trust_lengths: bool = False,
    seed: int = 0,
) -> Policy:
    """Find the least cautious threshold at which a new example's admissibility is at least `gamma`.

    >>> samples = confgen.Samples([[0.3, 0.6, 0.9]] * 10, [[1, 0, 0]] * 6 + [[0, 1, 0]] * 4)
    >>> policy = confgen.calibrate(samples, gamma=0.7)
    >>> policy.threshold, policy.select([0.2, 0.95, 0.4]).indices
    (0.3, (0, 1))

    Args:
        samples: examples, labelled if need be, exchangeable with those that the policy will meet.
        gamma: the target admissibility.
        select: a selector or its name. By default a run store's rule, or else `Prefix()`.
        require: a requirement's name, a function of the picked labels, or a `Judgement`.
            By default a run store's, or else "any"; for a vote or a cascade, "same". With
            "as-good", each label is a verdict that its item is no worse than the full run's.
        monotone: "enforce", "average" or "assume", for admissibility that can fall as λ grows.
        floor: the least admissibility that is possible.
        confidence: promise `gamma` for this very policy with this probability, not on average.
        group: promise `gamma` within each group of this column, with one threshold a group.
        cluster: treat the examples that share a value of this column as one related set.
        weight: a column of likelihood ratios between production and these examples.
        among_answered: promise `gamma` of the outputs that are shown, ignoring abstentions.
        max_abstain: with `among_answered`, the highest abstention rate that is acceptable.
        guarantee: another kind of promise than these keywords give, or its name.
        cost: the column of the items' costs; by default `cost`, if there is one.
        trust_lengths: production ends sequences where these end. Otherwise, for a selector that
            stops early, a short one may have been cut, and goes on in the worst way.
        seed: for the examples that are set aside, and for tie-breaking draws.

    Raises:
        Unreachable: if no threshold reaches the target.
    """
    weighted = weight is not None
    promised = guarantee_of(gamma, confidence, among_answered, max_abstain, guarantee, weighted)
    spec = RuleSpec(select=select, require=require, monotone=monotone, floor=floor)
    samples, rule = spec.applied_to(samples, promised.answers_only)
    strata = Strata.of(samples, group, cluster, weight)
    return Calibration(samples.costed_by(cost), rule, strata, seed, trust_lengths).policy(promised)


class Fit(NamedTuple):
    """A mask of the examples that were set aside, and the rule that they give for each γ."""

    aside: Array
    rule_for: Callable[[float], Rule]


class Split(NamedTuple):
    """A mask of the examples to calibrate on, which stand for that `share` of all."""

    among: Array
    rng: np.random.Generator
    share: float
    fit: Fit | None = None
    """If some of them have been fitted on already."""


class Calibration:
    """Examples and a rule, to be calibrated on any part of them and for any guarantee."""

    def __init__(
        self, samples: Samples, rule: Rule, strata: Strata, seed: int, trust_lengths: bool
    ) -> None:
        refuse_looking_ahead(samples, rule.selector)
        if samples.logged and not trust_lengths:
            raise Error(LOGGED)
        check_labelled(samples.record, strata.names.get("cluster"), rule.requirement.needs_labels)
        self.strata, self.seed = strata, seed
        # Some tasks end their sequences themselves, in calibration as in production.
        self.trust_lengths = trust_lengths or samples.record.own_lengths
        self.rule = replace(rule, selector=rule.selector.bound_to(samples, self.trust_lengths))
        self.rule.selector.check(samples)
        self.samples = rule.requirement.prepared(
            samples, setting_aside.stand_in(self.rule).selector
        )
        # No test on the data can tell which short sequences were cut, so all may have been.
        short = samples.lengths < samples.budget
        self.cut = short & (rule.selector.stop_score is not None and not self.trust_lengths)
        self.kept: dict[Rule, Curves] | None = None

    def reusable(self, rule: Rule | None = None) -> Self:
        """The same, perhaps with another rule, keeping its curves for many sums and look-ups."""
        other = copy.copy(self)
        other.rule, other.kept = rule or self.rule, {}
        return other

    def labelled(self, labels: Array) -> Self:
        """The same with other labels."""
        other = copy.copy(self)
        other.samples, other.kept = copy.copy(self.samples), None
        other.samples.labels = labels
        return other

    def curves(self, rule: Rule) -> Curves:
        if self.kept is not None and rule in self.kept:
            return self.kept[rule]
        draws = seeded(self.samples, rule, self.seed)[0]
        curves = Curves(self.samples, rule, self.strata, draws, self.cut, self.kept is not None)
        return curves if self.kept is None else self.kept.setdefault(rule, curves)

    def solved(
        self, guarantees: Sequence[Guarantee], split: Split | None = None
    ) -> Iterator[tuple[Curves, list[Solution | None]]]:
        """Fit, and solve in each group on the other examples, for guarantees that differ in γ."""
        everyone = np.ones(len(self.samples), bool)
        split = split or Split(everyone, seeded(self.samples, self.rule, self.seed)[1], 1)
        among, rng, rules = split.among, split.rng, [self.rule] * len(guarantees)
        if setting_aside.needs_fitting(self.rule):
            aside, rule_for = split.fit or self.fitted(split)
            among, rules = among & ~aside, [rule_for(float(one.gamma)) for one in guarantees]
        groups = [own[among[own]] for own in self.strata.groups.values()]
        done: dict[Rule, tuple[Curves, list[Solution | None]]] = {}
        for rule, guarantee in zip(rules, guarantees, strict=True):
            if (found := done.get(rule)) is None:
                curves = self.curves(rule)
                found = done[rule] = curves, [solve(curves, own, guarantee, rng) for own in groups]
            yield found[0], [one and one.at(guarantee.gamma) for one in found[1]]

    def fitted(self, split: Split) -> Fit:
        units, aside = self.strata.units(self.samples), np.zeros(len(self.samples), bool)
        whole = round(np.count_nonzero(np.bincount(units)) * split.share)
        aside[split.among] = setting_aside.fitting_part(units[split.among], whole, split.rng)
        self.kept = None if self.kept is None else {}
        return Fit(aside, setting_aside.fit(self.samples, aside, self.rule, split.rng))

    def policy(self, guarantee: Guarantee) -> Policy:
        samples, guarantee = self.samples, guarantee.checked(self.rule, self.strata)
        ((curves, solutions),) = self.solved([guarantee])
        with blaming_cuts(curves.rule, int(self.cut.sum()), samples.budget):
            # A group that is out of reach is named before one that only lacks labels.
            found = dict(zip(self.strata.groups, solutions, strict=True))
            order = sorted(
                found, key=lambda name: bool((one := found[name]) and not one.is_settled)
            )
            made = {name: _cutoff(curves, name, found[name]) for name in order}
        cutoffs = tuple(made[name] for name in found)
        compares = curves.rule.compares_answers or samples.record.score_from_text
        provenance = Provenance(
            samples.budget,
            int(samples.lengths.min()),
            ColumnNames(**samples.names, **self.strata.names),
            samples.record,
            samples.kind if compares else None,
            self.trust_lengths,
            repeated_inputs(samples) if self.strata.clusters is None else None,
        )
        return Policy(curves.rule, guarantee, cutoffs, provenance)


def seeded(samples: Samples, rule: Rule, seed: int) -> tuple[Array | None, np.random.Generator]:
    """Tie-breaking draws, whatever the order of the rows; then the generator for the rest."""
    rng = np.random.default_rng(seed)
    if rule.selector.compares or rule.requirement.against_full_run:
        # Here most scores may tie, and the same draws for everyone's data would err the same way.
        marks = samples.answers.astype(np.uint64), (samples.scores + 0.0).view(np.uint64)
        rng = np.random.default_rng([seed, *(int(one.sum()) for one in marks)])
    return rng.random(len(samples))[samples.ranks] if rule.selector.random else None, rng


def _cutoff(curves: Curves, group: str | None, solution: Solution | None) -> Cutoff:
    samples, strata = curves.samples, curves.strata
    if solution is None:
        raise Unreachable(f"Too few examples are left to calibrate on{within(group)}. Label more.")
    if not solution.is_settled:
        raise unsettled(samples.take(strata.groups[group]))
    threshold, silent = solution.threshold, 1.0
    if isinstance(threshold, ByWeight):
        members, own = solution.members, np.full(len(samples), np.nan)
        own[members] = for_weights(threshold, strata.weights, members)
        sizes = select_all(samples, curves.rule.selector, own, curves.draws).sizes[members]
        silent = float(np.average(sizes == 0, weights=np.take(strata.weights, members)))  # type: ignore[arg-type]
    elif threshold is not None:
        silent = solution.sums.abstention(threshold)
    if threshold is None or silent == 1:
        raise explain(solution, curves.rule, group, strata.clusters is not None)
    return solution.cutoff(threshold, silent, group)
