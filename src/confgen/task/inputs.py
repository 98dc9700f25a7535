"""The inputs of a run, from a file, a table or a list."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from confgen.core.data import POLICY_COLUMNS, key_text
from confgen.errors import Error, check_depth
from confgen.files import read_text
from confgen.formats.store import Question
from confgen.functions import digest
from confgen.tables import cells
from confgen.tables.frames import Frame, find, fold, require
from confgen.tables.sources import open_frame
from confgen.task.base import BaseTask, Fields
from confgen.task.settings import Prompt
from confgen.task.task import Task
from confgen.task.templates import column

_RESERVED = ("step", "score", "admissible", "output", *POLICY_COLUMNS)


def read_inputs(source: Any, task: BaseTask, *, judged: bool) -> Iterator[tuple[Question, str]]:
    """Yield each input, checked, with a digest of all that its outputs depend on.

    An input without an id gets one from that digest, so the order of the rows does not matter.
    """
    seen: Counter[str] = Counter()
    for where, id, given in _rows(source, task):
        try:
            fields = normalized(given, task, is_row=True)
            prompt = digest(task.depends_on(fields))
            if isinstance(fields["input"], str) and not fields["input"].strip():
                raise Error("The input is empty.")
            if judged and task.judge:
                if "reference" in task.columns and "reference" not in fields:
                    column(given, task.columns["reference"])
                task.judge.check(fields)
        except Error as error:
            raise Error(f"{where}: {error}") from None
        name = prompt[:10] if id is None else id
        seen[name] += 1
        if id is not None and (not id or seen[name] > 1):
            raise Error(f"{where}: the id {id!r} is empty or repeated. Each input needs its own.")
        yield Question(name if seen[name] == 1 else f"{name}-{seen[name]}", fields), prompt
    if not seen:
        raise Error("There are no inputs.")


def open_inputs(source: Any, task: BaseTask) -> Frame | Sequence[Any]:
    """Read a file or a table whole. A .txt file has one input a line, and a list stays as it is."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".txt":
        return [line.strip() for line in read_text(source).splitlines() if line.strip()]
    if isinstance(source, Iterator):
        return list(source)
    if isinstance(source, list | tuple | Frame):
        return source
    usual = ["id", "input", "question", "reference", *task.fields_of("")]
    return open_frame(source, [*usual, *task.columns.values()])


def _rows(source: Any, task: BaseTask) -> Iterator[tuple[str, str | None, dict[str, Any]]]:
    if not isinstance(frame := open_inputs(source, task), Frame):
        for number, given in enumerate(frame, 1):
            fields = task.fields_of(given) if isinstance(given, str) else given
            if not isinstance(fields, Mapping):
                raise Error(f"Input {number} must be a text or a dict, not {given!r}.")
            id = column(fields, task.columns.get("id", "id"), required=False)
            yield f"Input {number}", None if id is None else key_text(id), dict(fields)
        return
    if "input" in task.columns and not find(frame, "input"):
        require(frame, task.columns["input"])
    id_name = find(frame, task.columns.get("id", "id")) or find(frame, "id")
    ids = cells.texts(frame, id_name) if id_name else None
    for row, fields in enumerate(frame.data.iter_rows(named=True)):
        yield frame.where(row), None if ids is None else ids[row], dict(fields)


def normalized(given: Fields, task: BaseTask, *, is_row: bool = False) -> dict[str, Any]:
    """Return an input as a task sees it, the same in `collect` and `run`.

    Names are in lower case with underscores, and get a prefix if an item's own would hide them.
    Only in a file's row can a text stand for a list of messages: a client's text stays text.
    """
    check_depth(dict(given), "The input")
    named = {fold(name): value for name, value in given.items() if fold(name) != "id"}
    if (own := fold(task.columns.get("input", "input"))) in named:
        named["input"] = named[own]
    # Under its own name a scorer could see it, in calibration and never in production.
    if (own := fold(task.columns.get("reference", "reference"))) in named:
        named["reference"] = named.pop(own)
    fields = {
        f"input_{name}" if name in _RESERVED else name: value for name, value in named.items()
    }
    if isinstance(task, Task) and (is_row or not isinstance(fields.get("input"), str)):
        fields = _with_conversation(fields, task.template)
    return fields | {"input": task.input_of(fields)}


def _with_conversation(fields: dict[str, Any], template: Prompt) -> dict[str, Any]:
    """Move a list of messages from `input` to `messages`, or refuse to send it as one message."""
    given = fields.get("input")
    is_list = isinstance(given, list | tuple) or (isinstance(given, str) and '"role"' in given)
    is_sent = not fields.get("messages") if template.passthrough else "input" in template.columns
    if not (is_list and is_sent):
        return fields
    try:
        messages = Prompt(passthrough=True).messages({"messages": given})
    except Error:
        return fields
    if not template.passthrough:
        raise Error(
            "The input is a list of messages. To send it as the conversation, set passthrough = "
            "true under [prompt]. To quote it in a prompt, give its column another name."
        )
    return {name: fields[name] for name in fields if name != "input"} | {"messages": messages}
