"""`confgen export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import confgen
from confgen.cli.printing import say
from confgen.cli.waiting import waiting


def export(
    file: Annotated[
        str,
        Argument(metavar="FILE", help="A run store, a gateway's postgresql:// URL, or a table."),
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="OUT", help="The file to write.")],
    policy: Annotated[
        bool, Option("--policy", help="Write the policy of a task that calibrates itself.")
    ] = False,
    process: Annotated[
        str | None, Option(metavar="ID", help="Which one, if a gateway's store has several.")
    ] = None,
) -> None:
    """Write a run store as a table, or its policy as a file."""
    from confgen.online import exports

    if policy:
        exports.export_policy(file, output, process)
    elif exports.is_live(file):
        say(exports.export_runs(file, output, process))
    else:
        with waiting("exporting"):
            confgen.export(file, output)
    say(f"Saved to {output}.")
