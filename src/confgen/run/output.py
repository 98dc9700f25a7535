"""A file of inputs, answered: its own rows and columns, and beside them what the log holds."""

import json
import os
import warnings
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
from confgen.functions import digest
from confgen.run.progress import Progress
from confgen.run.stores import OtherRun
from confgen.tables.frames import Frame, fold, from_records, series
from confgen.tables.writing import write
from confgen.task.base import BaseTask
from confgen.task.inputs import open_inputs, read_inputs

_WROTE = "outputs"
"""For the digest of each output: the file that it answered, and a sample of that file's inputs."""
_SAMPLED = 32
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
    name = os.path.relpath(source.resolve(), output.resolve().parent)
    rows = {digest(row.fields["input"]) for row, _ in read_inputs(inputs, task, judged=False)}
    _refuse_foreign(output, [kept, store or unfinished], name, rows)
    log = store or (kept if kept.exists() and not unfinished.exists() else unfinished)
    try:
        done = run_all(inputs, log)
    except OtherRun:
        if store or log == unfinished:
            raise
        warnings.warn(
            f"{kept} is from another task or policy, so every row is paid for again. {output} is "
            "replaced once all are done.",
            stacklevel=1,
        )
        done = run_all(inputs, log := unfinished)
    if done.pending:
        return done, log
    with Store(log) as opened:
        table = _answered(inputs, task, opened, returns_one)
        _refuse_foreign(output, [kept, log], name, rows)
        write(
            table, output, is_ours=True, typed=inputs.typed if isinstance(inputs, Frame) else None
        )
        earlier = dict([*(opened.get(_WROTE) or {}).items()][-100:])
        opened.set(_WROTE, earlier | {content_digest(output): (name, sorted(rows)[:_SAMPLED])})
    return done, store or log.replace(kept)


def _refuse_foreign(output: Path, stores: list[Path], name: str, rows: set[str]) -> None:
    """Refuse to replace a file, unless one of the stores wrote it for a version of this input.

    That is a file of the same `name`, or one with at least half its inputs among these `rows`.
    """
    if not output.exists() or not output.stat().st_size:
        return
    why = "is not as `confgen run` wrote it"
    for path in filter(Path.exists, stores):
        with Store(path, reading=True) as store:
            if wrote := (store.get(_WROTE) or {}).get(content_digest(output)):
                source, sample = wrote
                if source == name or 2 * len(rows.intersection(sample)) >= len(sample):
                    return
                why = f"has the answers to {source}"
    raise Error(f"{output} {why}, and would be lost. Choose another name, or delete it.")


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
    if refused := [place + 1 for place, row in zip(places, rows, strict=True) if row["refused"]]:
        warnings.warn(
            f"The provider refused {len(set(refused)):,} of the inputs, such as no. {refused[0]}. "
            "Their output is empty, and the column `refused` marks them.",
            stacklevel=1,
        )
    own = inputs.data if isinstance(inputs, Frame) else from_records([*map(task.fields_of, inputs)])
    ours = from_records(rows).drop([] if refused else "refused").get_columns()
    usual = Counter(name for fields in values for name in fields).most_common(_MOST_FIELDS)
    fields = [series(name, [value.get(name) for value in values]) for name, _ in usual]
    columns, taken = own[places].get_columns(), set(map(fold, own.columns))
    named = [_named_apart(column, taken) for column in [*ours, *fields]]
    at = [column.name for column in ours].index("output") + 1
    return pl.DataFrame([*columns, *named[:at], *named[len(ours) :], *named[at : len(ours)]])


def _rows(task: BaseTask, items: list[Item], returns_one: bool) -> Iterator[dict[str, Any]]:
    whole = items[0].columns if items else {"used": 0, "abstained": True}
    picked = [item for item in items if item.columns["picked"]]
    is_refused = {item.columns.get("ended") for item in picked or items} == {"refusal"}
    for item in picked or [Item(None, 0)]:
        row: dict[str, Any] = {"output": item.output}
        if task.answer.kind not in ("text", "json"):
            row["answer"] = item.columns.get("answer")
        if not returns_one:
            row["score"] = item.score if picked else None
        if len(task.stages) + task.has_student > 1:
            row["stage"] = item.columns.get("stage")
        row |= {name: whole[name] for name in ("in_full", "used") if name in whole}
        row |= {"spent": float(f"{paid_for(items):.12g}")} if task.is_priced else {}
        yield row | {"picked": bool(picked), "abstained": whole["abstained"], "refused": is_refused}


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
