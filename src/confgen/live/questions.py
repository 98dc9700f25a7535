"""The inputs of a run, from a file, a table or a list."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from confgen.core.data import POLICY_COLUMNS, key_text
from confgen.errors import Error, check_depth
from confgen.files import read_text
from confgen.formats.store import Question
from confgen.functions import digest
from confgen.live.process import Fields, Process
from confgen.live.templates import column
from confgen.tables import cells
from confgen.tables.frames import find, fold, require
from confgen.tables.sources import open_frame

_RESERVED = ("step", "score", "admissible", "output", *POLICY_COLUMNS)


def read_questions(
    source: Any, process: Process, *, judged: bool
) -> Iterator[tuple[Question, str]]:
    """Each input, checked, with a digest of all that its outputs depend on.

    An input without an id gets one from that digest, so the order of the rows does not matter.
    """
    seen: Counter[str] = Counter()
    for where, id, given in _rows(source, process):
        try:
            fields = standard(given, process)
            prompt = digest(process.depends_on(fields))
            if isinstance(fields["input"], str) and not fields["input"].strip():
                raise Error("The input is empty.")
            if judged and process.judge:
                if "reference" in process.columns and "reference" not in fields:
                    column(given, process.columns["reference"])
                process.judge.check(fields)
        except Error as error:
            raise Error(f"{where}: {error}") from None
        name = prompt[:10] if id is None else id
        seen[name] += 1
        if id is not None and (not id or seen[name] > 1):
            raise Error(f"{where}: the id {id!r} is empty or repeated. Each input needs its own.")
        yield Question(name if seen[name] == 1 else f"{name}-{seen[name]}", fields), prompt
    if not seen:
        raise Error("There are no inputs.")


def _rows(source: Any, process: Process) -> Iterator[tuple[str, str | None, dict[str, Any]]]:
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".txt":
        source = [line.strip() for line in read_text(source).splitlines() if line.strip()]
    if isinstance(source, list | tuple):
        for number, one in enumerate(source, 1):
            fields = process.fields_of(one) if isinstance(one, str) else one
            if not isinstance(fields, Mapping):
                raise Error(f"Input {number} must be a text or a dict, not {one!r}.")
            id = column(fields, process.columns.get("id", "id"), required=False)
            yield f"Input {number}", None if id is None else key_text(id), dict(fields)
        return
    usual = ["id", "input", "question", "reference", *process.fields_of("")]
    frame = open_frame(source, [*usual, *process.columns.values()])
    if "input" in process.columns and not find(frame, "input"):
        require(frame, process.columns["input"])
    id_name = find(frame, process.columns.get("id", "id")) or find(frame, "id")
    ids = cells.texts(frame, id_name) if id_name else None
    for row, fields in enumerate(frame.data.iter_rows(named=True)):
        yield frame.where(row), None if ids is None else ids[row], dict(fields)


def standard(given: Fields, process: Process) -> dict[str, Any]:
    """An input as a task sees it, the same in `collect` and `run`.

    Names are in lower case with underscores, and get a prefix if an item's own would hide them.
    """
    check_depth(dict(given), "The input")
    named = {fold(name): value for name, value in given.items() if fold(name) != "id"}
    if (own := fold(process.columns.get("input", "input"))) in named:
        named["input"] = named[own]
    # Under its own name a scorer could see it, in calibration and never in production.
    if (own := fold(process.columns.get("reference", "reference"))) in named:
        named["reference"] = named.pop(own)
    fields = {
        f"input_{name}" if name in _RESERVED else name: value for name, value in named.items()
    }
    return fields | {"input": process.input_of(fields)}
