"""`confgen estimate`."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import confgen
from confgen.cli import hints
from confgen.cli import options as o
from confgen.cli.printing import as_json, complain, paragraph, say
from confgen.cli.progress import progress_bar, reporting
from confgen.cli.waiting import waiting
from confgen.files import check_output, write_text
from confgen.money import amount

if TYPE_CHECKING:
    from confgen.estimate.estimate import Estimate
    from confgen.models.settings import Price


def estimate(
    logs: Annotated[
        list[Path],
        Argument(
            metavar="LOG...",
            help="Requests and replies from LiteLLM, Langfuse, OpenTelemetry or OpenAI's Batch "
            "API, or a table of inputs and outputs.",
        ),
    ],
    gamma: Annotated[
        float,
        Option(metavar="P", help="The share of the requests that must get your model's answer."),
    ] = 0.95,
    confidence: o.OwnConfidence = None,
    model: Annotated[
        list[str] | None,
        Option(metavar="CHEAP", help="A cheaper model to try on a sample. Repeat it for more."),
    ] = None,
    as_good: Annotated[
        bool,
        Option(
            "--as-good", help="For prose: let your model judge if a reply is as good as its own."
        ),
    ] = False,
    sample: Annotated[
        int,
        Option(min=1, metavar="N", help="Call each model on so many requests of each application."),
    ] = 300,
    yes: Annotated[bool, Option("--yes", "-y", help="Make those calls without asking.")] = False,
    max_cost: o.MaxCost = None,
    price: Annotated[
        list[str] | None,
        Option(
            metavar="MODEL=IN,OUT",
            help="Dollars for a million tokens. [default: the list's, or the log's]",
        ),
    ] = None,
    logged_model: Annotated[
        str | None, Option(metavar="NAME", help="Your model, if the log does not name it.")
    ] = None,
    base_url: o.BaseUrl = None,
    answer: Annotated[
        str | None,
        Option(metavar="KIND", help="What to compare: text, choice, number, math, json or code."),
    ] = None,
    column: Annotated[
        list[str] | None, Option(metavar="ROLE=COL", help="For a table, such as output=reply.")
    ] = None,
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="TASK", help="The task file to write, beside its store."),
    ] = Path("task.toml"),
    report: Annotated[
        Path | None, Option(metavar="HTML", help="Also write a report, with a plot.")
    ] = None,
    json: o.Json = False,
) -> None:
    """Find from a log of requests what the gateway would save, and with which model."""
    from confgen.core.guarantees import guarantee_of
    from confgen.estimate import summary
    from confgen.estimate.estimate import Choices, Estimate, check_replaceable
    from confgen.estimate.logs import read_logs
    from confgen.estimate.traffic import Traffic

    guarantee_of(gamma, confidence)
    if as_good and not model:
        raise confgen.Error("--as-good compares with a cheaper model. Name one with --model.")
    check_replaceable(output)
    check_output(report, "report", *logs)
    models, prices = [*dict.fromkeys(model or ())], _prices(price)
    choices = Choices(
        gamma, confidence, models, as_good, sample, prices, logged_model, base_url, answer
    )
    with waiting("reading the log"):
        traffic = Traffic(partial(read_logs, logs, columns=o.pairs(column)))
        estimate = Estimate(traffic, choices, output)
    with estimate:
        if models and max_cost is not None and estimate.unpriced:
            raise confgen.Error(
                f"--max-cost needs every price. Give --price {estimate.unpriced[0]}=IN,OUT."
            )
        if models and not _may_call(estimate, yes):
            raise confgen.Error("No model was called. To make those calls, add --yes.")
        with waiting("trying a student, which is free"):
            estimate.attempt(None, None, None)
        for cheap in models:
            with reporting(json), progress_bar() as watch:
                estimate.attempt(cheap, max_cost, watch)
        if (found := summary.described(estimate))["saves"]:
            estimate.write()
        if report:
            from confgen.estimate.report import render

            with waiting("writing the report"):
                write_text(report, render(estimate), "report")
        if json:
            as_json(found | ({"task": output, "store": estimate.store} if found["saves"] else {}))
        else:
            _show(estimate, found, report)


def _prices(given: list[str] | None) -> "dict[str, Price]":
    from confgen.models.settings import Price

    prices = {}
    for pair in given or ():
        name, _, rates = pair.rpartition("=")
        try:
            into, out = map(float, rates.split(","))
            prices[name] = Price(input=into, output=out)
        except ValueError:
            raise confgen.Error(f"Write a price as MODEL=0.15,0.6, not as {pair!r}.") from None
    return prices


def _may_call(estimate: "Estimate", yes: bool) -> bool:
    """Show what the calls would cost, and ask."""
    for cheap in estimate.choices.models:
        requests, cost = estimate.most_cost(cheap)
        judge = f", with {estimate.last} as the judge" if estimate.choices.as_good else ""
        money = (
            "Its price is not known."
            if cost is None
            else f"That should cost under {amount(cost, 'USD')}."
        )
        complain(
            f"Trying {cheap} sends it up to {requests:,} of the logged requests{judge}. {money}"
        )
    if estimate.calls.exists():
        complain(f"The replies in {estimate.calls} are not paid for again.")
    if yes or not sys.stdin.isatty():
        return yes
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _show(estimate: "Estimate", found: dict[str, Any], report: Path | None) -> None:
    from confgen.estimate import summary

    paragraph(summary.headline(found))
    for row in summary.rows(found):
        say(f"\n{row['name']}: {row['requests']} requests, {row['share']} of the bill")
        if row["saving"] != "none":
            say(f"  saves {row['saving']}; answered early: {row['plan']}")
        if row["note"]:
            paragraph(("No saving. " if row["saving"] == "none" else "") + row["note"], "  ")
    say()
    for note in summary.notes(estimate, found):
        paragraph(note)
    if found["spent"]:
        say(f"This run's calls cost {amount(found['spent'], 'USD')}.")
    if report:
        say(f"Wrote {report}.")
    if found["saves"]:
        choices, store = estimate.choices, estimate.store
        words = ["serve", estimate.output, "--gamma", choices.gamma]
        words += ["--confidence", choices.confidence] * bool(choices.confidence)
        say(f"Wrote {estimate.output}, and what was learned to {store}.")
        say("To try it, with no reply changed:")
        say(f"  {hints.command(*words, '--shadow')}")
