"""`confgen evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import confgen
from confgen.cli import options as o
from confgen.cli.calibrate import accumulator_of, selector_of
from confgen.cli.printing import as_json, paragraph, say
from confgen.files import check_output


def evaluate(
    file: o.File,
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
    score: o.Scores = None,
    label: o.Label = None,
    id: o.Id = None,
    references: o.References = None,
    answer: o.Answer = None,
    select: o.Selects = None,
    accumulate: o.Accumulates = None,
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
    json: o.Json = False,
) -> None:
    """Measure what rules achieve and cost, over repeated splits."""
    from confgen.evaluation.results import text_table
    from confgen.evaluation.study import Study
    from confgen.evaluation.verdict import verdict

    check_output(report, "report", file, references)
    asked: list[str | None] = [*accumulate] if accumulate else [None]
    if "auto" not in asked:
        accumulator_of(None, feature, answers, None, prune)
    accumulators = [
        accumulator_of(name, feature, answers, cost, prune) if name == "auto" else name
        for name in asked
    ]
    scores = score or ["score"]
    samples = confgen.read(
        file,
        score=scores[0],
        label=label or "admissible",
        id=id,
        references=references,
        answer=o.answer_of(answer),
    )
    names: list[str | None] = [*select] if select else [None]
    stopping = [name for name in names if name in ("prefix", "first")] or names
    selectors = [
        selector_of(
            samples, name, one, exhausted if name in stopping else None, distinct, among_answered
        )
        for name in names
        for one in (accumulators if name in stopping else [None])
    ]
    result = confgen.evaluate(
        samples,
        gamma or None,
        splits=splits,
        seed=seed,
        test_share=test_share,
        select=selectors,
        scores=scores if len(scores) > 1 else (),
        require=require,
        monotone=monotone,
        floor=floor,
        confidence=confidence,
        group=group,
        cluster=cluster,
        weight=weight,
        among_answered=among_answered,
        max_abstain=max_abstain,
        trust_lengths=trust_lengths,
        split_by=split_by,
        report_by=report_by,
        order_by=order_by,
        cost=cost,
    )
    study = Study(result, gamma[0] if gamma else None)
    if report:
        result.report(report, study.gamma)
    if json:
        rows = {"results": result.table.to_dicts(), "by_group": result.by_group.to_dicts()}
        if result.in_order is not None:
            rows["in_order"] = result.in_order.to_dicts()
        as_json({"splits": splits, "seed": seed, **rows})
        return
    say(result)
    if len(groups := result.by_group.filter(rule=study.name, gamma=study.gamma)):
        say(f"\n{text_table(groups, 'group')}")
    if result.in_order is not None:
        say(f"\nIn time order:\n{text_table(result.in_order.filter(gamma=study.gamma), 'rule')}")
    found = verdict(study)
    say()
    paragraph(" ".join([f"{study.name}: {found.headline}", *found.findings]))
    if report:
        say(f"\nReport saved to {report}.")
