"""`confgen apply`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

import confgen
from confgen.cli import options as o
from confgen.cli.printing import as_json, plain, say
from confgen.cli.waiting import waiting
from confgen.files import check_output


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
    column: o.Columns = None,
    references: o.References = None,
    answer: Annotated[
        str | None,
        Option(
            metavar="function:MODULE:NAME", help="The function that the policy reads answers by."
        ),
    ] = None,
    ray: o.Ray = None,
    json: o.Json = False,
) -> None:
    """Pick items from scored examples with a policy."""
    from confgen.tables.table import Table
    from confgen.tables.writing import applied_to, for_spreadsheets, write

    if not file.is_dir():
        check_output(output, "table", policy_file, file, references)
    policy = confgen.load(policy_file, answer=o.answer_of(answer))
    id, rows = id or policy.columns.other_id, None
    if file.is_dir():
        if output is None:
            raise confgen.Error("A folder of shards needs -o, with a new folder's name.")
        shards = confgen.Shards(file, id=id or "id", ray=ray)
        with waiting("picking"):
            found = shards.apply(policy, output, key_by_id=key_by_id)
        counts = {
            name: found[name] for name in ("examples", "picked", "used", "abstained", "empty")
        }
    elif ray:
        raise confgen.Error("--ray is for a folder of Parquet shards.")
    else:
        with waiting("picking"):
            score, columns = policy.columns.score, o.pairs(column)
            table = Table.open(file, score, id, references=references, columns=columns)
            chosen, rows = applied_to(policy, table, key_by_id)
            counts = chosen.counts()
            if output:
                write(rows, output, typed=table.frame.typed)
    if json:
        as_json(counts if output or rows is None else {**counts, "rows": rows.to_dicts()})
    elif output or rows is None:
        say(
            f"Picked {counts['picked']:,} items from {counts['examples']:,} examples, using "
            f"{counts['used'] / counts['examples']:.2f} an example; {counts['empty']:,} got "
            f"nothing. Saved to {output}."
        )
    else:
        text = for_spreadsheets(rows).write_csv()
        sys.stdout.write(plain(text) if sys.stdout.isatty() else text)
