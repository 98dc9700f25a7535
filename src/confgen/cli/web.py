"""`confgen label` and `confgen serve`."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import confgen
from confgen.cli import options as o
from confgen.cli.calibrate import accumulator_of, selector_of
from confgen.cli.printing import paragraph, say
from confgen.errors import needing

if TYPE_CHECKING:
    from confgen.labels.desk import Desk

Host = Annotated[
    str, Option(metavar="ADDRESS", help="Any but loopback needs a token in CONFGEN_TOKEN.")
]
Port = Annotated[int, Option(metavar="N", help="0 takes any free port.")]
Hosts = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A further name that clients may call this server by."),
]
SERVING_AT_ONCE = 256


def label(
    file: o.File,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="STORE",
            help="For a table's labels. [default: FILE.labels.db]",
        ),
    ] = None,
    gamma: Annotated[
        float | None,
        Option(metavar="P", help="Ask only for labels that can move this target's threshold."),
    ] = None,
    raters: Annotated[
        int | None,
        Option(min=1, metavar="K", help="Raters for each item. [default: as before, or 1]"),
    ] = None,
    keep_judged: Annotated[
        bool | None,
        Option(
            help="Count a judge's labels, and ask only for the rest. [default: as before, or no]",
            show_default=False,
        ),
    ] = None,
    question: Annotated[str | None, Option(metavar="TEXT", help="What the page asks.")] = None,
    export: Annotated[
        Path | None, Option(metavar="CSV", help="Write the open items to a sheet, and stop.")
    ] = None,
    sheet: Annotated[
        Path | None, Option("--import", metavar="CSV", help="Take labels from a sheet, and stop.")
    ] = None,
    rater: Annotated[str | None, Option(metavar="NAME", help="Whose sheet it is.")] = None,
    score: o.Score = "score",
    label: o.Label = None,
    id: o.Id = None,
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
    confidence: o.Confidence = None,
    trust_lengths: o.TrustLengths = False,
    seed: o.Seed = 0,
    host: Host = "127.0.0.1",
    port: Port = 8710,
    allow_host: Hosts = None,
) -> None:
    """Label items on a local page, or in a spreadsheet.

    With --gamma, give the same rule, score and seed as you will to `confgen calibrate`.
    """
    from confgen.core.calibration import rule_of
    from confgen.core.targets import Target
    from confgen.labels.desk import Desk, Goal
    from confgen.labels.importing import store_table
    from confgen.live.collecting import locked
    from confgen.store import Store
    from confgen.store_file import SUFFIXES

    is_store = file.suffix.lower() in SUFFIXES
    if is_store and output:
        raise confgen.Error("A run store keeps its own labels. Leave out -o.")
    if sheet and not rater:
        raise confgen.Error("Say whose labels these are, with --rater NAME.")
    path = file if is_store else output or file.with_name(f"{file.stem}.labels.db")
    with locked(path):
        if not is_store:
            store_table(file, path, score, label, id, o.answer_of(answer))
        samples, goal = confgen.read(path, score=score, answer=o.answer_of(answer)), None
        if not any(map(samples.columns.has, ("input", "output"))):
            raise confgen.Error(f"There is nothing to show raters: {file} has no input or output.")
        if gamma is not None:
            accumulator = accumulator_of(accumulate, feature, answers, cost, prune)
            selector = selector_of(samples, select, accumulator, exhausted, distinct)
            rule = rule_of(samples, selector, require, "enforce", 0)
            goal = Goal(rule, Target.of(gamma, confidence, False, None), seed, trust_lengths)
        with Store(path) as store:
            desk = Desk(store, samples, goal, raters, keep_judged=keep_judged)
            if sheet or export:
                _exchange(desk, sheet, export, rater)
            else:
                desk.status()
                with needing("web"):
                    from confgen.web.labelling import labelling_app
                    from confgen.web.server import listen
                say(f"Labels are saved in {path} as they are given. Stop with Ctrl-C.")
                listen(
                    labelling_app(desk, file.parent, question),
                    host,
                    port,
                    allow_host or (),
                    _page_at,
                )
            _report(desk)


def _exchange(desk: "Desk", sheet: Path | None, export: Path | None, rater: str | None) -> None:
    from confgen.labels.sheets import export_open, import_answers

    if sheet and rater:
        say(f"Stored {import_answers(desk, sheet, rater):,} labels in {desk.store.path}.")
    if export and (count := export_open(desk, export, rater)):
        say(f"Wrote {count:,} items to {export}. Fill in its `label` column with yes or no.")


def _report(desk: "Desk") -> None:
    status = desk.status()
    if agreement := status["agreement"]:
        say(f"Raters agree on {agreement['share']:.0%} of {agreement['pairs']:,} pairs of labels.")
    paragraph(status["outcome"] or f"At most {status['remaining']:,} labels remain.")


def _page_at(address: str) -> None:
    say(f"Open {address}/{'#token=YOUR-TOKEN' if os.environ.get('CONFGEN_TOKEN') else ''}")
    sys.stdout.flush()


def serve(
    policy_file: o.PolicyFile,
    task: o.TaskFile = None,
    base_url: o.BaseUrl = None,
    log: Annotated[
        Path | None,
        Option(metavar="STORE", help="Keep requests and answers here, to label and audit."),
    ] = None,
    log_share: Annotated[
        float, Option(min=0, max=1, metavar="P", help="The share of requests to log, at random.")
    ] = 1,
    host: Host = "127.0.0.1",
    port: Port = 8711,
    allow_host: Hosts = None,
) -> None:
    """Put a calibrated model behind an OpenAI-compatible address."""
    from confgen.tasks.loading import task_for

    with needing("web"):
        from confgen.web.gateway import gateway_app
        from confgen.web.server import listen

    policy = confgen.load(policy_file)
    own, runner = task_for(policy, task, base_url), None
    if own is not None:
        runner, settings = confgen.Runner(policy, own), own.client.settings
        own.client.model  # noqa: B018 (a missing key or extra should stop the start, not a request)
        if settings.provider == "openai":
            runner.meter.concurrency = settings.concurrency or SERVING_AT_ONCE
    elif log:
        raise confgen.Error("This policy names no model, so there would be nothing to log.")

    def ready(address: str) -> None:
        say(f"Serving {address}/v1{'' if runner else '/select (the policy names no model)'}")
        paragraph(policy.promise)
        sys.stdout.flush()

    with ExitStack() as stack:
        store = stack.enter_context(runner.open_log(log)) if runner and log else None
        listen(gateway_app(policy, runner, store, log_share), host, port, allow_host or (), ready)
