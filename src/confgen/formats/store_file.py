"""A run store's SQLite file: whole after every orderly end, and never mistaken for a new one.

Commits go to a write-ahead log beside the file. Each time the log is merged in, the file alone is
left saying that it has one, and the log says otherwise. So a copy without the log shows it.
"""

import json
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from confgen.core.data import TaskRecord
from confgen.errors import CallFailed, Error
from confgen.files import PathLike
from confgen.formats import migrations

VERSION = 3
APPLICATION_ID = int.from_bytes(b"cgen")
SUFFIXES = (".db", ".sqlite", ".sqlite3")
LIVE = "calibrates itself"
"""The setting that holds the record of a task that calibrates itself, and so marks its store."""

_RECORD = "process"
_LONGEST_LOG = 8 << 20
_MARK = "continued in its log"
_SCHEMA = f"""
BEGIN;
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE examples (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, fields TEXT NOT NULL,
    prompt TEXT NOT NULL, done INTEGER NOT NULL DEFAULT 0);
CREATE TABLE calls (
    example INTEGER, key TEXT, result TEXT NOT NULL, PRIMARY KEY (example, key));
CREATE TABLE items (
    example INTEGER, step INTEGER, output TEXT NOT NULL, score REAL NOT NULL,
    columns TEXT NOT NULL, PRIMARY KEY (example, step));
CREATE TABLE labels (
    example INTEGER, step INTEGER, rater TEXT, label REAL, UNIQUE (example, step, rater));
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT;
"""
_OF_LABELLING = """
CREATE TABLE IF NOT EXISTS history (
    number INTEGER PRIMARY KEY, rater TEXT NOT NULL, example INTEGER, step INTEGER, label REAL,
    time REAL, undone INTEGER NOT NULL DEFAULT 0, item TEXT);
CREATE INDEX IF NOT EXISTS history_of_item ON history (example, step);
CREATE INDEX IF NOT EXISTS history_of_rater ON history (rater);
CREATE INDEX IF NOT EXISTS history_put_off ON history (rater) WHERE label IS NULL;
CREATE TABLE IF NOT EXISTS table_parts (number INTEGER PRIMARY KEY, parquet BLOB NOT NULL);
"""


class Unwritable(CallFailed):
    """Nothing more can be stored, so nothing more should be paid for."""


