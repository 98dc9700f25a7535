"""Joining a Ray cluster."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

from confgen.errors import Error, needing


@contextlib.contextmanager
def connected(address: str) -> Iterator[Any]:
    """The `ray` module, connected to a running cluster. An existing connection is kept."""
    with needing("ray"):
        import ray
    if ray.is_initialized():
        yield ray
        return
    if address == "local":
        raise Error(
            "confgen starts no cluster. Run `ray start --head`, and give its address or 'auto'."
        )
    try:
        ray.init(address, logging_level=logging.WARNING, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise Error(f"Cannot reach Ray at {address!r}: {error}") from None
    with contextlib.redirect_stdout(sys.stderr):  # Ray prints warnings there, until it has ended.
        try:
            yield ray
        finally:
            ray.shutdown()
