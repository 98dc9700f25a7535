"""Reading and writing whole files, so that a failure names the file and loses nothing."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from confgen.errors import Error

PathLike = str | os.PathLike[str]


def read_text(path: PathLike) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, without its byte-order mark."""
    try:
        raw = Path(path).read_bytes()
        return raw.decode(json.detect_encoding(raw))
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise Error(
            f"{path}, line {line}: the encoding is neither UTF-8 nor UTF-16. Save the file as "
            'UTF-8 (in a spreadsheet: "CSV UTF-8").'
        ) from None


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has finished."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise Error(f"Cannot write {path}: it is not a regular file.")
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


def write_text(path: PathLike, text: str) -> None:
    """Write `text` as UTF-8, all of it or none."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def refuse_overwrite(output: PathLike | None, *inputs: PathLike) -> None:
    """Refuse an output path that is one of the inputs, under any name."""
    if output is None or not Path(output).exists():
        return
    for path in inputs:
        if Path(path).exists() and Path(path).samefile(output):
            raise Error(f"{output} is also an input. Choose another name for the output.")