class StoreFile:
    record_key = _RECORD

    def __init__(self, path: PathLike, *, create: bool = False, reading: bool = False) -> None:
        self.path, self._log = Path(path), log_of(path)
        if self.path.suffix.lower() not in SUFFIXES:
            raise Error(f"A run store's name must end in .db, which {path} does not.")
        if not create and not self.path.is_file():
            raise Error(f"Cannot read {path}: there is no such file.")
        has_log = self._log.exists()
        is_new = create and not (self.path.exists() and self.path.stat().st_size)
        if is_new and has_log and self._log.stat().st_size:
            raise Error(
                f"{self._log} is here without {path}. Put the store back, or delete the log."
            )
        with ExitStack() as stack:
            try:
                self.db = self._connect(stack, reading, has_log)
                stack.enter_context(closing(self.db))
                if is_new:
                    self.db.executescript(_SCHEMA)
                self._check(has_log)
                if not reading:
                    self._start_writing()
                    stack.callback(self._merge_for_good)
            except sqlite3.Error as error:
                raise Error(f"Cannot open {path} as a run store: {error}.") from None
            self.close = stack.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def get(self, key: str) -> Any:
        return json.loads(self._one("SELECT value FROM meta WHERE key = ?", key) or "null")

    def set(self, key: str, value: Any) -> None:
        with self.together():
            self.db.execute("REPLACE INTO meta VALUES (?, ?)", (key, as_json(value)))

    @property
    def record(self) -> TaskRecord:
        """That of the task whose items it holds. A store that is only read is not changed."""
        stored = self.get(self.record_key) or {}
        if stored and self._one("PRAGMA user_version") < VERSION:
            stored = migrations.upgraded_record(stored)
        return TaskRecord(**stored | {"outdated": tuple(stored.get("outdated", ()))})

    @record.setter
    def record(self, record: TaskRecord) -> None:
        self.set(self.record_key, record.described())

    @contextmanager
    def together(self) -> Iterator[None]:
        """Commit the writes inside the block all at once, or not at all."""
        if self.db.in_transaction:
            yield
            return
        try:
            self.db.execute("BEGIN IMMEDIATE")
            with self.db:
                yield
        except sqlite3.OperationalError as error:
            raise Unwritable(
                f"Cannot write {self.path}: {error}. What it holds is safe. Make room, and run the "
                "same command again."
            ) from None
        with suppress(sqlite3.OperationalError, OSError):  # The log holds it, merged or not.
            if self._log.stat().st_size > _LONGEST_LOG:
                self._merge()

    def _one(self, sql: str, *parameters: Any) -> Any:
        row = self.db.execute(sql, parameters).fetchone()
        return None if row is None else row[0]

    def _connect(self, stack: ExitStack, reading: bool, has_log: bool) -> sqlite3.Connection:
        path, options = self.path.resolve(), ""
        # SQLite would need files of its own beside the store, and could not clear them away.
        if reading and not all(os.access(one, os.W_OK) for one in (path, path.parent)):
            if has_log:
                path = copied(path, Path(stack.enter_context(tempfile.TemporaryDirectory())))
            else:
                options = "?immutable=1"
        return sqlite3.connect(
            path.as_uri() + options, 60, isolation_level=None, check_same_thread=False, uri=True
        )

    def _check(self, has_log: bool) -> None:
        is_ours = self._one("PRAGMA application_id") == APPLICATION_ID
        is_bare = self.path.stat().st_size and not self._one("SELECT 1 FROM sqlite_master")
        parted = (
            f"{self.path} was copied or moved without its log, {self._log.name}, which holds its "
            "latest calls and labels. Put the log beside it"
        )
        if is_bare and self._one("PRAGMA journal_mode") == "wal":
            raise Error(f"{parted}, or use a new store.")
        if not is_ours:
            raise Error(f"{self.path} is not a run store.")
        if (version := self._one("PRAGMA user_version")) > VERSION:
            raise Error(
                f"{self.path} has store format version {version}, which is newer than the version "
                f"{VERSION} that this confgen reads. Upgrade confgen."
            )
        if not has_log and self._one("SELECT 1 FROM meta WHERE key = ?", _MARK):
            raise Error(f"{parted}. To go on without those, make an empty file of that name.")

    def _start_writing(self) -> None:
        # With a write-ahead log this survives any crash of the program, and costs no disk flush.
        settings = "journal_mode = WAL", "synchronous = NORMAL", "secure_delete = ON"
        for setting in (*settings, "wal_autocheckpoint = 0", "journal_size_limit = 0"):
            self.db.execute(f"PRAGMA {setting}")
        if self._one("PRAGMA user_version") < VERSION:
            with self.together():
                # Read again under the lock, in case another program has just done this.
                if (version := self._one("PRAGMA user_version")) < VERSION:
                    migrations.upgrade_store(self.db, version, (_RECORD, LIVE))
                    self.db.execute(f"PRAGMA user_version = {VERSION}")
        self.db.executescript(_OF_LABELLING)
        self._merge()

    def _merge(self) -> None:
        self.db.execute("REPLACE INTO meta VALUES (?, 'true')", (_MARK,))
        try:
            self.db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        finally:
            self.db.execute("DELETE FROM meta WHERE key = ?", (_MARK,))

    def _merge_for_good(self) -> None:
        """Closing would do it too, but not while another program has the store open."""
        with suppress(sqlite3.Error):
            self.db.execute("PRAGMA busy_timeout = 2000")
            self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Two runs on one store would pay for the same calls."""
    import filelock

    if not Path(path).resolve().parent.is_dir():
        raise Error(f"Cannot write {path}: there is no such folder.")
    try:
        with filelock.FileLock(lock := Path(f"{Path(path).resolve()}.lock"), timeout=0):
            try:
                yield
            finally:
                with suppress(OSError):
                    lock.unlink()
    except filelock.Timeout:
        raise Error(f"Another run is working on {path}. Wait for it to end.") from None


def log_of(path: PathLike) -> Path:
    return Path(f"{Path(path).resolve()}-wal")


def copied(path: PathLike, folder: Path) -> Path:
    """The store's copy in that folder, with its log."""
    for file in (Path(path).resolve(), log_of(path)):
        if file.exists():
            shutil.copyfile(file, folder / file.name)
    return folder / Path(path).resolve().name


def as_json(value: Any) -> str:
    return json.dumps(
        value, default=lambda odd: odd.tolist() if hasattr(odd, "tolist") else str(odd)
    )
