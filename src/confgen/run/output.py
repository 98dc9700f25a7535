"""A file of inputs, answered: its own rows and columns, and beside them what the log holds."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from confgen.answers.replies import without_reasoning
from confgen.answers.structured import UNREADABLE, json_value
from confgen.errors import Error
from confgen.files import content_digest
from confgen.formats.store import Item, Store, paid_for
from confgen.run.progress import Progress
from confgen.run.stores import OtherRun
from confgen.tables.frames import Frame, fold, from_records, series
from confgen.tables.writing import write
from confgen.task.base import BaseTask
from confgen.task.inputs import open_inputs, read_inputs

_WROTE = "digests of outputs"
_MOST_FIELDS = 100
"""The most columns from JSON answers. A model may invent a name in every reply."""


def answer_file(
    run_all: Callable[[Any, Path], Progress],
    task: BaseTask,
    returns_one: bool,
    source: Path,
    output: Path,
    store: Path | None,
) -> tuple[Progress, Path]:
    """Answer a file, write the output once every row is done, and return where the calls are.

    Without a `store`, those are kept beside the output. A run of another task starts a new store,
    which takes the old one's place once it is finished.
    """
    kept, unfinished = (output.with_name(f"{output.name}{end}.db") for end in ("", ".unfinished"))
    inputs = open_inputs(source, task)  # Once, in case the file is edited during the run.
    _refuse_foreign(output, [kept, store or unfinished])
    log = store or (kept if kept.exists() and not unfinished.exists() else unfinished)
    try:
        done = run_all(inputs, log)
    except OtherRun:
        if store or log == unfinished:
            raise
        done = run_all(inputs, log := unfinished)
    if done.pending:
        return done, log
    with Store(log) as opened:
        table = _answered(inputs, task, opened, returns_one)
        _refuse_foreign(output, [kept, log])
        write(table, output, is_ours=True)
        opened.set(_WROTE, [*(opened.get(_WROTE) or ()), content_digest(output)][-100:])
    return done, store or log.replace(kept)


def _refuse_foreign(output: Path, stores: list[Path]) -> None:
    """Refuse to replace a file, unless it is an unchanged output from one of the stores."""
    if not output.exists() or not output.stat().st_size:
        return
    for path in filter(Path.exists, stores):
        with Store(path, reading=True) as store:
            if content_digest(output) in (store.get(_WROTE) or ()):
                return
    raise Error(
        f"{output} is not as `confgen run` wrote it, and would be lost. Choose another name, or "
        "delete it."
    )


def _answered(
    inputs: Frame | Sequence[str], task: BaseTask, log: Store, returns_one: bool
) -> pl.DataFrame:
    """Join the inputs with their answers, in one row for each picked item, or for none."""
    places, rows, values = [], [], []
    for place, (question, _) in enumerate(read_inputs(inputs, task, judged=False)):
        for row in _rows(task, log.items(log.find(question.id)), returns_one):
            places.append(place)
            rows.append(row if returns_one else {"input_row": place + 1, **row})
            values.append(_json_fields(row["output"]) if task.answer.kind == "json" else {})
    own = inputs.data if isinstance(inputs, Frame) else from_records([*map(task.fields_of, inputs)])
    ours = from_records(rows).get_columns()
    usual = Counter(name for fields in values for name in fields).most_common(_MOST_FIELDS)
    fields = [series(name, [value.get(name) for value in values]) for name, _ in usual]
    columns, taken = own[places].get_columns(), set(map(fold, own.columns))
    named = [_named_apart(column, taken) for column in [*ours, *fields]]
    at = [column.name for column in ours].index("output") + 1
    return pl.DataFrame([*columns, *named[:at], *named[len(ours) :], *named[at : len(ours)]])


def _rows(task: BaseTask, items: list[Item], returns_one: bool) -> Iterator[dict[str, Any]]:
    whole = items[0].columns if items else {"used": 0, "abstained": True}
    picked = [item for item in items if item.columns["picked"]]
    for item in picked or [Item(None, 0)]:
        row: dict[str, Any] = {"output": item.output}
        if task.answer.kind not in ("text", "json"):
            row["answer"] = item.columns.get("answer")
        if not returns_one:
            row["score"] = item.score if picked else None
        if len(task.stages) > 1:
            row["stage"] = item.columns.get("stage")
        row |= {name: whole[name] for name in ("in_full", "used") if name in whole}
        row |= {"spent": paid_for(items)} if task.is_priced else {}
        yield row | {"picked": bool(picked), "abstained": whole["abstained"]}


def _json_fields(output: str | None) -> dict[str, Any]:
    with suppress(*UNREADABLE):
        value = json_value(without_reasoning(output or ""))
        return dict(json.loads(json.dumps(value, default=float)).items())
    return {}


def _named_apart(column: pl.Series, taken: set[str]) -> pl.Series:
    """Rename a column of ours until no earlier one has its name, and mark that name as taken."""
    name = column.name
    while fold(name) in taken:
        name += " (confgen)"
    taken.add(fold(name))
    return column.alias(name)
