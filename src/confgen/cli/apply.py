"""`confgen apply`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import confgen
from confgen.cli import options as o
from confgen.cli.printing import as_json, plain, say
from confgen.files import refuse_overwrite


def apply(
    policy_file: o.PolicyFile,
    file: o.File,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="OUT", help="Write the table here, instead of printing it."
        ),
    ] = None,
    id: Annotated[
        str | None, Option("--id", metavar="COL", help="The id column, if it is not the policy's.")
    ] = None,
    key_by_id: Annotated[
        bool, Option("--key-by-id", help="Break ties by each example's id, the same on every run.")
    ] = False,
    json: o.Json = False,
) -> None:
    """Pick items from scored examples with a policy."""
    from confgen.tables.table import Table
    from confgen.tables.writing import for_spreadsheets, picked_rows, write

    refuse_overwrite(output, policy_file, file)
    policy = confgen.load(policy_file)
    table = Table.open(file, policy.columns.score, id or policy.columns.other_id)
    samples = table.samples(policy.columns.score, labelled=False)
    chosen = policy.apply(samples, keys=samples.ids if key_by_id else None)
    rows = picked_rows(table, chosen)
    if output:
        write(rows, output)
    summary = {
        "examples": len(chosen),
        "picked": int(chosen.picked.sum()),
        "mean_used": float(chosen.used.mean()),
        "abstained": int(chosen.abstained.sum()),
        "empty": int((chosen.sizes == 0).sum()),
    }
    if json:
        as_json(summary if output else summary | {"rows": rows.to_dicts()})
    elif output:
        say(
            f"Picked {summary['picked']:,} items from {len(chosen):,} examples, using "
            f"{summary['mean_used']:.2f} an example; {summary['empty']:,} got nothing. "
            f"Saved to {output}."
        )
    else:
        text = for_spreadsheets(rows).write_csv()
        sys.stdout.write(plain(text) if sys.stdout.isatty() else text)
