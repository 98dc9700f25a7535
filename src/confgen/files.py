"""Reading and writing whole files, so that a failure names the file and loses nothing."""

import gzip
import hashlib
import os
import re
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from confgen.errors import Error

PathLike = str | os.PathLike[str]
TABLE_FORMATS = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".txt": "csv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "workbook",
}
_ENCODINGS = ["utf_16", "cp1252"]
_MARKS = {
    "run store": "sqlite format 3",
    "policy": r'(?s)\{.*?"format":\s*"confgen-policy"',
    "report": "<!doctype html",
    "sheet of labels": r'"?item"?[,;\t]"?label\b',
}


def read_bytes(path: PathLike) -> bytes:
    """Unpacked, if its name ends in .gz."""
    try:
        raw = Path(path).read_bytes()
        return gzip.decompress(raw) if Path(path).suffix.lower() == ".gz" else raw
    except (OSError, EOFError, zlib.error) as error:
        raise Error(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def read_text(path: PathLike) -> str:
    return decoded(read_bytes(path), path)


def decoded(raw: bytes, path: PathLike) -> str:
    """The text, without its byte-order mark. Given more encodings, the library guesses wrong."""
    with suppress(UnicodeDecodeError):  # The library takes some valid UTF-8 for Windows-1252.
        return raw.decode("utf-8-sig")
    from charset_normalizer import from_bytes

    if (
        found := from_bytes(raw, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    ) is None:
        raise Error(
            f"{path} does not read as UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 (in a "
            'spreadsheet: "CSV UTF-8").'
        )
    return str(found)


def content_digest(path: Path) -> str:
    """Of a file, or of all the files in a folder."""
    if path.is_dir():
        parts = "".join(map(content_digest, sorted(path.iterdir())))
        return hashlib.sha256(parts.encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: PathLike, kind: str) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has finished."""
    check_output(path, kind)
    target = Path(path).resolve()
    scratch = target.with_name(f".{secrets.token_hex(6)}{target.suffix}")
    try:
        scratch.touch(target.stat().st_mode if target.exists() else 0o666, exist_ok=False)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        if scratch.exists():
            scratch.unlink()


def write_text(path: PathLike, text: str, kind: str) -> None:
    """Write `text` as UTF-8, all of it or none."""
    with replacing(path, kind) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def check_output(path: PathLike | None, kind: str, *inputs: Any) -> None:
    """An output replaces only a file of its own kind, and never an input, under any name."""
    if path is None or not (target := Path(path)).exists():
        return
    if not target.is_file():
        raise Error(f"Cannot write {path}: it is not a regular file.")
    for given in (Path(one) for one in inputs if isinstance(one, str | os.PathLike)):
        is_shard = target.suffix == ".parquet" and given.resolve() in target.resolve().parents
        if is_shard or (given.exists() and given.samefile(target)):
            raise Error(f"{path} is also an input. Choose another name for the output.")
    if target.stat().st_size and (found := _kind_of(target)) != kind:
        what = f"a {found}" if found else f"not a {kind}"
        raise Error(f"{path} is {what}, and would be lost. Choose another name for the {kind}.")


def _kind_of(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            start = file.read(1 << 20)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}.") from None
    if start.startswith(b"PK") and path.suffix.lower() == ".xlsx":
        from python_calamine import CalamineError, load_workbook

        with suppress(CalamineError), load_workbook(path) as book:
            rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python(nrows=1)
            start = ",".join(str(cell) for row in rows for cell in row).encode()
    elif path.suffix.lower() == ".xlsx":
        return None
    text = start.replace(b"\0", b"").decode("ascii", "ignore").lstrip().lower()  # Any encoding's.
    if found := next((kind for kind, mark in _MARKS.items() if re.match(mark, text)), None):
        return found
    is_object = path.suffix.lower() == ".json" and text.startswith("{")
    return "table" if path.suffix.lower() in TABLE_FORMATS and not is_object else None
