"""A policy's promise in plain words. Users repeat them, so they claim only what is proved."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from confgen.core import provenance
from confgen.core.requirements import Builtin
from confgen.core.selectors import Stopping
from confgen.core.traces import Rule

if TYPE_CHECKING:
    from confgen.core.policy import Policy

_ONE_ITEM = "the picked item is admissible"


def rule_name(rule: Rule) -> str:
    """A rule in a few words, such as "first (max, abstain), any"."""
    selector = rule.selector
    options = []
    if isinstance(selector, Stopping):
        options.append(selector.accumulator.name)
        if selector.exhausted != selector.endings[0]:
            options.append(selector.exhausted)
    if selector.distinct:
        options.append("distinct")
    if selector.post:
        options.append("post-processed")
    details = f" ({', '.join(options)})" if options else ""
    return f"{selector.name}{details}, {rule.requirement.name}"


def sentence(policy: Policy) -> str:
    target = policy.target
    parts = []
    if target.confidence is not None:
        claim = _claim(policy, policy.gamma, exact=True)
        parts.append(f"With {target.confidence * 100:.10g}% confidence, {claim}.")
    elif any(cutoff.near_ceiling for cutoff in policy.cutoffs):
        parts += _near_ceiling(policy)
    else:
        parts.append(f"On average over calibration sets, {_claim(policy, policy.gamma, True)}.")
        parts += _level(policy)
    if policy.selector.abstains or policy.abstention_rate or target.among_answered:
        verb = "abstains" if policy.selector.abstains or policy.columns.weight else "picks nothing"
        text = f"It {verb} on {policy.abstention_rate:.1%} of the calibration examples"
        if target.max_abstain is not None:
            cap = f"{target.max_abstain * 100:.10g}%"
            text += f" and, with the same confidence, on at most {cap} of new ones"
        parts.append(f"{text}.")
    if policy.level is None and policy.rule.monotone != "enforce":
        parts.append(
            "This rests on admissibility rising with the threshold in expectation, which the data "
            "cannot confirm."
        )
    if judge := (policy.process or {}).get("judged_by"):
        parts.append(f"Admissibility is as judged by {judge}.")
    if stale := provenance.staleness(policy.process or {}):
        parts.append(stale)
    return " ".join(parts)


def _level(policy: Policy) -> list[str]:
    if policy.level is None:
        return []
    each = " in any one group" if policy.columns.group else ""
    bound = _amount(policy, policy.level, exact=False)
    return [f"For this calibration set{each}, with 95% confidence, that is {bound}."]


def _near_ceiling(policy: Policy) -> list[str]:
    near = [cutoff for cutoff in policy.cutoffs if cutoff.near_ceiling]
    where = ""
    if policy.columns.group:
        where = f" in group {near[0].group!r}"
        where += f" and {len(near) - 1} more" if len(near) > 1 else ""
    claim = "This policy promises no level."
    if policy.level is not None:
        claim = f"With 95% confidence, {_claim(policy, policy.level, exact=False, each='any one')}."
    return [
        claim,
        f"The target γ = {policy.gamma:g} is not claimed: it is too near the ceiling{where} "
        f"({near[0].ceiling:.3f}, as far as the labels of {near[0].n:,} show), where only lucky "
        "calibration sets yield a policy. To claim it, label more examples or fill in missing "
        "labels, lower γ, or generate more or better items.",
    ]


def _claim(policy: Policy, level: float, exact: bool, each: str = "every") -> str:
    columns = policy.columns
    event, quantity = _subject(policy.rule)
    amount = _amount(policy, level, exact)
    cases = "new examples"
    if policy.target.among_answered:
        cases = "the new examples that get an answer"
    elif columns.cluster:
        cases = f"the examples of a typical new cluster (by {columns.cluster!r})"
    elif columns.weight:
        cases = f"new examples from the traffic that the weights in {columns.weight!r} describe"
    if columns.group:
        cases += f" in {each} group of {columns.group!r}"
    if _counts_abstention(policy):
        if _binary(policy):
            meaning = "" if event == _ONE_ITEM else f" (an output is admissible if {event})"
            return f"an inadmissible output is shown for {amount} of {cases}{meaning}"
        quantity += ", counting an abstention as 1,"
    if _binary(policy):
        return f"{event} for {amount} of {cases}"
    return f"{quantity} averages {amount} over {cases}"


def _amount(policy: Policy, level: float, exact: bool) -> str:
    if not exact:
        level = math.floor(level * 1000 + 1e-9) / 1000  # Down, so as never to overstate.
    if not _binary(policy):
        return f"at least {level:.10g}"
    if _counts_abstention(policy):
        return f"at most {round((1 - level) * 100, 10):.10g}%"
    return f"at least {level * 100:.10g}%"


def _binary(policy: Policy) -> bool:
    return policy.rule.requirement.kind != "sum" and all(one.binary for one in policy.cutoffs)


def _counts_abstention(policy: Policy) -> bool:
    can_abstain = policy.selector.abstains or policy.columns.weight is not None
    return can_abstain and not policy.target.among_answered


def _subject(rule: Rule) -> tuple[str, str]:
    """What is admissible, as an event for 0/1 admissibility and as a quantity otherwise."""
    requirement = rule.requirement
    if not isinstance(requirement, Builtin):
        name = "the measured requirement"
        if requirement.kind != "measured":
            name = f"the requirement {requirement.name!r}"
        return f"the selection meets {name}", f"the admissibility under {name}"
    bar = requirement.bar
    if rule.selector.name == "first" and requirement.kind in ("any", "all"):
        return _ONE_ITEM, "the picked item's label"
    share = "all" if bar in (None, 1) else f"at least {(bar or 1) * 100:.10g}%"
    return {
        "any": ("at least one picked item is admissible", "the highest picked label"),
        "all": ("every picked item is admissible", "the lowest picked label"),
        "at-least": (f"the picked labels sum to at least {bar}", ""),
        "recall": (
            f"the selection holds {share} of the admissible items",
            "the share of the admissible items that is picked",
        ),
        "precision": (
            f"{share} of the picked items are admissible",
            "the share of the picked items that is admissible",
        ),
        "sum": ("", "the sum of the picked labels"),
    }[requirement.kind]
