"""`confgen collect`, `confgen run`, `confgen chat` and `confgen export`."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import confgen
from confgen.cli import options as o
from confgen.cli.printing import as_json, complain, say
from confgen.errors import CallFailed
from confgen.files import check_output
from confgen.money import amount

if TYPE_CHECKING:
    from confgen.live.progress import Progress

MinReadable = Annotated[
    float, Option(min=0, max=1, metavar="P", help="Stop if fewer of the first replies can be read.")
]
MaxCost = Annotated[
    float | None,
    Option(min=0, metavar="AMOUNT", help="Start no further call once this much is spent."),
]


def collect(
    task_file: Annotated[Path, Argument(metavar="TASK", help="A task file; see examples/.")],
    questions: Annotated[
        Path, Argument(metavar="QUESTIONS", help="A table with one row an input.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="STORE", help="The run store: run.db.")
    ],
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only estimate the calls and their cost.")
    ] = False,
    max_calls: Annotated[
        int | None, Option(min=0, metavar="N", help="Stop after this many calls.")
    ] = None,
    max_cost: MaxCost = None,
    gamma: Annotated[
        float | None,
        Option(metavar="P", help="Have a paid judge label only what this target needs."),
    ] = None,
    withdraw: Annotated[
        bool,
        Option("--withdraw", help="Leave out unfinished examples that QUESTIONS no longer has."),
    ] = False,
    min_readable: MinReadable = 0.25,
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
    from confgen.live.estimates import estimate
    from confgen.tasks.loading import load_task

    task = load_task(task_file)
    if dry_run:
        found = estimate(task, questions, output)
        if json:
            as_json({name: one for name, one in vars(found).items() if one is not None})
            return
        rest = found.most_calls - found.least_calls
        more = f", and up to {rest:,} more to score and judge" if rest else ""
        say(f"This would make {found.least_calls:,} calls to sample{more}.")
        if found.cost is not None:
            say(
                f"That is about {amount(found.cost, task.currency)}, if replies are as long as the "
                "stored ones or, with none, as their limit."
            )
        return
    placed = confgen.on_ray(task, ray, workers) if ray else nullcontext(task)
    with placed as process, _reporting(json), _progress_bar() as watch:
        done = confgen.collect(
            process,
            questions,
            output,
            max_calls=max_calls,
            max_cost=max_cost,
            gamma=gamma,
            withdraw=withdraw,
            min_readable=min_readable,
            watch=watch,
        )
    requirement = task.rule.build().requirement
    usual = 0.95 if requirement.against_full_run else 0.9
    then = f"confgen calibrate {output} --gamma {gamma or usual:g} -o policy.json"
    ready = task.judge or not requirement.needs_labels
    _finish(done, json, f"Next: {then if ready else f'confgen label {output}'}")


def run(
    policy_file: o.PolicyFile,
    question: Annotated[str, Argument(metavar="QUESTION", help="A question, or a file of them.")],
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="OUT", help="For a file: a table, or a log (.db) to audit."
        ),
    ] = None,
    column: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A further column of the one question.")
    ] = None,
    task: o.TaskFile = None,
    base_url: o.BaseUrl = None,
    min_readable: MinReadable = 0.25,
    max_cost: MaxCost = None,
    json: o.Json = False,
) -> None:
    """Answer with a policy's model, and stop at its threshold."""
    from confgen.tables.sources import FORMATS
    from confgen.tasks.loading import task_for

    policy = confgen.load(policy_file)
    runner = confgen.Runner(policy, task_for(policy, task, base_url))
    if Path(question).suffix.lower() in FORMATS and (
        " " not in question or Path(question[:250]).is_file()
    ):
        if output is None:
            raise confgen.Error("A file of questions needs -o, such as -o answers.csv.")
        _run_file(
            runner, Path(question), output, json, min_readable=min_readable, max_cost=max_cost
        )
        return
    if output or max_cost is not None:
        raise confgen.Error("-o and --max-cost are for a file of questions. For one, use --json.")
    fields = runner.task.fields_of(question) | dict(_pair(text) for text in column or ())
    try:
        answer = runner.run(fields)
    finally:
        runner.close()
    if json:
        as_json({"outputs": answer.outputs, **answer.described(), "promise": policy.promise})
        return
    for text in answer.outputs:
        say(text)
    outcome = "Picked" if answer.outputs else "No answer: picked"
    stage = f" from {answer.stage}" if answer.stage else ""
    complain(
        f"{outcome} {len(answer.outputs)} of {_counted(answer.selection.used, 'item')}{stage}, in "
        f"{_counted(answer.calls, 'call')}{_money(answer.cost, runner.task.currency)}."
    )


