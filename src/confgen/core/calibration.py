"""From labelled examples to a policy."""

from __future__ import annotations

import json
from collections.abc import Mapping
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
from confgen.core.lookahead import refuse_looking_ahead
from confgen.core.policy import ColumnNames, Policy
from confgen.core.requirements import AsMeasured, Require, requirement_of
from confgen.core.samples import Array, Column, Samples
from confgen.core.selections import select_all
from confgen.core.selectors import Selector, merged_rule, named
from confgen.core.targets import Search, Target
from confgen.core.traces import Rule, blaming_cuts, cut_short, traces, trusts_lengths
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
        trust_lengths: production ends sequences where these end. Otherwise, for a selector that
            stops early, a short one may have been cut, and goes on in the worst way.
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
    refuse_looking_ahead(samples, rule.selector)
    cut = cut_short(samples, rule, trust_lengths)
    rng = np.random.default_rng(seed)
    draws = seeded_draws(samples, rng) if rule.selector.random else None
    examples = _Examples(samples, units, cut, draws)
    parts = list(units.by_group())
    if fitting.request_of(rule):
        aside = fitting.set_aside(samples.ranks if units.clusters is None else units.clusters, rng)
        rule = fitting.fit(samples, aside, rule, rng)(float(target.gamma))
        parts = [(name, members[~aside[members]]) for name, members in parts]
    with blaming_cuts(rule, 0 if cut is None else int(cut.sum()), samples.budget):
        cutoffs = tuple(
            _cutoff(examples, members, rule, target, name, len(parts), rng)
            for name, members in parts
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
        shortest=int(samples.lengths.min()),
        columns=ColumnNames(**samples.names, **names),
        process_json=json.dumps(samples.process),
        answer=samples.kind if compares or "score_from_text" in (samples.process or {}) else None,
        trust_lengths=trusts_lengths(samples, trust_lengths),
        inputs=None if cluster is not None else _repeated_inputs(samples),
    )


def _repeated_inputs(samples: Samples) -> tuple[int, int] | None:
    if not samples.columns.has("input"):
        return None
    inputs = [
        str(one)
        for one in samples.columns.values("input")[samples.offsets[:-1]]
        if one is not None and str(one)
    ]
    distinct = len(samples) - len(inputs) + len(set(inputs))
    return (distinct, len(samples)) if distinct < len(samples) else None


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
    usual = usual_rule(samples, select=select if isinstance(select, str) else None)
    require = require or usual["require"]
    selector = selector_for(usual) if select is None or isinstance(select, str) else select
    if not isinstance(selector, Selector):
        raise Error(f"`select` must be a selector, such as confgen.First(), not {select!r}.")
    return Rule(selector, requirement_of(require), monotone, typed(floor, "floor"))


def usual_rule(samples: Samples | None, **given: Any) -> dict[str, Any]:
    """The given settings, over the rule that a run was collected for, over `prefix` with `any`."""
    process = samples.process if samples else None
    usual = {"select": "prefix", "require": "any", **(process or {}).get("rule", {})}
    return merged_rule(usual, given)


def selector_for(rule: Mapping[str, Any]) -> Selector:
    options = {name: value for name, value in rule.items() if name not in ("select", "require")}
    return named(rule["select"], **options)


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
    sums = add_up(traced, rule, units.shares(), target.among_answered, target.bets)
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
        search.ceiling_interval(),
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
    # Kish's effective sample size: good enough for the ceiling, but no proof of a level.
    effective = max(1, int(weights.sum() ** 2 / (weights**2).sum()))
    cutoff = Cutoff(
        threshold=None,
        n=search.sums.n,
        level=None,
        ceiling=search.ceiling(),
        ceiling_interval=search.ceiling_interval(effective),
        abstention_rate=0,
        binary=search.sums.low.shape.binary,
        group=group,
        by_weight=tuple(zip((limits * weights.mean()).tolist(), thresholds.tolist(), strict=True)),
    )
    chosen = select_all(
        examples.samples, search.rule.selector, cutoff.thresholds(weights), examples.draws
    )
    if not chosen.mask.any():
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
    missing = np.flatnonzero(np.isnan([] if samples.labels is None else samples.labels))
    if not len(missing):
        return Error("The requirement gave no value for a selection that the threshold depends on.")
    overruled = ""
    if (samples.process or {}).get("judge_overruled"):
        overruled = (
            " Since people have labelled, the judge's labels count as missing. Go on with `confgen "
            "label --gamma`, or rest the promise on the judge with `confgen label --keep-judged`."
        )
    return Error(
        f"The threshold depends on labels that are missing ({len(missing):,} in all; the first is "
        f"that of {samples.name_item(missing[0])}). Fill them in. Dropping those examples, or "
        f"guessing, would break the promise.{overruled}"
    )
