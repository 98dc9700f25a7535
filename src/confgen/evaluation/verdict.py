"""What an evaluation shows at one target, in plain words."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from confgen.errors import Unreachable
from confgen.evaluation.baselines import FIXED, MIX
from confgen.evaluation.study import Study

_ERRORS = 3
"""A mean this many standard errors below the target is more than the luck of the splits."""


@dataclass(frozen=True)
class Verdict:
    holds: bool
    headline: str
    findings: list[str]


def verdict(study: Study) -> Verdict:
    row, gamma, splits = study.row(study.name), study.gamma, study.trial.plan.splits
    missed = round(row["unreachable"] * splits)
    if row["admissibility"] is None:
        findings = [f"None of the {splits} splits yielded a policy that answers."]
        if isinstance(study.policy, Unreachable):
            findings.append(str(study.policy))
        return Verdict(False, f"The target of {gamma:g} is out of reach.", findings)
    shown = " among the answers" if study.trial.among_answered else ""
    findings = [
        f"On examples that took no part in calibration, admissibility{shown} averaged "
        f"{row['admissibility']:.3f} (standard error {row['error'] or 0:.3f}). In nine splits of "
        f"ten it was between {row['low']:.3f} and {row['high']:.3f}."
    ]
    if missed:
        findings.append(
            f"{missed} of the {splits} splits yielded no policy. The figures here are from the "
            "others, whose calibration examples were the luckier ones."
        )
    if row["abstention"] > 1e-9:
        counted = "" if study.trial.among_answered else _empty_counts(study)
        findings.append(f"{row['abstention']:.1%} of the examples got nothing back.{counted}")
    findings += _costs(study)
    groups = study.rows.filter(pl.col("group").is_not_null(), rule=study.name)
    short = groups.filter(pl.col("admissibility") < gamma - _ERRORS * pl.col("error"))
    if len(short):
        worst = short.sort("admissibility").row(0, named=True)
        findings.append(
            f"{len(short)} of the {len(groups)} groups fell short, the lowest being "
            f"{worst['group']!r} at {worst['admissibility']:.3f}. Only a policy that is calibrated "
            "by group promises the target in each."
        )
    if row["admissibility"] < gamma - _ERRORS * (row["error"] or 0):
        return Verdict(False, f"The rule falls short of the target of {gamma:g}.", findings)
    if missed:
        return Verdict(False, f"The target of {gamma:g} is not reliably within reach.", findings)
    return Verdict(True, f"The target of {gamma:g} is met on average.", findings)


def _empty_counts(study: Study) -> str:
    rule = study.trial.rule
    counts = rule.selector.abstains or rule.requirement.kind in ("all", "precision")
    return " They count as admissible." if counts else ""


def _costs(study: Study) -> list[str]:
    row = study.row(study.name)
    stops = study.trial.rule.selector.stop_score is not None
    measure, verb = ("calls", "generated") if stops else ("size", "returned")
    others = [
        f"{label} {verb} {other[measure]:.2f}"
        if (other := study.row(name))["unreachable"] < 0.5
        else f"{label} could not reach the target in most splits"
        for name, label in (
            (FIXED, "a fixed number of items"),
            (MIX, "a random mix of two numbers"),
        )
        if name in study.evaluation.trials
    ]
    if not others:
        return []
    return [
        f"The rule {verb} {row[measure]:.2f} items an example. Calibrated for the same target, "
        f"{', and '.join(others)}."
    ]
