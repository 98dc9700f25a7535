"""Opening a gateway's store, in a file or in PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager

from confgen.errors import Error, needing
from confgen.files import PathLike, check_output
from confgen.formats.live_store import LiveStore, LiveTables, is_url
from confgen.formats.store_file import locked


@contextmanager
def opened(where: PathLike, *, reading: bool = False) -> Iterator[LiveTables]:
    if is_url(where):
        with needing("postgres"):
            from confgen.formats.postgres import PostgresStore
        with PostgresStore(str(where), create=not reading) as shared:
            if reading:
                with shared.together():
                    yield shared
            else:
                yield shared
    elif "://" in str(where):  # It may hold a password, so it is not repeated.
        raise Error("A store is a file or a postgresql:// URL, and this URL begins otherwise.")
    elif reading:
        with LiveStore(where, reading=True) as store:
            yield store
    else:
        check_output(where, "run store")
        with locked(where), LiveStore(where, create=True) as store:
            yield store
