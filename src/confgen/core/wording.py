"""A policy's promise in plain words. Users repeat them, so they claim only what is proved.

A promise opens with two sentences that can stand alone: what holds, and what happens to the other
examples. Its conditions follow.

The wording follows from the kind of policy, never from a test on its labels: passing such a test
would pick out the lucky calibration sets, whose policies fall short.
"""

import math
from collections.abc import Sequence
from string import Template

from confgen.answers.kinds import EXACT
from confgen.core.data.provenance import Provenance, staleness
from confgen.core.guarantees import Claim, Guarantee, stated_level
from confgen.core.rules import ONE_ITEM, Rule
from confgen.core.threshold import Cutoff

_WORDS = {
    "answers": "answer/answers/right/a wrong answer",
    "claims": "claim/claims/true/a false claim",
    "attempts": "attempt/attempts/a success/a failed attempt",
    "passages": "passage/passages/important/an unimportant passage",
    "images": "image/images/acceptable/an unacceptable image",
    "clarify": "answer/answers/to a clear request/an answer to an unclear request",
    None: "item/items/good/a bad item",
}
"""By the kind of task: an item, several, a label of 1, and an item with a label of 0."""
_CONDITIONS = "The promise holds only "


def sentence(
    rule: Rule, guarantee: Guarantee, cutoffs: Sequence[Cutoff], source: Provenance
) -> str:
    claim = _claim(rule, guarantee, cutoffs, source)
    lead, *details = guarantee.sentences(claim)
    others = _other_examples(rule, guarantee, claim, abstention_rate(cutoffs))
    scope = "if new clusters are like these" if source.columns.cluster else guarantee.scope
    parts = [lead, others, f"{_CONDITIONS}{scope}.", *details]
    # Among the answers, the ceiling would be read off the last example to be answered.
    if claim.has_ceiling and not guarantee.answers_only:
        parts.append(_ceiling(claim, min(cutoffs, key=lambda cutoff: cutoff.ceiling)))
    if claim.counts_abstention:
        parts.append("Giving no answer counts as a success, so the answers given can fare worse.")
    empties_count = rule.selector.may_be_empty and not guarantee.answers_only
    parts += rule.requirement.notes(rule.selector, empties_count)
    if any(cutoff.threshold == math.inf for cutoff in cutoffs):
        parts.append(
            "Too many sequences were cut short to show that less than the full run will do."
        )
    if source.columns.cluster:
        parts.append("Each cluster counts equally, whatever its size.")
    if claim.level is None and rule.monotone != "enforce":
        parts.append(
            "It assumes that a stricter threshold does better on average, which the data "
            "cannot confirm."
        )
    return " ".join(filter(None, [*parts, *_conditions(rule, source)]))


def paragraphs(promise: str) -> list[str]:
    """Split a promise into its two opening sentences and its conditions."""
    opening, start, conditions = promise.partition(_CONDITIONS)
    return [opening.rstrip(), start + conditions] if start else [promise]


def lowest_level(cutoffs: Sequence[Cutoff]) -> float | None:
    levels = [cutoff.level for cutoff in cutoffs if cutoff.level is not None]
    return min(levels) if len(levels) == len(cutoffs) else None


def abstention_rate(cutoffs: Sequence[Cutoff]) -> float:
    return sum(one.abstention_rate * one.n for one in cutoffs) / sum(one.n for one in cutoffs)


def share(value: float) -> str:
    """A percentage that is 0 or 100 only if the share is."""
    gap = min(value, 1 - value)
    return f"{value:.{1 if gap <= 0 else max(1, math.ceil(-math.log10(gap)) - 2)}%}"


def _claim(
    rule: Rule, guarantee: Guarantee, cutoffs: Sequence[Cutoff], source: Provenance
) -> Claim:
    columns, level = source.columns, lowest_level(cutoffs)
    cases = "new examples"
    if guarantee.answers_only:
        cases = "the new examples that get an answer"
    elif columns.cluster:
        cases = f"the examples of a typical new cluster (by {columns.cluster!r})"
    elif columns.weight:
        cases = f"new examples from the traffic that the weights in {columns.weight!r} describe"
    usual = "answers" if rule.selector.stop_score else None
    words = _WORDS.get(source.record.kind or usual, _WORDS[None])
    item, items, good, bad = words.split("/")
    subject = rule.requirement.subject(rule.selector)
    event, quantity = (
        Template(one).safe_substitute(item=item, items=items, good=good) for one in subject
    )
    binary = rule.requirement.top != math.inf and all(cutoff.binary for cutoff in cutoffs)
    counts = (rule.selector.abstains or guarantee.takes_weights) and not guarantee.answers_only
    stated = None if level is None else stated_level(level)
    return Claim(
        event if binary else None,
        quantity,
        cases,
        columns.group,
        counts,
        stated,
        not rule.requirement.against_full_run,
        bad if subject[0] == ONE_ITEM else None,
    )


