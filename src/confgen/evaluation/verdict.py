"""What an evaluation shows at one target, in plain words.

Random splits meet the target by construction, so they speak only of cost and reachability. Whether
it holds is a question for the groups, and for a split in time order.
"""

from dataclasses import dataclass, replace
from typing import Any

from confgen.core.wording import share
from confgen.errors import Unreachable
from confgen.evaluation import shortfalls
from confgen.evaluation.baselines import FIXED, MIX
from confgen.evaluation.savings import Savings
from confgen.evaluation.study import Study
from confgen.money import amount

_ERRORS = 3
"""A mean this many standard errors below the target is more than the luck of the splits."""
_WORTHWHILE = 0.1
"""The least share of the full run that is worth saving."""


@dataclass(frozen=True)
class Verdict:
    holds: bool
    headline: str
    findings: list[str]


def verdict(study: Study) -> Verdict:
    row, gamma, splits = study.row(study.name), study.gamma, study.trial.plan.splits
    missed, target = round(row["unreachable"] * splits), f"The target of {gamma:g}"
    if row["admissibility"] is None:
        findings = [f"None of the {splits} splits yielded a policy that answers."]
        if isinstance(study.policy, Unreachable):
            findings.append(str(study.policy))
        return Verdict(False, f"{target} is out of reach.", findings)
    later, drift = _in_time_order(study)
    findings = [*_abstentions(study), *_savings(study), *_costs(study), later]
    if missed:
        findings.append(
            f"{missed} of the {splits} splits yielded no policy. The figures here are from the "
            f"others, whose calibration examples were the luckier ones, and which averaged "
            f"{row['admissibility']:.3f}."
        )
    if short := shortfalls.groups(study):
        worst = min(short, key=short.__getitem__)
        findings.append(
            f"{len(short)} of the {len(study.trial.plan.reported) - 1} groups fell short by more "
            f"than chance explains, the lowest being {worst!r} at {short[worst]:.3f} under "
            "the policy from all the examples. Only a policy that is calibrated "
            "by group promises the target in each."
        )
    if drift:
        return Verdict(False, f"On later examples, {drift}.", findings)
    if row["admissibility"] < gamma - _ERRORS * (row["error"] or 0):
        headline = (
            f"The rule falls short of the target of {gamma:g}, at {row['admissibility']:.3f}."
        )
        return Verdict(False, headline, findings)
    if missed:
        return Verdict(False, f"{target} is not reliably within reach.", findings)
    if row["abstention"] > 0.5:
        answered = share(1 - row["abstention"])
        headline = f"Only {answered} of the examples get an answer at the target of {gamma:g}."
        return Verdict(False, headline, findings)
    selector, savings = study.trial.rule.selector, study.tested_savings
    # A rule that abstains, or leaves out items that it has generated, is not there only to save.
    if savings and not selector.abstains and (selector.returns_one or selector.grows):
        worthwhile, saving = _saving(savings)
        holds = worthwhile or selector.may_be_empty
        return Verdict(holds, f"{target} is within reach, {saving}.{_given_up(study)}", findings)
    measure, verb = _measure(study)
    price = f"with {row[measure]:.2f} items {verb} an example"
    return Verdict(True, f"{target} is within reach, {price}.", findings)


def _saving(savings: Savings) -> tuple[bool, str]:
    """Whether enough is saved, and how much: in money if that is known."""
    if savings.cost and savings.cost[1]:
        saved, what = 1 - savings.cost[0] / savings.cost[1], "the full run's cost"
    elif savings.reached:
        *_, (last, reached) = savings.reached.items()
        saved, what = 1 - reached, f"the calls to {last!r}"
    else:
        saved, what = 1 - savings.calls[0] / savings.calls[1], "the full run's samples"
    if saved >= _WORTHWHILE:
        return True, f"and saves {share(saved)} of {what}"
    if abs(saved) < 0.0005:
        return False, "but saves nothing"
    if saved > 0:
        return False, f"but saves only {saved:.1%} of {what}"
    how = " in one request" * savings.one_request
    return False, f"but costs {-saved:.1%} more than the full run{how}"


