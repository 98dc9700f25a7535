"""`confgen evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

import confgen
from confgen.cli import options as o
from confgen.cli.label import minding_labels
from confgen.cli.printing import as_json, paragraph, say
from confgen.files import check_output


def evaluate(
    file: o.File,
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
    splits: Annotated[int, Option(metavar="N", help="How many random splits.")] = 200,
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

    Repeat --select, --accumulate or --score to compare.
    """
    from confgen.evaluation.cells import text_table
    from confgen.evaluation.study import Study
    from confgen.evaluation.verdict import verdict

    check_output(report, "report", file, references)
    with minding_labels(file, foreseen := rule.foreseen(file, promise.among_answered)):
        samples = table.read(file, references, foreseen)
        result = confgen.evaluate(
            samples,
            gamma or None,
            splits=splits,
            test_share=test_share,
            select=[one.selector for one in rule.rules(samples, promise.among_answered)],
            scores=table.scores if len(table.scores) > 1 else (),
            require=rule.require,
            split_by=split_by,
            report_by=report_by,
            order_by=order_by,
            cost=rule.cost,
            **vars(promise),
        )
    study = Study(result.comparison, gamma[0] if gamma else None)
    if report:
        result.report(report, study.gamma)
    if json:
        rows = {"results": result.table.to_dicts(), "by_group": result.by_group.to_dicts()}
        if result.in_order is not None:
            rows["in_order"] = result.in_order.to_dicts()
        if result.alternatives is not None:
            rows["alternatives"] = result.alternatives.to_dicts()
        savings = {"savings": asdict(study.savings)} if study.savings else {}
        as_json({"splits": splits, "seed": promise.seed, **rows, **savings})
        return
    say(result)
    if study.alternatives is not None:
        say(f"\nWith no threshold, on all the examples:\n{text_table(study.alternatives, 'rule')}")
    if len(groups := result.by_group.filter(rule=study.name, gamma=study.gamma)):
        say(f"\n{text_table(groups, 'group')}")
    if result.in_order is not None:
        say(f"\nIn time order:\n{text_table(result.in_order.filter(gamma=study.gamma), 'rule')}")
    found = verdict(study)
    say()
    paragraph(" ".join([f"{study.name}: {found.headline}", *found.findings]))
    if report:
        say(f"\nReport saved to {report}.")
