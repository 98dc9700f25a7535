"""Reading and writing whole files, so that a failure names the file and loses nothing."""

import gzip
import hashlib
import os
import re
import secrets
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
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
ENCODING = ContextVar[str | None]("encoding", default=None)
"""What the user says that files are in, if they are not UTF-8."""
_MARKS = {
    "run store": "sqlite format 3",
    "policy": r'(?s)\{.*?"format":\s*"confgen-policy"',
    "report": "<!doctype html",
    "task": "# from `confgen estimate`",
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


@contextmanager
def reading_as(encoding: str | None) -> Iterator[None]:
    """Within the block, read text that is not UTF-8 in this encoding."""
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise Error(f"Unknown encoding {encoding!r}. Use a name such as cp1250 or gbk.") from None
    token = ENCODING.set(encoding or ENCODING.get())
    try:
        yield
    finally:
        ENCODING.reset(token)


def decoded(raw: bytes, path: PathLike) -> str:
    """Decode a file, less its byte-order mark. Warns if a code page had to be guessed."""
    if not (given := ENCODING.get()) or b"\0" not in raw:  # UTF-16 can be valid UTF-8.
        with suppress(UnicodeDecodeError):  # chardet takes some valid UTF-8 for something else.
            return raw.decode("utf-8-sig")
    from chardet import EncodingEra, detect

    era = EncodingEra.MODERN_WEB
    name = (
        given or detect(raw, encoding_era=era, max_bytes=len(raw), prefer_superset=True)["encoding"]
    )
    advice = 'name its encoding with --encoding (encoding=), or save it as UTF-8 ("CSV UTF-8")'
    try:
        text = raw.decode(name := name or "utf-8").removeprefix("\ufeff")
    except UnicodeError as error:
        line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise Error(
            f"{path}, line {line}, does not read as {name}. If it is text, {advice}."
        ) from None
    if not given and not name.lower().startswith("utf"):
        at = found.start() if (found := re.search(r"[^\0-\x7f]", text)) else 0
        word = re.search(r"\w*[^\0-\x7f]\w*|$", text[max(at - 20, 0) : at + 20])
        warnings.warn(
            f"{path} is not UTF-8, and was read as {name}, with words such as "
            f"{word and word[0]!r}. If that looks wrong, {advice}.",
            stacklevel=1,
        )
    return text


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