def _other_examples(rule: Rule, guarantee: Guarantee, claim: Claim, silent: float) -> str:
    """Word the second sentence: what the first one leaves out.

    How often nothing is returned comes before all else, since a policy that never answers keeps a
    promise that counts that as a success.
    """
    abstains = rule.selector.abstains or guarantee.takes_weights
    rates = ""
    if abstains or silent or rule.selector.may_be_empty:
        some, none = "answered", "gave no answer to"
        if not abstains:
            some, none = "returned something for", "nothing for"
        rates = f"in calibration the policy {some} {share(1 - silent)}, and {none} {share(silent)}"
    if claim.level is None and not guarantee.has_margin:
        return f"Nothing is proved for this one policy, which may do worse{rates and '; '}{rates}."
    if claim.counts_abstention:
        return f"That counts all examples, answered or not: {rates}."
    if rates and rule.requirement.empty_succeeds and not guarantee.answers_only:
        return f"That includes the examples that get nothing back: {rates}."
    if rates:
        return f"Some examples may get nothing back: {rates}{guarantee.cap}."
    if claim.event is None:
        return "That is an average, and a single example may do much worse."
    return f"The rest may {rule.requirement.otherwise}, and confgen cannot tell which ones do."


def _ceiling(claim: Claim, lowest: Cutoff) -> str:
    figure = share if claim.event else "{:.3f}".format
    where = "" if lowest.group is None else f" in the lowest group, {lowest.group!r}"
    text = (
        f"The labels put the {claim.best} (at the strictest threshold) at "
        f"{figure(lowest.ceiling)}{where}"
    )
    if lowest.ceiling_interval is None:
        return f"{text}."
    low, high = map(figure, lowest.ceiling_interval)
    return f"{text}, with a 95% interval from {low} to {high}."


def _conditions(rule: Rule, source: Provenance) -> list[str | None]:
    record, parts = source.record, list[str | None]()
    if rule.selector.stop_score:
        if rule.selector.reads_scores and not record.has_live_scores:
            parts.append("It assumes that no score looks at later items.")
        if source.trust_lengths:
            parts.append("It assumes that production ends sequences as calibration did.")
        elif source.shortest < source.budget:
            parts.append(
                f"It assumes that production can go on to {source.budget} items and needs no more; "
                "if sequences end by themselves, calibrate with trust_lengths (--trust-lengths)."
            )
    if source.inputs:
        distinct, examples = source.inputs
        parts.append(
            f"Its {examples:,} examples have only {distinct:,} distinct inputs, and it assumes "
            "that inputs repeat like that in production; for a promise about new inputs, calibrate "
            "with cluster='input' (--cluster input)."
        )
    if withdrawn := record.withdrawn:
        parts.append(
            f"{withdrawn:,} unfinished {'question was' if withdrawn == 1 else 'questions were'} "
            "withdrawn, and such questions are not covered."
        )
    if rule.requirement.needs_labels and (raised := record.sample.get("raised")):
        parts.append(
            f"The sample was enlarged {'once' if raised == 1 else f'{raised} times'} after "
            "labelling began. If the labels decided that, the risks of all the sizes add up."
        )
    if rule.requirement.takes_verdicts:
        unnamed = "the table, which does not name its judge"
        parts.append(f"The verdicts come from {record.judged_by or unnamed}.")
        return [*parts, staleness(record)]
    if (judge := record.judged_by) and rule.requirement.needs_labels:
        parts.append(f"The labels are as judged by {judge}.")
    if rule.requirement.against_full_run and source.answer and source.answer.kind != EXACT:
        parts.append(f"Answers are compared as {source.answer}.")
    return [*parts, staleness(record)]
