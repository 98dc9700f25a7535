"""The `confgen` command."""

import signal
import sqlite3
import sys
import warnings
from functools import cache
from typing import Annotated

import typer

import confgen
from confgen.cli import (
    apply,
    audit,
    calibrate,
    collect,
    demo,
    estimate,
    evaluate,
    export,
    init,
    label,
    run,
    serve,
)
from confgen.cli.options import with_flags
from confgen.cli.printing import complain

STATUSES = {confgen.CallFailed: 1, confgen.Unreachable: 3, confgen.Error: 2}

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    demo.demo,
    estimate.estimate,
    init.init,
    collect.collect,
    label.label,
    calibrate.calibrate,
    apply.apply,
    run.run,
    run.chat,
    serve.serve,
    evaluate.evaluate,
    audit.plan,
    audit.audit,
    export.export,
):
    app.command()(
        with_flags(command, command not in (demo.demo, run.chat, serve.serve, audit.plan))
    )


def _version(asked: bool) -> None:
    if asked:
        print(f"confgen {confgen.__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_version, is_eager=True)
    ] = False,
) -> None:
    """Calibrate when a generative model may stop, so that it is right as often as you ask.

    Exit status: 0 done, 1 model calls failed, 2 bad input, 3 target unreachable, 4 audit alarm.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    once = cache(complain)  # A command may read a file twice.
    warnings.showwarning = lambda message, *_, **__: once(f"Warning: {message}")
    # As with Ctrl-C, what is in flight is stored and every store is closed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # The store's thread waits this long for the interpreter after each statement.
    sys.setswitchinterval(0.0005)
    try:
        app(prog_name="confgen")
    except (OSError, sqlite3.Error) as error:  # A full disk, or a folder that is read-only.
        complain(f"Error: {error}")
        sys.exit(STATUSES[confgen.Error])
    except confgen.Error as error:
        complain(f"Error: {error}")
        sys.exit(next(status for kind, status in STATUSES.items() if isinstance(error, kind)))
