"""From labelled examples to a policy."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from confgen.core import answered
from confgen.core.auto import fitting
from confgen.core.auto.model import Fitted
from confgen.core.bounds import typed
from confgen.core.curves import add_up
from confgen.core.custom import Elsewhere, Measured
from confgen.core.cutoffs import Cutoff
from confgen.core.policy import ColumnNames, Policy
from confgen.core.requirements import AsMeasured, Require, requirement_of
from confgen.core.samples import Array, Column, Samples
from confgen.core.selections import select_all
from confgen.core.selectors import Selector, named
from confgen.core.targets import Search, Target
from confgen.core.traces import Rule, cut_error, cut_short, traces
from confgen.core.units import Units, seeded_draws
from confgen.core.unreachable import explain, within
from confgen.errors import Error, Unreachable


def calibrate(
    samples: Samples,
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
    trust_lengths: bool = False,
    seed: int = 0,
) -> Policy:
    """Find the least cautious threshold at which a new example's admissibility is at least `gamma`.

    >>> samples = Samples([[0.3, 0.6, 0.9]] * 10, [[1, 0, 0]] * 6 + [[0, 1, 0]] * 4)
    >>> policy = calibrate(samples, gamma=0.7)
    >>> policy.threshold, policy.select([0.2, 0.95, 0.4]).indices
    (0.3, (0, 1))

    Args:
        samples: labelled examples, exchangeable with those that the policy will meet.
        gamma: the target admissibility.
        select: a selector or its name. By default a run store's rule, or else `Prefix()`.
        require: a requirement's name, a function of the picked labels, or a `Judgement`.
            By default a run store's, or else "any".
        monotone: "enforce", "average" or "assume", for admissibility that can fall as λ grows.
        floor: the least admissibility that is possible.
        confidence: promise `gamma` for this very policy with this probability, not on average.
        group: promise `gamma` within each group of this column, with one threshold a group.
        cluster: treat the examples that share a value of this column as one related set.
        weight: a column of likelihood ratios between production and these examples.
        among_answered: promise `gamma` of the outputs that are shown, ignoring abstentions.
        max_abstain: with `among_answered`, the highest abstention rate that is acceptable.
        trust_lengths: accept sequences that look as if their labels had ended them.
        seed: for the examples that are set aside, and for tie-breaking draws.

    Raises:
        Unreachable: if no threshold reaches the target.
    """
    rule = rule_of(samples, select, require, monotone, floor)
    target = Target.of(gamma, confidence, among_answered, max_abstain)
    return calibrate_rule(
        samples,
        rule,
        target,
        group=group,
        cluster=cluster,
        weight=weight,
        trust_lengths=trust_lengths,
        seed=seed,
    )


def calibrate_rule(
    samples: Samples,
    rule: Rule,
    target: Target,
    *,
    group: Column | None,
    cluster: Column | None,
    weight: Column | None,
    trust_lengths: bool,
    seed: int,
) -> Policy:
    """`calibrate`, for a rule and a target that are built already."""
    target.check(rule, clusters=cluster is not None, weights=weight is not None)
    units = Units.of(samples, group, cluster, weight)
    cut = None if trust_lengths or isinstance(samples, Measured) else cut_short(samples)
    rng = np.random.default_rng(seed)
    draws = seeded_draws(samples, rng) if rule.selector.random else None
    examples = _Examples(samples, units, cut, draws)
    parts = list(units.by_group())
    if fitting.request_of(rule):
        if cut is not None:
            raise cut_error(cut.sum())
        aside = fitting.set_aside(samples.ranks if units.clusters is None else units.clusters, rng)
        rule = fitting.fit(samples, aside, rule, rng)(float(target.gamma))
        parts = [(name, members[~aside[members]]) for name, members in parts]
    cutoffs = tuple(
        _cutoff(examples, members, rule, target, name, len(parts), rng) for name, members in parts
    )
    stop_score = rule.selector.stop_score
    compares = isinstance(stop_score, Fitted) and stop_score.features.answers
    given = {"group": group, "cluster": cluster, "weight": weight}
    names = {
        role: column if isinstance(column, str) else role
        for role, column in given.items()
        if column is not None
    }
    return Policy(
        rule,
        target,
        cutoffs,
        budget=samples.budget,
        shortest=int(samples.lengths.min()) if cut is None else int(samples.lengths[~cut].min()),
        columns=ColumnNames(**samples.names, **names),
        process_json=json.dumps(samples.process),
        answer=samples.kind if compares or "score_from_text" in (samples.process or {}) else None,
    )


def rule_of(
    samples: Samples,
    select: Selector | str | None,
    require: Require | None,
    monotone: str,
    floor: float,
) -> Rule:
    """The rule that the arguments of `calibrate` describe."""
    if not isinstance(samples, Samples):
        raise Error(
            f"Expected Samples, not {type(samples).__name__}. Use confgen.read for a file or a "
            "table, or confgen.Samples(scores, labels) for arrays."
        )
    if isinstance(samples, Measured):
        if select is not None or require is not None:
            raise Error(
                "Measured rows hold the admissibility already; drop `select` and `require`."
            )
        return Rule(Elsewhere(), AsMeasured(), monotone, typed(floor, "floor"))
    usual = dict(usual_rule(samples))
    require = require or usual["require"]
    del usual["require"]
    selector = (
        named(select) if isinstance(select, str) else select or named(usual.pop("select"), **usual)
    )
    if not isinstance(selector, Selector):
        raise Error(f"`select` must be a selector, such as confgen.First(), not {select!r}.")
    if selector.stop_score and (samples.process or {}).get("looks_ahead"):
        raise Error(
            f"These scores look at later items, so {selector.name} could not stop early on them. "
            "Use filter, cover or top, or a scorer that does not look ahead."
        )
    return Rule(selector, requirement_of(require), monotone, typed(floor, "floor"))


def usual_rule(samples: Samples | None) -> dict[str, Any]:
    """The rule that a run was collected for; else `prefix` with `any`."""
    process = samples.process if samples else None
    return {"select": "prefix", "require": "any", **(process or {}).get("rule", {})}


@dataclass(frozen=True)
class _Examples:
    samples: Samples
    units: Units
    cut: Array | None
    draws: Array | None

    def take(self, members: Array) -> _Examples:
        if len(members) == len(self.samples):
            return self
        cut, draws = (None if one is None else one[members] for one in (self.cut, self.draws))
        return _Examples(self.samples.take(members), self.units.take(members), cut, draws)


def _cutoff(
    everything: _Examples,
    members: Array,
    rule: Rule,
    target: Target,
    group: str | None,
    groups: int,
    rng: np.random.Generator,
) -> Cutoff:
    if len(members) <= target.among_answered:
        raise Unreachable(f"Too few examples are left to calibrate on{within(group)}. Label more.")
    aside = None
    if target.among_answered:
        apart = answered.set_aside(everything.samples.ranks[members], rng)
        held, members = everything.take(members[apart]), members[~apart]
        paths = list(traces(held.samples, rule, held.draws, sizes=True))
        breakpoints = np.concatenate([trace.start[trace.live] for trace in paths])
        aside = answered.candidates(breakpoints, add_up(paths, rule).answered)
    examples = everything.take(members)
    samples, units = examples.samples, examples.units
    traced = traces(samples, rule, examples.draws, examples.cut)
    sums = add_up(traced, rule, units.shares(), target.among_answered)
    search = Search(sums, rule, target, groups, aside)
    if sums.high is not sums.low and not settled(search, weighted=units.weights is not None):
        raise _unknown_error(examples)
    if units.weights is not None:
        return _weighted_cutoff(examples, search, group)
    return cutoff_of(search, group, "examples" if units.clusters is None else "clusters")


def cutoff_of(search: Search, group: str | None = None, units: str = "examples") -> Cutoff:
    """The search's threshold with what is known of it, or the error that says why there is none."""
    threshold = search.threshold()
    if threshold is None:
        raise explain(search, group, units)
    return Cutoff(
        threshold,
        search.sums.n,
        search.level(),
        search.ceiling(),
        search.near_ceiling(),
        search.abstention(threshold),
        search.sums.low.shape.binary,
        group,
    )


