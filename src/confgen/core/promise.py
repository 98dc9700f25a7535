"""A policy's promise in plain words. Users repeat them, so they claim only what is proved.

The wording follows from the kind of policy, never from a test on its labels: passing such a test
would pick out the lucky calibration sets, whose policies fall short.
"""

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
    parts = [_answered(policy), *_guarantee(policy), _ceiling(policy), *_what_counts(policy)]
    return " ".join(filter(None, [*parts, *_conditions(policy)]))


def share(value: float) -> str:
    """A percentage that is 0 or 100 only if the share is."""
    gap = min(value, 1 - value)
    return f"{value:.{1 if gap <= 0 else max(1, math.ceil(-math.log10(gap)) - 2)}%}"


def stated_level(level: float) -> float:
    """Rounded down to three places, so as never to overstate."""
    return math.floor(level * 1000 + 1e-9) / 1000


def _answered(policy: Policy) -> str:
    """First, since a policy that returns nothing keeps a promise that counts that as a success."""
    target, silent = policy.target, policy.abstention_rate
    if policy.selector.abstains or policy.columns.weight:
        verbs = "answers", "abstains on"
    elif silent or policy.selector.may_be_empty:
        verbs = "picks something for", "nothing for"
    else:
        return ""
    text = (
        f"It {verbs[0]} {share(1 - silent)} of the calibration examples, and {verbs[1]} "
        f"{share(silent)}"
    )
    if target.max_abstain is not None:
        text += (
            f" (with {_percent(target.confidence or 0)} confidence, at most "
            f"{_percent(target.max_abstain)} of new ones)"
        )
    return f"{text}."


def _guarantee(policy: Policy) -> list[str]:
    gamma, confidence = policy.gamma, policy.target.confidence
    if confidence is not None:
        return [f"With {_percent(confidence)} confidence, {_claim(policy, gamma, 'every')}."]
    average = "On average over calibration sets, where the ceiling is well above the target,"
    if policy.level is None:
        return [
            "No level is proved for this policy itself.",
            f"{average} calibrating this way means that {_claim(policy, gamma, 'every')}.",
        ]
    level = stated_level(policy.level)
    return [
        f"With 95% confidence, {_claim(policy, level, 'any one')}.",
        f"{average} calibrating this way makes that {_amount(policy, gamma)}.",
    ]


def _ceiling(policy: Policy) -> str:
    if policy.target.among_answered:
        return ""  # It would be read off the one example that is answered last.
    lowest = min(policy.cutoffs, key=lambda cutoff: cutoff.ceiling)
    figure = share if _binary(policy) else "{:.3f}".format
    where = "" if lowest.group is None else f" in the lowest group, {lowest.group!r}"
    text = (
        "The labels put the ceiling (the admissibility at the most cautious threshold) at "
        f"{figure(lowest.ceiling)}{where}"
    )
    if lowest.ceiling_interval is None:
        return f"{text}."
    low, high = map(figure, lowest.ceiling_interval)
    return f"{text}, with a 95% interval from {low} to {high}."


def _what_counts(policy: Policy) -> list[str]:
    kind, parts = policy.rule.requirement.kind, []
    if _counts_abstention(policy):
        parts.append("An abstention counts as a success, so the answers given can fare worse.")
    if policy.selector.may_be_empty and not policy.target.among_answered:
        if kind in ("all", "precision"):
            parts.append("An empty output counts as a success, so the others can fare worse.")
        elif not isinstance(policy.rule.requirement, Builtin):
            parts.append("An empty output counts as whatever the requirement gives it.")
    if kind == "recall":
        parts.append("An example with nothing to recall counts as a success.")
    if policy.columns.cluster:
        parts.append("Each cluster counts equally, whatever its size.")
    return parts


def _conditions(policy: Policy) -> list[str | None]:
    process, parts = policy.process or {}, list[str | None]()
    if policy.level is None and policy.rule.monotone != "enforce":
        parts.append(
            "This rests on admissibility rising with the threshold in expectation, which the data "
            "cannot confirm."
        )
    if policy.selector.stop_score:
        if not ("generator" in process or process.get("score_from_text")):
            parts.append("It assumes that no score looks at later items.")
        if policy.trust_lengths:
            parts.append("It assumes that production ends sequences as calibration did.")
        elif policy.shortest < policy.budget:
            parts.append(
                f"It assumes that production can go on to {policy.budget} items and needs no more; "
                "if sequences end by themselves, calibrate with trust_lengths (--trust-lengths)."
            )
    if policy.inputs:
        distinct, examples = policy.inputs
        parts.append(
            f"Its {examples:,} examples have only {distinct:,} distinct inputs, and it assumes "
            "that inputs repeat like that in production; for a promise about new inputs, calibrate "
            "with cluster='input' (--cluster input)."
        )
    if withdrawn := process.get("withdrawn"):
        parts.append(
            f"{withdrawn:,} unfinished {'question was' if withdrawn == 1 else 'questions were'} "
            "withdrawn, and such questions are not covered."
        )
    if judge := process.get("judged_by"):
        parts.append(f"Admissibility is as judged by {judge}.")
    return [*parts, provenance.staleness(process)]


def _percent(value: float) -> str:
    return f"{round(value * 100, 10):.10g}%"


def _claim(policy: Policy, level: float, each: str) -> str:
    columns = policy.columns
    event, quantity = _subject(policy.rule)
    amount = _amount(policy, level)
    cases = "new examples"
    if policy.target.among_answered:
        cases = "the new examples that get an answer"
    elif columns.cluster:
        cases = f"the examples of a typical new cluster (by {columns.cluster!r})"
    elif columns.weight:
        cases = f"new examples from the traffic that the weights in {columns.weight!r} describe"
    if columns.group:
        cases += f" in {each} group of {columns.group!r}"
    if _counts_abstention(policy) and _binary(policy):
        meaning = "" if event == _ONE_ITEM else f" (an output is admissible if {event})"
        return f"an inadmissible output is shown for {amount} of {cases}{meaning}"
    if _binary(policy):
        return f"{event} for {amount} of {cases}"
    return f"{quantity} averages {amount} over {cases}"


def _amount(policy: Policy, level: float) -> str:
    if not _binary(policy):
        return f"at least {level:.10g}"
    if _counts_abstention(policy):
        return f"at most {_percent(1 - level)}"
    return f"at least {_percent(level)}"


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
    part = "all" if bar in (None, 1) else f"at least {_percent(bar or 1)}"
    return {
        "any": ("at least one picked item is admissible", "the highest picked label"),
        "all": ("every picked item is admissible", "the lowest picked label"),
        "at-least": (f"the picked labels sum to at least {bar}", ""),
        "recall": (
            f"the selection holds {part} of the admissible items",
            "the share of the admissible items that is picked",
        ),
        "precision": (
            f"{part} of the picked items are admissible",
            "the share of the picked items that is admissible",
        ),
        "sum": ("", "the sum of the picked labels"),
    }[requirement.kind]
