"""Watching labelled production results for a fall in admissibility.

For each possible start of a fall, a bettor stakes on "admissibility is below the level" from that
example on. While the level holds, each bettor's wealth is a non-negative supermartingale, and so
is their weighted sum. By Ville's inequality it ever reaches 1 / α with probability at most α, so
the audit may be repeated on a growing file. Late bettors start afresh, which is what lets it see a
fall after a long good run.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

from confgen.core.curves import Curves
from confgen.core.data import Array, Samples, Strata, blocks, provenance
from confgen.core.data.frames import is_table
from confgen.core.guarantees import check_share
from confgen.core.policy import Policy
from confgen.core.production import draws_for, limit_of
from confgen.errors import Error
from confgen.tables.results import read_results

_FALLS = (0.02, 0.05, 0.1, 0.2, 0.4, 0.8)
"""The falls that are bet on, as shares of the level."""


@dataclass(frozen=True)
class Watch:
    """The audit of one stream of examples: all of them, or one group's."""

    group: str | None
    level: float
    n: int
    admissibility: float | None
    evidence: float
    """The most that the bettors have ever held, as a share of what raises the alarm."""
    alarm_at: Any = None
    """The id of the example at which the alarm was raised."""
    since: Any = None
    """The id of the example at which the fall most likely began."""
    admissibility_since: float | None = None


@dataclass(frozen=True)
class Audit:
    watches: tuple[Watch, ...]
    false_alarm: float

    @property
    def alarm(self) -> bool:
        """Whether admissibility has fallen below the level, in any group."""
        return any(watch.alarm_at is not None for watch in self.watches)


def audit(
    policy: Policy,
    samples: Samples,
    *,
    level: float | None = None,
    false_alarm: float = 0.05,
    as_shown: bool = False,
) -> Audit:
    """Check labelled production results, oldest first, against the policy's 95% level.

    They must be a random sample of the traffic, not complaints. The policy selects again from each
    sequence, so only the labels of the items that it picks are needed. With `as_shown`, each
    example is instead one item whose label is the admissibility of what was returned.

    While the level holds, the chance of ever raising an alarm is at most `false_alarm`, however
    often the audit is repeated as the results grow.

    >>> policy = confgen.calibrate(confgen.Samples([[0.2, 0.9]] * 20, [[0, 1]] * 20), 0.9)
    >>> confgen.audit(policy, confgen.Samples([[0.8, 0.1]] * 30, [[0, 1]] * 30)).alarm
    True
    """
    check_share(false_alarm, "false_alarm")
    if is_table(samples):
        samples, as_shown = read_results(samples, policy, None, None)
    if level is None and policy.level is None:
        raise Error("This policy promises no rate of its own. Give one with --level (level=).")
    if as_shown:
        provenance.check_same_source(policy.record, samples.record, "score")
    else:
        policy.selector.check(samples := policy.as_calibrated(samples))
    values, answered = _as_shown(samples) if as_shown else _replayed(policy, samples)
    counted = answered if policy.guarantee.answers_only else np.ones(len(samples), bool)
    if len(unknown := np.flatnonzero(counted & np.isnan(values))):
        raise Error(
            f"A label of what was returned for {samples.name(unknown[0])} is missing. Leaving "
            "examples out could hide a fall; fill it in."
        )
    floor = float(policy.rule.floor)
    if (values[counted] > 1).any() or (values[counted] < floor).any():
        raise Error(f"An audit needs admissibilities from {floor:g} to 1.")
    strata = Strata.of(samples, policy.columns.group, policy.columns.cluster)
    ids = np.arange(len(samples)) if samples.ids is None else samples.ids
    watches = []
    for group, members in strata.groups.items():
        stated = policy.cutoff_for(group).level if level is None else level
        assert stated is not None
        check_share((stated - floor) / (1 - floor), "The rate to hold (level)")
        kept = members[counted[members]]
        stream = values[kept]
        if strata.clusters is not None:
            stream, kept = _cluster_means(stream, kept, strata.clusters[kept])
        risk = false_alarm / len(policy.cutoffs)
        watches.append(_watch(group, stream, ids[kept].tolist(), stated, floor, risk))
    return Audit(tuple(watches), false_alarm)