def _weighted_cutoff(examples: _Examples, search: Search, group: str | None) -> Cutoff:
    weights = examples.units.weights
    assert weights is not None
    if not search.bounded:
        raise Error("A promise with weights needs admissibilities of at most 1.")
    thresholds, limits = search.weight_limits(search.sums.low)
    if not len(limits):
        raise explain(search, group, "examples")
    # Kish's effective sample size: a guard against luck, not a proof, so there is no level.
    effective = max(1, int(weights.sum() ** 2 / (weights**2).sum()))
    cutoff = Cutoff(
        threshold=None,
        n=search.sums.n,
        level=None,
        ceiling=search.ceiling(),
        near_ceiling=search.near_ceiling(effective),
        abstention_rate=0,
        binary=search.sums.low.shape.binary,
        group=group,
        by_weight=tuple(zip((limits * weights.mean()).tolist(), thresholds.tolist(), strict=True)),
    )
    chosen = select_all(
        examples.samples, search.rule.selector, cutoff.thresholds(weights), examples.draws
    )
    if not chosen.picked.any():
        raise explain(search, group, "examples")
    return replace(cutoff, abstention_rate=float(np.average(chosen.sizes == 0, weights=weights)))


def settled(search: Search, weighted: bool = False) -> bool:
    """Whether the result is the same however the unknown admissibilities turn out."""
    low, high = search.sums.low, search.sums.high
    if weighted:
        return all(map(np.array_equal, search.weight_limits(low), search.weight_limits(high)))
    if not search.bounded and search.rule.requirement.kind != "sum":
        return False  # Nothing limits how high a user's unknown value could be.
    return search.crossing(low) == search.crossing(high)


def _unknown_error(examples: _Examples) -> Error:
    samples = examples.samples
    if examples.cut is not None and examples.cut.any():
        return cut_error(examples.cut.sum())
    missing = np.flatnonzero(np.isnan([] if samples.labels is None else samples.labels))
    if not len(missing):
        return Error("The requirement gave no value for a selection that the threshold depends on.")
    return Error(
        f"The threshold depends on labels that are missing ({len(missing):,} in all; the first is "
        f"that of {samples.name_item(missing[0])}). Fill them in. Dropping those examples, or "
        "guessing, would break the promise."
    )