def _given_up(study: Study) -> str:
    rule, savings = study.trial.rule, study.tested_savings
    if savings and savings.accuracy:
        own, full = savings.accuracy
    elif rule.requirement.against_full_run or rule.requirement.top != 1:
        return ""
    else:
        own, full = study.row(study.name)["admissibility"], study.in_full(study.curves.outcomes)
    what = "accuracy" if rule.selector.returns_one else "the rate"
    points = 100 * (round(full, 3) - round(own, 3))
    change = f"{'gives up' if points > 0 else 'gains'} {abs(points):.1f} points of {what}"
    return f" It {change if points else 'gives up no accuracy'} ({own:.1%} against {full:.1%})."


def _in_time_order(study: Study) -> tuple[str, str]:
    """The finding, and what goes wrong with time, if anything does."""
    if study.comparison.in_order is None:
        shown = " among the answers" if study.guarantee.answers_only else ""
        row = study.row(study.name)
        return (
            f"In nine splits of ten, the rate{shown} was between {row['low']:.3f} and "
            f"{row['high']:.3f}. Random splits reach the target on average by construction, so "
            "they cannot show that later traffic will: to test that, use --order-by COL."
        ), ""
    if (later := shortfalls.later(study)) is None:
        return "In time order, the earlier examples yield no policy that answers the later.", ""
    judged = "which is short by more than" if later.is_short else "which is no lower than"
    silent = f" {share(later.silent)} of them got nothing back." if later.silent else ""
    drift = f"the rule falls short of {study.gamma:g}" if later.is_short else ""
    if not drift and later.silent > 0.5 >= study.row(study.name)["abstention"]:
        drift = f"only {share(1 - later.silent)} get an answer"
    return (
        f"Calibrated on the earlier examples, the rule gave the {later.count:,} latest a "
        f"rate of {later.mean:.3f}, {judged} chance explains.{silent}"
    ), drift


def _abstentions(study: Study) -> list[str]:
    rule, silent = study.trial.rule, study.row(study.name)["abstention"]
    if silent <= 1e-9:
        return []
    counts = rule.selector.abstains or rule.requirement.empty_succeeds
    counted = " They count as successes." if counts and not study.guarantee.answers_only else ""
    return [f"{share(silent)} of the examples got nothing back.{counted}"]


def _measure(study: Study) -> tuple[str, str]:
    return ("calls", "generated") if study.trial.rule.selector.stop_score else ("size", "returned")


def _costs(study: Study) -> list[str]:
    (measure, verb), savings = _measure(study), study.tested_savings

    def price(row: dict[str, Any]) -> str:
        if not (savings and savings.cost):
            return ""
        return f" (at {amount(1000 * row['cost'], savings.unit)} per thousand)"

    others = [
        f"{label} {verb} {other[measure]:.2f}{price(other)}"
        if (other := study.row(name))["unreachable"] < 0.5
        else f"{label} could not reach the target in most splits"
        for name, label in (
            (FIXED, "a fixed number of items"),
            (MIX, "a random mix of two numbers"),
        )
        if name in study.comparison.trials
    ]
    if not others:
        return []
    return [
        f"Against the rule's {study.row(study.name)[measure]:.2f} items an example, and for the "
        f"same target, {', and '.join(others)}."
    ]


def _savings(study: Study) -> list[str]:
    if (savings := study.tested_savings) is None:
        return []
    facts = replace(savings, accuracy=None).facts()  # The headline has the accuracy.
    said = [f"{name.capitalize()}: {fact}." for name, fact in facts.items()]
    if savings.reached and not savings.cost:
        said.append("No costs are known, so the earlier stages count as free. Add a column `cost`.")
    return said
