"""`confgen calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import confgen
from confgen.cli import options as o
from confgen.cli.hints import after_calibrating
from confgen.cli.label import minding_labels
from confgen.cli.printing import as_json, facts, paragraph, say, show_promise
from confgen.cli.waiting import waiting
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
    needs_all = any([references, table.answer, table.column, *others])
    foreseen = rule.foreseen(file, promise.among_answered)
    if file.is_dir() and not (
        needs_all or o.only(foreseen).selector.random or foreseen[0].compares_answers
    ):
        shards = confgen.Shards(file, score, table.label or "admissible", table.id or "id", ray)
        options = {name: options[name] for name in by_parts}
        with waiting("calibrating"):
            policy = shards.calibrate(
                gamma, select=foreseen[0].selector, require=rule.require, **options
            )
    elif ray:
        raise confgen.Error(
            "--ray is for a folder of Parquet shards, with one threshold and no random draws."
        )
    else:
        with minding_labels(file, foreseen), waiting("calibrating"):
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
    from confgen.cli import summary

    with waiting("summing up"):
        rows = summary.facts_of(policy, samples, promise.seed)
        cheaper = samples and summary.cheaper_with_auto(policy, samples, promise)
    show_promise(policy.promise)
    say()
    facts(rows)
    say()
    if cheaper:
        paragraph(cheaper)
    if output:
        say(f"Saved to {output}. Next: {after_calibrating(policy, output)}")
    else:
        say("Not saved. Add -o policy.json to keep it.")
