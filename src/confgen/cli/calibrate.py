"""`confgen calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import confgen
from confgen.cli import options as o
from confgen.cli.label import minding_labels
from confgen.cli.printing import as_json, facts, paragraph, say
from confgen.files import check_output


def calibrate(
    file: o.File,
    gamma: o.Gamma,
    table: o.TableFlags,
    rule: o.RuleFlags,
    promise: o.CalibrationFlags,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="POLICY", help="Save the policy here.")
    ] = None,
    references: o.References = None,
    ray: o.Ray = None,
    json: o.Json = False,
) -> None:
    """Make a policy from examples: labelled ones, unless it only has to match its full run."""
    check_output(output, "policy", file, references)
    score, options, samples = o.only(table.scores), vars(promise), None
    by_parts = ("monotone", "floor", "confidence", "trust_lengths")
    others = [options[name] for name in {*options} - {*by_parts, "seed"}]
    needs_all = any([references, table.answer, *others])
    foreseen = rule.foreseen(file, promise.among_answered)
    if file.is_dir() and not (
        needs_all or o.only(foreseen).selector.random or foreseen[0].compares_answers
    ):
        shards = confgen.Shards(file, score, table.label or "admissible", table.id or "id", ray)
        options = {name: options[name] for name in by_parts}
        policy = shards.calibrate(
            gamma, select=foreseen[0].selector, require=rule.require, **options
        )
    elif ray:
        raise confgen.Error(
            "--ray is for a folder of Parquet shards, with one threshold and no random draws."
        )
    else:
        with minding_labels(file, foreseen):
            samples = table.read(file, references, foreseen)
            selector = o.only(rule.rules(samples, promise.among_answered)).selector
            policy = confgen.calibrate(
                samples, gamma, select=selector, require=rule.require, cost=rule.cost, **options
            )
    if output:
        policy.save(output)
    if json:
        as_json(policy.described())
        return
    _describe(policy, samples, promise.seed)
    say()
    say(f"Saved to {output}." if output else "Not saved. Add -o policy.json to keep it.")


def _describe(policy: "confgen.Policy", samples: "confgen.Samples | None", seed: int) -> None:
    from confgen.core.calibration import seeded
    from confgen.core.guarantees import stated_level
    from confgen.core.rules import select_all
    from confgen.evaluation.savings import Savings

    paragraph(policy.promise)
    say()
    rows = {"rule": str(policy.rule)}
    if policy.selector.reads_scores:
        rows["score"] = policy.columns.score
    for cutoff in policy.cutoffs:
        threshold = "by weight" if policy.columns.weight else repr(cutoff.threshold)
        if cutoff.group is None:
            rows["threshold"] = threshold
        else:
            level = "" if cutoff.level is None else f", 95% level {stated_level(cutoff.level):.3f}"
            rows[f"threshold, {cutoff.group}"] = f"{threshold} (n = {cutoff.n:,}{level})"
    rows["calibrated on"] = f"{policy.n:,} {'clusters' if policy.columns.cluster else 'examples'}"
    if samples and policy.rule.requirement.needs_labels:
        if len(sample := samples.sampled()) < len(samples):
            rows["sample"] = f"{len(sample):,} of {len(samples):,} examples"
        samples = sample
    if samples and policy.n < len(samples) and not policy.columns.cluster:
        rows["calibrated on"] += f"; {len(samples) - policy.n:,} others were set aside"
    if samples:
        samples = policy.as_calibrated(samples)
        thresholds = policy.thresholds_in(policy.strata_of(samples, None, None))
        draws, _ = seeded(samples, policy.rule, seed)
        chosen = select_all(samples, policy.selector, thresholds, draws)
        savings = Savings.of(policy, chosen)
        own, full = savings.calls
        against = ", against {:g} for the full run" if savings.reached else ", of {:g}"
        rows["items generated"] = f"{own:.2f} an example{against.format(round(full, 2))}"
        if not policy.selector.returns_one or policy.selector.abstains:
            rows["items returned"] = f"{chosen.sizes.mean():.2f} an example"
        rows |= savings.facts()
    facts(rows)
