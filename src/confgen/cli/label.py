"""`confgen label`."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

from typer import Argument, Option

import confgen
from confgen.cli import options as o
from confgen.cli.hints import command
from confgen.cli.printing import page_link, paragraph, say
from confgen.cli.waiting import waiting
from confgen.errors import NoLabels

if TYPE_CHECKING:
    from confgen.core.rules import Rule

_HOST, _PORT = "127.0.0.1", 8710


def label(
    where: Annotated[
        str, Argument(metavar="FILE", help="A table, a run store, or a gateway's store or its URL.")
    ],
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
    or_lower: Annotated[
        bool, Option("--or-lower", help="If --gamma is out of reach, find the highest within it.")
    ] = False,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="STORE", help="[default: x.labels.db for x.csv]"),
    ] = None,
    raters: Annotated[
        int | None,
        Option(min=1, max=1000, metavar="K", help="For each item. [default: as before, or 1]"),
    ] = None,
    keep_judged: Annotated[
        bool | None,
        Option(help="Count a judge's labels too. [default: as before, or no]", show_default=False),
    ] = None,
    question: Annotated[str | None, Option(metavar="TEXT", help="What the page asks.")] = None,
    export: Annotated[
        Path | None, Option(metavar="CSV", help="Write the open items to a sheet, and stop.")
    ] = None,
    sheet: Annotated[
        Path | None, Option("--import", metavar="CSV", help="Take labels from a sheet, and stop.")
    ] = None,
    rater: Annotated[str | None, Option(metavar="NAME", help="Whose sheet it is.")] = None,
    process: Annotated[
        str | None, Option(metavar="ID", help="Which one, if a gateway's store has several.")
    ] = None,
    host: o.Host = _HOST,
    port: o.Port = _PORT,
    allow_host: o.Hosts = None,
) -> None:
    """Label items on a local page, or in a spreadsheet.

    With --gamma, give the rule and the promise that you want. At the end it prints the `confgen
    calibrate` command that goes with them.

    On the store of a gateway with `as-good` and --keep-text, people check its judge on a sample of
    pairs of replies (50, or --examples), without knowing the models or the verdicts.
    """
    from confgen.cli.labelling import Job, PairsJob
    from confgen.formats.store import TABLE, Store
    from confgen.formats.store_file import SUFFIXES, locked
    from confgen.labels.images import Images
    from confgen.labels.importing import store_table
    from confgen.labels.sheets import export_open, import_answers

    file, is_url = Path(where), "://" in where
    is_store = file.suffix.lower() in SUFFIXES
    if not (is_url or file.exists()):
        raise confgen.Error(f"Cannot read {file}: there is no such file.")
    if of_pairs := _store_of_pairs(where, process):
        if gamma or or_lower or keep_judged is not None or o.as_flags(table, rule, promise):
            raise confgen.Error("Pairs are labelled for no rule or target. Leave out those flags.")
        is_store = of_pairs == file
    elif process:
        raise confgen.Error("--process is for a gateway's store. Leave it out.")
    if is_store and output:
        raise confgen.Error("A run store keeps its own labels. Leave out -o.")
    if sheet and not rater:
        raise confgen.Error("Say whose labels these are, with --rater NAME.")
    path = file if is_store else output or of_pairs or labels_beside(file)
    if sheet and not path.exists():
        raise confgen.Error(f"There is no {path}. Give the same -o as when the sheet was exported.")
    pairs = [("-o", output), ("--question", question), ("--host", host), ("--port", port)]
    pairs += [("--allow-host", name) for name in allow_host or ()]
    other_flags = [word for pair in pairs if pair[1] not in (None, _HOST, _PORT) for word in pair]
    job = (
        PairsJob(where, process)
        if of_pairs
        else Job(file, path, gamma, table, rule, promise, other_flags)
    )
    with locked(path), ExitStack() as undo, ExitStack() as opened, ExitStack() as transaction:
        # Nothing is saved, or said to be, until nothing can refuse the command any more.
        if not path.exists():
            undo.callback(path.unlink, missing_ok=True)
        store = opened.enter_context(Store(path, create=not is_store))
        transaction.enter_context(store.together())
        read_as = o.only(table.scores), table.label, table.id, o.answer_of(table.answer)
        with waiting(f"reading {of_pairs or file}"):
            more = o.pairs(table.column), bool(question)
            notes = [] if is_store or of_pairs else [store_table(file, store, *read_as, *more)]
        for name, value in {"raters": raters, "keep_judged": keep_judged}.items():
            if value is not None:
                store.set(name, value)
        with waiting("planning"):
            queue = job.queue(store, examples, or_lower)
        source = path.parent / (store.get(TABLE) or {}).get("file", path.name)
        # A gateway's clients must not be able to name files on this machine.
        images = Images(None if of_pairs else source.parent, queue.items.looks)
        if sheet and rater:
            count = import_answers(queue, sheet, queue.rater(rater))
            notes.append(f"Stored {count:,} label{'s' * (count != 1)} in {path}.")
        elif len(queue.open_items()):
            notes += job.announcement(queue, bool(export))
        images.check(queue.items, queue.open_items())

        def commit(address: str | None = None) -> None:
            transaction.close()
            undo.pop_all()
            for note in filter(None, notes):
                paragraph(note)
            if address:
                say(f"Labels are saved in {path} as they are given. Stop with Ctrl-C.")
                print(f"Open {page_link(address)}", flush=True)

        if export or sheet:
            notes.append(
                export_open(queue, export, rater and queue.rater(rater)) if export else None
            )
            commit()
        else:
            from confgen.http_server import listen
            from confgen.labels.page.app import labelling_app
            from confgen.labels.page.views import Views

            views = Views(queue.items, queue.samples, images)
            app = labelling_app(queue, views, question, lambda: job.finish(queue))
            listen(app, host, port, allow_host or (), commit)
        job.report(queue, went_on=queue.may_lower and not or_lower)


def _store_of_pairs(where: str, process: str | None) -> Path | None:
    """Name the store for a sample of pairs, if `where` is a gateway's store or such a sample."""
    from confgen.formats.store_file import LIVE, SUFFIXES, StoreFile
    from confgen.labels.pairs import PAIRS

    file = Path(where)
    ending = f".{quote(process, safe='')}.pairs.db" if process else ".pairs.db"
    if "://" in where:
        return Path(f"gateway{ending}")
    if file.suffix.lower() not in SUFFIXES:
        return None
    with StoreFile(file, reading=True) as store:
        return file.with_suffix(ending) if store.get(LIVE) else file if store.get(PAIRS) else None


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
        if labelled and isinstance(error, NoLabels):
            start = command("label", file, "--gamma", 0.9, "--examples", 150)
            raise confgen.Error(f"{error} To label some examples: {start}") from None
        raise
    if labelled and store.exists():
        warnings.warn(f"This used only the table's own labels. {advice}", stacklevel=1)


def labels_beside(table: Path) -> Path:
    return table.parent / f"{table.stem}.labels.db"
