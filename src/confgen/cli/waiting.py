"""A sign of life on the terminal, for work that takes more than a moment."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from confgen.cli.printing import plain
from confgen.tracking import WATCHER

_PATIENCE = 1.0


@contextmanager
def waiting(what: str) -> Iterator[None]:
    """Nothing may be printed inside it. A tracked loop turns the sign into a bar."""
    state, ended = [(what, 0, 0)], threading.Event()

    def show() -> None:
        if ended.wait(_PATIENCE):
            return
        from rich import progress
        from rich.console import Console

        text = progress.TextColumn("{task.description}", markup=False)
        columns = progress.BarColumn(), text, progress.TimeElapsedColumn()
        console = Console(stderr=True)
        with progress.Progress(
            *columns, console=console, transient=True, redirect_stdout=False
        ) as bar:
            task = bar.add_task(what, total=None)
            while not ended.wait(0.1):
                doing, done, total = state[0]
                bar.update(task, description=plain(doing), completed=done, total=total or None)

    thread = threading.Thread(target=show, daemon=True)
    token = WATCHER.set(lambda *now: state.__setitem__(0, now))
    if sys.stderr.isatty():
        thread.start()
    try:
        yield
    finally:
        WATCHER.reset(token)
        ended.set()
        if thread.is_alive():
            thread.join()
