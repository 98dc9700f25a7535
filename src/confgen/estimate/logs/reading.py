"""Tells the formats apart, and counts what is left out."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from confgen.completions import BrokenOff
from confgen.errors import Error, check_choice
from confgen.estimate.logs import batch, langfuse, litellm, otel
from confgen.estimate.logs.records import records
from confgen.estimate.logs.request import (
    CACHED,
    FAILED,
    OTHER,
    UNREADABLE,
    LoggedRequest,
    Skip,
    Skipped,
)
from confgen.estimate.logs.table import ROLES, Table
from confgen.files import TABLE_FORMATS
from confgen.gateway.wire.wire import MALFORMED, Json

_NO_OBJECT = "Expected JSON objects, one after another or in a list."
Readable = tuple[Callable[[Json], LoggedRequest], Any]
"""A record, after the function that reads it."""


def read_logs(
    paths: Sequence[Path], skipped: Skipped, columns: Mapping[str, str] = {}
) -> Iterator[LoggedRequest]:
    """Yield the answered requests in files and folders, in their order; those of batches last.

    All other records are counted in `skipped`. `columns` names a table's column for a role.
    """
    for role in columns:
        check_choice("role of a column", role, ROLES)
    count, problem = 0, None
    with tempfile.TemporaryFile() as scratch:
        batches = batch.Batches(scratch)
        logs = [(str(path), _readable(Path(path), columns, batches)) for path in paths]
        logs.append(("the batch files", ((batch.read, pair) for pair in batches.joined())))
        for source, log in logs:
            before, own, advice = count, Skipped(), dict[str, str]()
            for found in _read(log):
                if isinstance(found, Skip):
                    own[found.reason] += 1
                    skipped[found.reason] += 1
                    advice.setdefault(found.reason, found.advice)
                else:
                    count += 1
                    yield found
            if own and count == before:
                causes = "; ".join(f"{reason}: {times:,}" for reason, times in own.most_common())
                faults = [reason for reason in own if reason not in (FAILED, OTHER, CACHED)]
                remedy = advice[max(faults or own, key=own.__getitem__)]
                problem = f"There is no answered request in {source} ({causes}). {remedy}".strip()
                # Among other files, one that holds only a failed call is no fault of the export.
                if faults:
                    raise Error(problem)
    if not count:
        raise Error(problem or f"There are no records in {', '.join(map(str, paths))}.")


def _read(log: Iterable[Readable]) -> Iterator[LoggedRequest | Skip]:
    for read, record in log:
        try:
            yield read(record) if isinstance(record, dict) else Skip(UNREADABLE, _NO_OBJECT)
        except Error:
            raise
        except Skip as skip:
            yield skip
        except BrokenOff:
            yield Skip(FAILED)
        except (*MALFORMED, OverflowError):
            yield Skip(UNREADABLE, f"One of them is {str(record)[:200]}.")


def _readable(path: Path, columns: Mapping[str, str], batches: batch.Batches) -> Iterator[Readable]:
    table = Table(path, columns)
    for file in _files(path):
        folder = file.resolve().parent
        for record in records(file, table.names, table.numbers):
            if not isinstance(record, dict):
                yield table.read, record
            elif "call_type" in record and "startTime" in record:
                yield litellm.read, record
            elif isinstance(record.get("resourceSpans"), list):
                yield from ((otel.read, span) for span in otel.spans(record))
            elif "attributes" in record and ("context" in record or "spanId" in record):
                yield otel.read, record
            elif "custom_id" in record and ("url" in record or {"response", "error"} <= {*record}):
                batches.add(record, folder)
            else:
                yield langfuse.read if langfuse.wrote(record) else table.read, record


def _files(path: Path) -> list[Path]:
    """List the logs in and below a folder, by name."""
    if not path.is_dir():
        return [path]
    found = (one for one in sorted(path.rglob("[!._]*")) if one.is_file())
    return [one for one in found if Path(one.name.removesuffix(".gz")).suffix in TABLE_FORMATS]
