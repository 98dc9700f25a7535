"""A gateway's store in PostgreSQL, which its replicas share. All of it is in one schema."""

import json
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

import psycopg
from psycopg.conninfo import conninfo_to_dict

from confgen.core.data import TaskRecord
from confgen.errors import Error
from confgen.formats.live_store import LiveTables, shown_store
from confgen.formats.store_file import LIVE, VERSION, Unwritable, as_json

_PATIENCE = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 10}
_LONGEST_TURN = 25
# Replicas take turns, and one that hangs loses its turn. A pooler keeps nothing beyond these.
_BEGIN = """SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL search_path = confgen; SET LOCAL statement_timeout = '20s';
SET LOCAL idle_in_transaction_session_timeout = '10s';
SELECT pg_advisory_xact_lock(hashtext('confgen'))"""
_META = "CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL)"


class PostgresStore(LiveTables):
    is_shared = True

    def __init__(self, url: str, *, create: bool) -> None:
        self.name = shown_store(url)
        self._options: dict[str, Any] = _PATIENCE | _options_in(url)
        self._db: psycopg.Connection[Any] | None = None
        try:
            with self.together():
                self._check(create)
        except (Error, Unwritable) as error:
            self.close()
            raise Error(str(error)) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._db:
            self._db.close()

    @contextmanager
    def together(self) -> Iterator[None]:
        """Take a turn, on a new connection if the last one has broken."""
        try:
            if self._db is None or self._db.closed:
                self._db = psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)
            with _cut_off_if_slow(self._db), self._db.transaction():
                self._db.execute(_BEGIN)
                yield
        except psycopg.Error as error:
            self.close()
            why = str(error).partition("\n")[0].rstrip(".")
            raise Unwritable(f"Cannot use {self.name}: {why}.") from None

    def rows(self, sql: str, *parameters: Any) -> list[Any]:
        assert self._db is not None
        cursor = self._db.execute(sql.replace("?", "%s"), parameters)
        return cursor.fetchall() if cursor.description else []

    def for_each(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        assert self._db is not None
        self._db.cursor().executemany(sql.replace("?", "%s"), rows)

    @property
    def record(self) -> TaskRecord:
        return TaskRecord(**(self._get(LIVE) or {}) | {"outdated": ()})

    @record.setter
    def record(self, record: TaskRecord) -> None:
        sql = (
            "INSERT INTO meta VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"
        )
        self.rows(sql, LIVE, as_json(record.described()))

    def _get(self, key: str) -> Any:
        rows = self.rows("SELECT value FROM meta WHERE key = ?", key)
        return json.loads(rows[0][0]) if rows else None

    def _check(self, create: bool) -> None:
        ((schema, meta),) = self.rows("SELECT to_regnamespace('confgen'), to_regclass('meta')")
        if not (meta or create):
            raise Error(f"{self.name} holds no gateway's store.")
        if not schema:
            self.rows("CREATE SCHEMA confgen")
        if not meta:
            self.rows(_META)
            self.rows("INSERT INTO meta VALUES ('version', ?)", str(VERSION))
        if self._get("version") != VERSION:
            raise Error(f"{self.name} has a newer store format than {VERSION}. Upgrade confgen.")


@contextmanager
def _cut_off_if_slow(db: psycopg.Connection[Any]) -> Iterator[None]:
    """Break the connection to a server or pooler that hangs, which no timeout of TCP would."""

    def cut_off() -> None:
        with suppress(OSError):
            own.shutdown(socket.SHUT_RDWR)

    with socket.socket(fileno=socket.dup(db.fileno())) as own:
        (timer := threading.Timer(_LONGEST_TURN, cut_off)).start()
        try:
            yield
        finally:
            timer.cancel()


def _options_in(url: str) -> dict[str, Any]:
    """Read a URL. The driver's own messages would repeat its password, or a misread part of it."""
    with suppress(psycopg.Error, UnicodeError):
        options = conninfo_to_dict(url)
        if not any("@" in str(options.get(name)) for name in ("host", "port", "dbname")):
            return options
    raise Error(
        "The store's address is not a valid URL of the form postgresql://USER@HOST:PORT/DATABASE. "
        "Put the password in PGPASSWORD, or write its signs in the URL as %40, %2F and so on."
    )
