"""`confgen init`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import confgen
from confgen.cli import hints
from confgen.cli import options as o
from confgen.cli.printing import facts, say


def init(
    questions: Annotated[Path, Argument(metavar="FILE", help="A table with one row an input.")],
    job: Annotated[
        str,
        Option(
            metavar="NAME",
            help="vote or cascade, for the same answer for less; one-answer, that is right when it "
            "is given; answer-set, that holds a right one; or claims, that are true.",
        ),
    ] = "vote",
    output: Annotated[
        Path, Option("--output", "-o", metavar="TASK", help="The task file to write.")
    ] = Path("task.toml"),
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="The model; for a cascade, repeat with the largest last."),
    ] = None,
    base_url: o.BaseUrl = None,
    answer: Annotated[
        str | None,
        Option(
            metavar="KIND",
            help="text, choice, number, math, json or code. [default: by the references]",
        ),
    ] = None,
    column: o.Columns = None,
) -> None:
    """Write a task file, with comments, for your own table of inputs."""
    from confgen.tasks.loading import load_task
    from confgen.tasks.starting import Start

    if output.suffix.lower() != ".toml" or output.exists():
        why = "exists already" if output.exists() else "does not end in .toml"
        raise confgen.Error(f"{output} {why}. Choose another name with -o.")
    start = Start.of(questions, job.lower(), model or [], base_url, answer, o.pairs(column))
    start.write(output)
    say(f"Wrote {output}, for {start.rows:,} inputs:")
    facts(
        {role: f"the column {name!r}" for role, name in start.columns.items()}
        | {"answer": start.answer}
    )
    say("\nCheck its model and its prompt. Next:")
    rule = load_task(output).rule.build()
    if rule.requirement.needs_labels:
        words: list[object] = ["collect", output, questions, "-o", "run.db"]
    else:
        gamma = hints.target(rule, start.rows // 4)
        words = ["run", output, questions, "--gamma", gamma, "-o", "out.csv"]
    say(f"  {hints.command(*words, '--dry-run')}\n  {hints.command(*words)}")
