"""`confgen evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import confgen
from confgen.cli import options as o
from confgen.cli.label import minding_labels
from confgen.cli.printing import as_json, paragraph, say
from confgen.cli.waiting import waiting
from confgen.files import check_output


def evaluate(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...", help="A table, a run store or a log; several, to compare them."
        ),
    ],
    table: o.TableFlags,
    rule: o.RuleFlags,
    promise: o.CalibrationFlags,
    gamma: Annotated[
        list[float] | None,
        Option(metavar="P", help="A target; repeat for more. [default: the reachable range]"),
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="HTML", help="Write a self-contained report here.")
    ] = None,
    splits: Annotated[
        int | None,
        Option(metavar="N", help="How many. [default: 200; fewer above 20,000 examples]"),
    ] = None,
    test_share: Annotated[
        float, Option(metavar="P", help="The share to test on. [default: 1/3]", show_default=False)
    ] = 1 / 3,
    split_by: Annotated[
        str | None, Option(metavar="COL", help="Keep examples that share a value here together.")
    ] = None,
    report_by: Annotated[
        str | None, Option(metavar="COL", help="Also give results for each value of this column.")
    ] = None,
    order_by: Annotated[
        str | None,
        Option(metavar="COL", help="Also test on the latest examples, by this time or number."),
    ] = None,
    references: o.References = None,
    json: o.Json = False,
) -> None:
    """Measure what rules achieve and cost, over repeated splits.

    To compare, give several files, or repeat --select, --accumulate or --score.
    """
    from confgen.evaluation.cells import text_table
    from confgen.evaluation.study import Study
    from confgen.evaluation.verdict import verdict

    check_output(report, "report", *files, references)
    titles = _titles(files)
    foreseen = {file: rule.foreseen(file, promise.among_answered) for file in files}
    with minding_labels(files[0], foreseen[files[0]]), waiting("evaluating"):
        read = {
            title: table.read(file, references, foreseen[file])
            for title, file in zip(titles, files, strict=True)
        }
        first, is_default = (
            read[titles[0]],
            rule == o.RuleFlags(require=rule.require, cost=rule.cost),
        )
        result = confgen.evaluate(
            read if len(read) > 1 else first,
            gamma or None,
            splits=splits,
            test_share=test_share,
            # Without flags, each run store keeps its own rule.
            select=None
            if is_default
            else [one.selector for one in rule.rules(first, promise.among_answered)],
            scores=table.scores if len(table.scores) > 1 else (),
            require=rule.require,
            split_by=split_by,
            report_by=report_by,
            order_by=order_by,
            cost=rule.cost,
            for_report=bool(report),
            **vars(promise),
        )
        study = Study(result.comparison, gamma[0] if gamma else None)
        if report:
            result.report(report, study.gamma)
        names = result.comparison.compared
        firsts = () if json else names[:: len(names) // len(files)]  # Each file's first rule.
        verdicts = {
            name: verdict(
                study if name == study.name else Study(result.comparison, study.gamma, name)
            )
            for name in firsts
        }
    if json:
        rows = {"results": result.table.to_dicts(), "by_group": result.by_group.to_dicts()}
        if result.in_order is not None:
            rows["in_order"] = result.in_order.to_dicts()
        if result.alternatives is not None:
            rows["alternatives"] = result.alternatives.to_dicts()
        savings = {"savings": asdict(study.savings)} if study.savings else {}
        as_json({"splits": study.trial.plan.splits, "seed": promise.seed, **rows, **savings})
        return
    say(result)
    if study.alternatives is not None:
        whose = f" of {titles[0]}" * (len(files) > 1)
        say(f"\nWith no threshold, on all the examples{whose}:")
        say(text_table(study.alternatives, "rule"))
    if len(groups := result.by_group.filter(rule=study.name, gamma=study.gamma)):
        say(f"\n{text_table(groups, 'group')}")
    if result.in_order is not None:
        say(f"\nIn time order:\n{text_table(result.in_order.filter(gamma=study.gamma), 'rule')}")
    for name, found in verdicts.items():
        say()
        paragraph(" ".join([f"{name}: {found.headline}", *found.findings]))
    if report:
        say(f"\nReport saved to {report}.")


def _titles(files: list[Path]) -> list[str]:
    """The files' names, with only as many folders as tell them apart: a report is passed on."""
    paths = [file.absolute().parts for file in files]
    for depth in range(1, max(map(len, paths)) + 1):
        if len(set(titles := ["/".join(parts[-depth:]) for parts in paths])) == len(files):
            return titles
    raise confgen.Error("A file is given twice.")
