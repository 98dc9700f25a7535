"""`confgen calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import confgen
from confgen.cli import options as o
from confgen.cli.printing import as_json, facts, paragraph, say
from confgen.files import check_output

if TYPE_CHECKING:
    from confgen.core.selectors import Selector


def calibrate(
    file: o.File,
    gamma: o.Gamma,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="POLICY", help="Save the policy here.")
    ] = None,
    score: o.Score = "score",
    label: o.Label = None,
    id: o.Id = None,
    references: o.References = None,
    answer: o.Answer = None,
    select: o.Select = None,
    accumulate: o.Accumulate = None,
    exhausted: o.Exhausted = None,
    distinct: o.Distinct = False,
    feature: o.Features = None,
    answers: o.Answers = False,
    cost: o.Cost = None,
    prune: o.Prune = False,
    require: o.Require = None,
    monotone: o.Monotone = "enforce",
    floor: o.Floor = 0,
    confidence: o.Confidence = None,
    group: o.Group = None,
    cluster: o.Cluster = None,
    weight: o.Weight = None,
    among_answered: o.AmongAnswered = False,
    max_abstain: o.MaxAbstain = None,
    trust_lengths: o.TrustLengths = False,
    seed: o.Seed = 0,
    ray: o.Ray = None,
    json: o.Json = False,
) -> None:
    """Make a policy from labelled examples."""
    from confgen.core.policy_file import as_dict

    check_output(output, "policy", file, references)
    accumulator = accumulator_of(accumulate, feature, answers, cost, prune)
    rule: dict[str, Any] = {"require": require, "monotone": monotone, "floor": floor}
    rule |= {"confidence": confidence, "trust_lengths": trust_lengths}
    whole: dict[str, Any] = {"group": group, "cluster": cluster, "weight": weight}
    whole |= {"among_answered": among_answered, "max_abstain": max_abstain}
    needs_all = (
        any(whole.values()) or references or answer or accumulate in ("auto", "mix", "max-mix")
    )
    samples = None
    if file.is_dir() and not needs_all:
        shards = confgen.Shards(file, score, label or "admissible", id or "id", ray)
        policy = shards.calibrate(
            gamma, select=selector_of(None, select, accumulator, exhausted, distinct), **rule
        )
    elif ray:
        raise confgen.Error(
            "--ray is for a folder of Parquet shards, with one threshold, and without auto or mix."
        )
    else:
        samples = confgen.read(
            file,
            score=score,
            label=label or "admissible",
            id=id,
            references=references,
            answer=o.answer_of(answer),
        )
        selector = selector_of(samples, select, accumulator, exhausted, distinct, among_answered)
        policy = confgen.calibrate(samples, gamma, select=selector, seed=seed, **rule, **whole)
    if output:
        policy.save(output)
    if json:
        as_json(as_dict(policy))
        return
    _describe(policy, samples)
    say()
    say(f"Saved to {output}." if output else "Not saved. Add -o policy.json to keep it.")


def accumulator_of(
    name: str | None, features: list[str] | None, answers: bool, cost: str | None, prune: bool
) -> "str | confgen.Auto | None":
    if name == "auto":
        return confgen.Auto(features or (), answers, cost, prune)
    if features or answers or cost or prune:
        raise confgen.Error("--feature, --answers, --cost and --prune need --accumulate auto.")
    return name


def selector_of(
    samples: "confgen.Samples | None",
    name: str | None,
    accumulate: "str | confgen.Auto | None",
    exhausted: str | None,
    distinct: bool,
    among_answered: bool = False,
) -> "Selector":
    """The selector that the flags describe. A run store's rule fills in what they leave out."""
    from confgen.core.calibration import selector_for, usual_rule

    rule = usual_rule(samples, select=name, accumulate=accumulate, distinct=distinct or None)
    if exhausted or (among_answered and rule["select"] in ("prefix", "first")):
        rule["exhausted"] = exhausted or "abstain"
    return selector_for(rule)


def _describe(policy: "confgen.Policy", samples: "confgen.Samples | None") -> None:
    from confgen.core.promise import rule_name, stated_level

    paragraph(policy.promise)
    say()
    rows = {"rule": rule_name(policy.rule), "score": policy.columns.score}
    for cutoff in policy.cutoffs:
        threshold = "by weight" if cutoff.threshold is None else repr(cutoff.threshold)
        if cutoff.group is None:
            rows["threshold"] = threshold
        else:
            level = "" if cutoff.level is None else f", 95% level {stated_level(cutoff.level):.3f}"
            rows[f"threshold, {cutoff.group}"] = f"{threshold} (n = {cutoff.n:,}{level})"
    rows["calibrated on"] = f"{policy.n:,} {'clusters' if policy.columns.cluster else 'examples'}"
    if samples and policy.n < len(samples) and not policy.columns.cluster:
        rows["calibrated on"] += f"; {len(samples) - policy.n:,} others were set aside"
    if samples:
        chosen = policy.apply(samples, keys=samples.ids)
        rows["items generated"] = (
            f"{chosen.used.mean():.2f} an example, of {round(samples.lengths.mean(), 2):g}"
        )
        rows["items returned"] = f"{chosen.sizes.mean():.2f} an example"
    facts(rows)
