"""`confgen label`."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import confgen
from confgen.cli import options as o
from confgen.cli.printing import page_link, paragraph, say
from confgen.cli.progress import counted
from confgen.cli.waiting import waiting

if TYPE_CHECKING:
    from confgen.core.rules import Rule
    from confgen.labels.queue import Queue


def label(
    file: o.File,
    gamma: Annotated[
        float | None,
        Option(metavar="P", help="Ask only for labels that can move this target's threshold."),
    ] = None,
    examples: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Label a random sample of this size; it alone calibrates."),
    ] = None,
    *,
    table: o.TableFlags,
    rule: o.RuleFlags,
    promise: o.CalibrationFlags,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="STORE",
            help="For a table's labels. [default: FILE.labels.db]",
        ),
    ] = None,
    raters: Annotated[
        int | None,
        Option(
            min=1, max=1000, metavar="K", help="Raters for each item. [default: as before, or 1]"
        ),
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

    With --gamma, give the rule and the promise that you want. At the end it prints the `confgen
    calibrate` command that goes with them.
    """
    from confgen.cli.labelling import Job
    from confgen.formats.store import TABLE, Store
    from confgen.formats.store_file import SUFFIXES, locked
    from confgen.labels.images import Images
    from confgen.labels.importing import store_table

    is_store = file.suffix.lower() in SUFFIXES
    if is_store and output:
        raise confgen.Error("A run store keeps its own labels. Leave out -o.")
    if sheet and not rater:
        raise confgen.Error("Say whose labels these are, with --rater NAME.")
    path = file if is_store else output or labels_beside(file)
    if sheet and not path.exists():
        raise confgen.Error(f"There is no {path}. Give the same -o as when the sheet was exported.")
    job = Job(file, output, path, gamma, table, rule, promise)
    with locked(path):
        read_as = o.only(table.scores), table.label, table.id, o.answer_of(table.answer)
        with waiting(f"reading {file}"):
            more = o.pairs(table.column), bool(question)
            changes = None if is_store else store_table(file, path, *read_as, *more)
        if changes:
            paragraph(changes)
        with Store(path) as store:
            for name, value in {"raters": raters, "keep_judged": keep_judged}.items():
                if value is not None:
                    store.set(name, value)
            with waiting("planning"):
                queue = job.queue(store, examples)
            source = path.parent / (store.get(TABLE) or {}).get("file", path.name)
            images = Images(source.parent, queue.items.looks)
            if sheet and rater:
                _import(queue, sheet, rater)
            elif len(queue.open_items()):
                job.announce(queue, bool(export))
            images.check(queue.items, queue.open_items())
            if export:
                _export(queue, export, rater)
            elif not sheet:
                from confgen.http_server import listen
                from confgen.labels.page.app import labelling_app
                from confgen.labels.page.views import Views

                say(f"Labels are saved in {path} as they are given. Stop with Ctrl-C.")
                views = Views(queue.items, queue.samples, images)
                app = labelling_app(queue, views, question, lambda: job.finish(queue))
                listen(app, host, port, allow_host or (), _page_at)
            job.report(queue)


@contextmanager
def minding_labels(file: Path, rules: "list[Rule]") -> Iterator[None]:
    """Point to the store in which `confgen label` keeps a table's labels."""
    store, labelled = labels_beside(file), any(rule.requirement.needs_labels for rule in rules)
    advice = f"The labels that people gave for {file} are in {store}. Give that in its place."
    try:
        yield
    except confgen.Error as error:
        if labelled and store.exists():
            raise type(error)(f"{error} {advice}") from None
        if labelled and str(error).startswith("There is no column 'admissible'"):
            start = f"confgen label {file} --gamma 0.9 --examples 150"
            raise confgen.Error(f"{error} To label some examples: {start}") from None
        raise
    if labelled and store.exists():
        warnings.warn(f"This used only the table's own labels. {advice}", stacklevel=1)


def labels_beside(table: Path) -> Path:
    return table.parent / f"{table.stem}.labels.db"


def _import(queue: "Queue", sheet: Path, rater: str) -> None:
    from confgen.labels.sheets import import_answers

    count = import_answers(queue, sheet, queue.rater(rater))
    say(f"Stored {counted(count, 'label')} in {queue.store.path}.")


def _export(queue: "Queue", sheet: Path, rater: str | None) -> None:
    from confgen.labels.sheets import export_open

    if count := export_open(queue, sheet, rater and queue.rater(rater)):
        say(
            f"Wrote {counted(count, 'item')} to {sheet}. Fill in its `label` column with yes or no."
        )
    elif len(queue.open_items()):
        say(f"Wrote no sheet: {rater} has labelled all that is open, and waits for other raters.")


def _page_at(address: str) -> None:
    say(f"Open {page_link(address)}")
    sys.stdout.flush()
