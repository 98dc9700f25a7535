"""The `confgen` command."""

import sys
import warnings
from typing import Annotated

import typer

import confgen
from confgen.cli import apply, audit, calibrate, demo, evaluate
from confgen.cli.printing import complain

BAD_INPUT, UNREACHABLE = 2, 3

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    demo.demo,
    calibrate.calibrate,
    apply.apply,
    evaluate.evaluate,
    audit.plan,
    audit.audit,
):
    app.command()(command)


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
    """Calibrate when a generative model may stop, so that what it returns is provably admissible.

    Exit status: 0 done, 2 bad input, 3 target unreachable, 4 audit alarm.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: complain(f"Warning: {message}")
    try:
        app(prog_name="confgen")
    except confgen.Error as error:
        complain(f"Error: {error}")
        sys.exit(UNREACHABLE if isinstance(error, confgen.Unreachable) else BAD_INPUT)
