"""`confgen audit` and `confgen plan`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import confgen
from confgen.cli import options as o
from confgen.cli.printing import as_json, paragraph, say
from confgen.cli.waiting import waiting

if TYPE_CHECKING:
    from confgen.evaluation.audit import Watch

ALARM = 4


def audit(
    policy_file: o.PolicyFile,
    file: o.File,
    label: o.Label = None,
    id: o.Id = None,
    level: Annotated[
        float | None,
        Option(metavar="P", help="The rate to hold. [default: the one that the policy promises]"),
    ] = None,
    false_alarm: Annotated[
        float, Option(metavar="P", help="The chance of ever raising a false alarm.")
    ] = 0.05,
    json: o.Json = False,
) -> None:
    """Check labelled production results for a fall below the promised rate.

    FILE holds a random sample of the traffic, never complaints, with the oldest example first: its
    items with scores and labels, or one row an example with just a label. Run it again whenever
    the file has grown. The exit status is 4 once the rate has fallen below the promised one.
    """
    from confgen.tables.results import read_results

    policy = confgen.load(policy_file)
    with waiting("auditing"):
        samples, as_shown = read_results(file, policy, label, id)
        result = confgen.audit(
            policy, samples, level=level, false_alarm=false_alarm, as_shown=as_shown
        )
    if json:
        as_json({"alarm": result.alarm, **asdict(result)})
    else:
        for watch in result.watches:
            paragraph(_describe(watch, "answers" if policy.guarantee.answers_only else "examples"))
        say()
        paragraph(
            "This holds only for a random sample of traffic in time order, not for complaints."
        )
    if result.alarm:
        raise typer.Exit(ALARM)


def _describe(watch: "Watch", units: str) -> str:
    from confgen.core.guarantees import stated_level

    where = "" if watch.group is None else f" in group {watch.group!r}"
    level = stated_level(watch.level)
    if watch.admissibility is None:
        return f"No {units} yet{where}."
    if watch.alarm_at is None:
        return (
            f"No alarm{where}. The rate is {watch.admissibility:.3f} over {watch.n:,} "
            f"{units}, against the promised {level:.3f}. The evidence of a fall stands at "
            f"{watch.evidence:.0%}; the alarm is at 100%."
        )
    return (
        f"ALARM{where}, at example {watch.alarm_at!r}: the rate has fallen below the promised "
        f"{level:.3f}. Since about example {watch.since!r} it is "
        f"{watch.admissibility_since:.3f}. Find what changed, and calibrate again on fresh "
        "examples."
    )


def plan(
    gamma: o.Gamma,
    tolerance: Annotated[
        float, Option(metavar="D", help="How far below the target one policy may fall.")
    ] = 0.02,
    confidence: Annotated[
        float, Option(metavar="P", help="The chance that it falls no further.")
    ] = 0.95,
    fractions: Annotated[
        bool, Option("--fractions", help="An example can succeed in part, between 0 and 1.")
    ] = False,
    json: o.Json = False,
) -> None:
    """Say how many labelled examples a target needs."""
    n = confgen.examples_needed(gamma, tolerance, confidence, binary=not fractions)
    if json:
        as_json({"n": n, "gamma": gamma, "tolerance": tolerance, "confidence": confidence})
        return
    paragraph(
        f"{n:,} examples. With that many or more, a policy calibrated for a target of {gamma:g} "
        f"has a rate of at least {gamma - tolerance:.6g}, with {confidence * 100:g}% "
        "confidence. Count them for each group, count clusters as one, and add those that auto "
        "sets aside."
    )