def log_wealth(values: Array, level: Array | float) -> tuple[Array, Array]:
    """For values in [0, 1]: the log of all wealth after each one, and of each bet's growth."""
    # The best stake against 0/1 values whose mean has fallen by that share of the level.
    stakes = np.array(_FALLS)[:, None] / (1 - level)
    growth = np.cumsum(np.log1p(stakes * (level - values)), axis=1)
    before = np.hstack([np.zeros((len(stakes), 1)), growth[:, :-1]])
    waiting = _waiting(len(values))
    started = np.logaddexp.accumulate(np.log(-np.diff(waiting)) - before, axis=1) + growth
    betting = logsumexp(started, axis=0) - np.log(len(stakes))
    return np.logaddexp(betting, np.log(waiting[1:])), before


def _waiting(count: int) -> Array:
    """The wealth of the bettors yet to start. It runs out slowly, so that late falls are seen."""
    return np.asarray(np.log(100) / np.log(100 + np.arange(count + 1)))


def _watch(
    group: str | None, values: Array, ids: list[Any], level: float, floor: float, risk: float
) -> Watch:
    if not len(values):
        return Watch(group, level, 0, None, 0)
    wealth, before = log_wealth((values - floor) / (1 - floor), (level - floor) / (1 - floor))
    evidence = float(np.exp(min(0, wealth.max() + np.log(risk))))
    seen = (group, level, len(values), float(values.mean()), evidence)
    if evidence < 1:
        return Watch(*seen)
    end = int((wealth + np.log(risk) >= 0).argmax())
    gains = before[:, end : end + 1] - before[:, : end + 1]
    start = int(gains.max(axis=0).argmax())
    return Watch(*seen, ids[end], ids[start], float(values[start:].mean()))


def _as_shown(samples: Samples) -> tuple[Array, Array]:
    if samples.labels is None or samples.budget > 1:
        raise Error("Results without scores need one row for each example, with its label.")
    abstained = np.zeros(len(samples), bool)
    if samples.columns.has("abstained"):
        abstained = samples.columns.numbers("abstained") == 1
    return np.where(abstained, 1, samples.labels), ~abstained


def _replayed(policy: Policy, samples: Samples) -> tuple[Array, Array]:
    if not policy.selector.selects:
        raise Error("This policy cannot select. Give one row an example, with its label.")
    strata, examples = policy.strata_of(samples), np.arange(len(samples))
    thresholds, limit = policy.thresholds_in(strata), limit_of(policy.selector, policy.provenance)
    draws = draws_for(
        policy.selector, len(samples), examples if samples.ids is None else samples.ids
    )
    cut = None
    if policy.rule.requirement.against_full_run:
        if samples.logged:
            raise Error(
                "The policy cut these sequences short, so their full runs are not known. Audit a "
                "random sample that ran in full: from `confgen collect`, or from `serve --log`."
            )
        cut = None if limit is None else samples.lengths < limit
    elif draws is not None and (
        samples.logged or samples.lengths.min() < policy.provenance.shortest
    ):
        # The policy itself ended these sequences, so each one's length tells how its tie went.
        draws = _logged_draws(policy, samples, thresholds, draws)
    found = Curves(samples, policy.rule, strata, draws, cut, limit=limit).outcomes.at(
        examples, thresholds
    )
    return found.admissibility, found.size > 0


def _logged_draws(policy: Policy, samples: Samples, thresholds: Array, draws: Array) -> Array:
    """Draws with which the policy stops at the last item of each sequence, where there are any."""
    stop_score = policy.selector.stop_score
    assert stop_score is not None
    found = draws.copy()
    for extreme in (0.0, 1 - 2.0**-20):
        for block in blocks(
            samples,
            np.full(len(samples), extreme),
            limit=limit_of(policy.selector, policy.provenance),
        ):
            passed = stop_score.along(block) > thresholds[block.examples]
            fits = ~passed[:-1].any(axis=0) & (passed[-1] | (block.steps == policy.budget))
            found[block.examples[fits]] = extreme
    return found


def _cluster_means(values: Array, examples: Array, clusters: Array) -> tuple[Array, Array]:
    """Each cluster's mean and first example, in the order in which the clusters begin."""
    _, first, members = np.unique(clusters, return_index=True, return_inverse=True)
    order = np.argsort(first)
    means = np.bincount(members, values) / np.bincount(members)
    return means[order], examples[first[order]]
