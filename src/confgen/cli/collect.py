"""`confgen collect`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import confgen
from confgen.cli import hints
from confgen.cli import options as o
from confgen.cli.printing import as_json, say
from confgen.cli.progress import NO_PRICE, finish, progress_bar, reporting, show_prompt
from confgen.money import amount


def collect(
    task_file: Annotated[Path, Argument(metavar="TASK", help="A task file; see examples/.")],
    questions: Annotated[
        Path, Argument(metavar="QUESTIONS", help="A table with one row an input.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="STORE", help="The run store: run.db.")
    ],
    dry_run: o.DryRun = False,
    max_calls: Annotated[
        int | None, Option(min=0, metavar="N", help="Stop after this many calls.")
    ] = None,
    max_cost: o.MaxCost = None,
    gamma: Annotated[
        float | None,
        Option(metavar="P", help="Have a paid judge label only what this target needs."),
    ] = None,
    withdraw: Annotated[
        bool,
        Option("--withdraw", help="Leave out unfinished examples that QUESTIONS no longer has."),
    ] = False,
    min_readable: o.MinReadable = 0.25,
    ray: o.Ray = None,
    workers: Annotated[
        int | None, Option(min=1, metavar="N", help="With --ray. [default: the free GPUs, or CPUs]")
    ] = None,
    json: o.Json = False,
) -> None:
    """Sample, score and judge answers into a run store.

    Run the same command again to resume, or with more questions, a larger budget, or a new scorer
    or judge. Nothing that is stored is paid for twice.
    """
    from confgen.run.estimates import estimate
    from confgen.tasks.loading import load_task

    task = load_task(task_file)
    if dry_run:
        found = estimate(task, questions, output)
        if json:
            as_json(found.described())
            return
        show_prompt(found.first_prompt)
        rest = found.most_calls - found.least_calls
        more = f", and up to {rest:,} more to score and judge" if rest else ""
        say(f"This would make {found.least_calls:,} calls to sample{more}.")
        if found.cost is not None:
            say(
                f"That is about {amount(found.cost, task.currency)}, if replies are as long as the "
                "stored ones or, with none, as their limit."
            )
        elif not task.is_priced:
            say(NO_PRICE)
        return
    placed = confgen.on_ray(task, ray, workers) if ray else nullcontext(task)
    with placed as placed_task, reporting(json), progress_bar() as watch:
        done = confgen.collect(
            placed_task,
            questions,
            output,
            max_calls=max_calls,
            max_cost=max_cost,
            gamma=gamma,
            withdraw=withdraw,
            min_readable=min_readable,
            watch=watch,
        )
    finish(done, json, f"Next: {hints.after_collecting(task, output, done.examples, gamma)}")
