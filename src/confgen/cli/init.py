"""`confgen init`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import confgen
from confgen.cli import hints
from confgen.cli import options as o
from confgen.cli.printing import facts, say


def init(
    questions: Annotated[
        Path | None,
        Argument(metavar="FILE", help="A table with one row an input. A gateway needs none."),
    ] = None,
    job: Annotated[
        str,
        Option(
            metavar="NAME",
            help="gateway, a cascade that passes an application's requests through; prose, "
            "the same with a router and a judge; cascade or "
            "vote, for the same answers to FILE for less; one-answer, that is right when it is "
            "given; answer-set, that holds a right one; or claims, that are true.",
        ),
    ] = "gateway",
    output: Annotated[
        Path, Option("--output", "-o", metavar="TASK", help="The task file to write.")
    ] = Path("task.toml"),
    model: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="The model; for a gateway or cascade, repeat with the largest last.",
        ),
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
    """Write a task file, with comments, for an application or a table of inputs."""
    from confgen.tasks.loading import load_task
    from confgen.tasks.starting import RELAYS, Start

    if output.suffix.lower() != ".toml" or output.exists():
        why = "exists already" if output.exists() else "does not end in .toml"
        raise confgen.Error(f"{output} {why}. Choose another name with -o.")
    start = Start.of(questions, job.lower(), model or [], base_url, answer, o.pairs(column))
    start.write(output)
    if start.job in RELAYS:
        say(f"Wrote {output}, which passes requests through to {', then '.join(start.models)}.")
        gamma = 0.9 if start.job == "prose" else 0.95
        say("\nCheck its models and their prices. Then try it, with no reply changed:")
        say(f"  {hints.command('serve', output, '--gamma', gamma, '--shadow')}")
        say("Then give your application the address that this prints, as its base URL.")
        if questions and start.job == "prose":
            say(f"\nTo answer the rows of {questions} instead:")
            say(f"  {hints.command('run', output, questions, '--gamma', gamma, '-o', 'out.csv')}")
        elif questions:
            say(f"\nTo answer the rows of {questions} instead, with a prompt of your own:")
            own = output.with_stem(f"{output.stem}-table")
            say(f"  {hints.command('init', questions, '--job', 'cascade', '-o', own)}")
        return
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