def chat(policy_file: o.PolicyFile, task: o.TaskFile = None, base_url: o.BaseUrl = None) -> None:
    """Talk to a chatbot that asks until the request is clear. End with Ctrl-D."""
    from confgen.tasks.clarify import Chat
    from confgen.tasks.loading import task_for

    policy = confgen.load(policy_file)
    bot, state = Chat(policy, task_for(policy, task, base_url)), None
    if hasattr(signal, "siginterrupt"):
        signal.siginterrupt(signal.SIGINT, True)  # Or Polars would have `input` outlast Ctrl-C.
    try:
        while True:
            if text := input("you> ").strip():
                turn = bot.reply(text, state)
                say(f"bot> {turn.text or 'I could not work out what you need.'}")
                state = turn.state
    except EOFError:
        say()
    finally:
        bot.runner.close()


def export(
    file: o.File,
    output: Annotated[Path, Option("--output", "-o", metavar="OUT", help="The table to write.")],
) -> None:
    """Write a run store as a table."""
    confgen.export(file, output)
    say(f"Saved to {output}.")


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise confgen.Error(f"--column takes NAME=VALUE, not {text!r}.")
    return name, value


def _run_file(
    runner: "confgen.Runner", questions: Path, output: Path, json: bool, **limits: Any
) -> None:
    from confgen.tables.sources import format_of
    from confgen.tables.writing import export_picked, written_format

    keeps_log = format_of(output) == "store"
    check_output(output, "run store" if keeps_log else "table", questions)
    if not keeps_log:
        written_format(output)
    log = output if keeps_log else output.with_name(f"{output.name}.unfinished.db")
    with _reporting(json), _progress_bar() as watch:
        done = runner.run_all(questions, log, watch, **limits)
    if not done.pending and not keeps_log:
        export_picked(log, output)
        log.unlink()
    _finish(done, json, f"Saved to {output}.")


def _finish(done: "Progress", json: bool, closing: str) -> None:
    unfinished = done.pending or done.unjudged
    if json:
        names = (
            "examples",
            "pending",
            "failed",
            "calls",
            "tokens",
            *["cost"] * bool(done.currency),
        )
        as_json({name: getattr(done, name) for name in names} | {"finished": not unfinished})
        return
    say(
        f"{done.examples - done.pending:,} of {done.examples:,} examples are done. This run made "
        f"{_counted(done.calls, 'call')}, for {_counted(done.tokens, 'token')}"
        f"{_money(done.cost, done.currency)}."
    )
    if failed := done.meter.started - done.calls:
        say(f"Besides, {_counted(failed, 'call')} failed, not counting retries.")
    if done.unreadable:
        say(f"The judge gave no verdict on {_counted(done.unreadable, 'item')}.")
    if closing:
        say("Run the same command again to go on." if unfinished else closing)


def _money(cost: float | None, currency: str | None) -> str:
    return "" if cost is None else f" ({amount(cost, currency)})"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@contextmanager
def _reporting(json: bool) -> Iterator[None]:
    """Say how far a run came, however it ends."""
    try:
        yield
    except CallFailed as error:
        if error.progress:
            _finish(error.progress, json, "")
        raise
    except (KeyboardInterrupt, SystemExit):
        complain("Stopped. What was paid for is stored; run the same command again to go on.")
        raise


@contextmanager
def _progress_bar() -> Iterator[Callable[["Progress"], None]]:
    from rich import progress
    from rich.console import Console

    watched: list[Progress] = []

    class Bar(progress.Progress):
        def get_renderables(self) -> Any:
            for seen in watched:
                spent = f"{seen.calls:,} calls, {seen.tokens:,} tokens"
                spent += _money(seen.cost, seen.currency)
                done = seen.examples - seen.pending
                self.update(task, total=seen.examples, completed=done, description=spent)
            return super().get_renderables()

    console = Console(stderr=True)
    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "{task.description}",
        progress.TimeRemainingColumn(),
    )
    bar = Bar(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        refresh_per_second=4,
    )
    task = bar.add_task("starting")
    with bar:
        yield watched.append
