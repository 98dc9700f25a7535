"""`confgen label`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import confgen
from confgen.cli import options as o
from confgen.cli.printing import page_link, paragraph, say
from confgen.errors import needing

if TYPE_CHECKING:
    from confgen.labels.queue import Queue


def label(
    file: o.File,
    table: o.TableFlags,
    rule: o.RuleFlags,
    promise: o.PromiseFlags,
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
    host: o.Host = "127.0.0.1",
    port: o.Port = 8710,
    allow_host: o.Hosts = None,
) -> None:
    """Label items on a local page, or in a spreadsheet.

    With --gamma, give the same rule, score and seed as you will to `confgen calibrate`.
    """
    from confgen.core.calibration import Calibration
    from confgen.core.data import Strata
    from confgen.core.guarantees import guarantee_of
    from confgen.formats.store import Store
    from confgen.formats.store_file import SUFFIXES
    from confgen.labels.importing import store_table
    from confgen.labels.queue import Queue
    from confgen.live.runs import locked

    is_store = file.suffix.lower() in SUFFIXES
    if is_store and output:
        raise confgen.Error("A run store keeps its own labels. Leave out -o.")
    if sheet and not rater:
        raise confgen.Error("Say whose labels these are, with --rater NAME.")
    path = file if is_store else output or file.with_name(f"{file.stem}.labels.db")
    score, answer = o.only(table.scores), o.answer_of(table.answer)
    with locked(path):
        if not is_store:
            store_table(file, path, score, table.label, table.id, answer)
        samples, goal = confgen.read(path, score=score, answer=answer), None
        if not any(map(samples.columns.has, ("input", "output", "answer"))):
            raise confgen.Error(f"There is nothing to show raters: {file} has no input or output.")
        if gamma is not None and samples.logged:
            raise confgen.Error("A log needs a label for all that was shown. Drop --gamma.")
        if gamma is not None:
            guarantee = guarantee_of(gamma, promise.confidence, guarantee=promise.guarantee)
            own = o.only(rule.rules(samples, guarantee.answers_only))
            strata = Strata.of(samples)
            samples = samples.costed_by(rule.cost)
            goal = Calibration(samples, own, strata, promise.seed, promise.trust_lengths), guarantee
        with Store(path) as store:
            queue = Queue(store, samples, goal, raters, keep_judged=keep_judged)
            if sheet or export:
                _exchange(queue, sheet, export, rater)
            else:
                queue.status()
                with needing("web"):
                    from confgen.web.labelling import labelling_app
                    from confgen.web.server import listen
                say(f"Labels are saved in {path} as they are given. Stop with Ctrl-C.")
                listen(
                    labelling_app(queue, file.parent, question),
                    host,
                    port,
                    allow_host or (),
                    _page_at,
                )
            _report(queue)


def _exchange(queue: "Queue", sheet: Path | None, export: Path | None, rater: str | None) -> None:
    from confgen.labels.sheets import export_open, import_answers

    if sheet and rater:
        say(f"Stored {import_answers(queue, sheet, rater):,} labels in {queue.store.path}.")
    if export and (count := export_open(queue, export, rater)):
        say(f"Wrote {count:,} items to {export}. Fill in its `label` column with yes or no.")


def _report(queue: "Queue") -> None:
    status = queue.status()
    if agreement := status["agreement"]:
        say(f"Raters agree on {agreement['share']:.0%} of {agreement['pairs']:,} pairs of labels.")
    paragraph(status["outcome"] or f"At most {status['remaining']:,} labels remain.")


def _page_at(address: str) -> None:
    say(f"Open {page_link(address)}")
    sys.stdout.flush()
