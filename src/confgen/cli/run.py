"""`confgen run` and `confgen chat`."""

import signal
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import confgen
from confgen.cli import options as o
from confgen.cli.printing import as_json, complain, say
from confgen.cli.progress import (
    NO_PRICE,
    counted,
    finish,
    money,
    progress_bar,
    reporting,
    show_prompt,
)
from confgen.files import check_output
from confgen.money import amount

if TYPE_CHECKING:
    from confgen.run.progress import Progress
    from confgen.task.base import BaseTask


def run(
    file: o.PolicyOrTask,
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
    gamma: o.OwnGamma = None,
    confidence: o.OwnConfidence = None,
    store: Annotated[
        Path | None, Option(metavar="FILE", help="Keep the calls here. [default: OUT.db]")
    ] = None,
    task: o.TaskFile = None,
    base_url: o.BaseUrl = None,
    min_readable: o.MinReadable = 0.25,
    dry_run: o.DryRun = False,
    max_cost: o.MaxCost = None,
    json: o.Json = False,
) -> None:
    """Answer with a policy, or with a task that calibrates itself, and stop at its threshold."""
    from confgen.formats.store_file import SUFFIXES
    from confgen.tables.sources import FORMATS
    from confgen.tables.writing import written_format
    from confgen.tasks.loading import load_task, task_for

    runner, of_task = None, {"confidence": confidence}
    loaded: BaseTask
    if o.is_task(file, gamma, of_task, {"task": task, "base_url": base_url}):
        assert gamma is not None
        loaded = load_task(file)
        run_all = partial(confgen.run_all, loaded, gamma=gamma, confidence=confidence)
    else:
        policy = confgen.load(file)
        runner = confgen.Runner(policy, task_for(policy, task, base_url))
        loaded, run_all = runner.task, partial(runner.run_all)
    if Path(question.lower().removesuffix(".gz")).suffix in FORMATS and (
        " " not in question or Path(question[:250]).is_file()
    ):
        if output and output.suffix.lower() not in SUFFIXES:
            written_format(output)
        if dry_run:
            _estimate(loaded, Path(question), json)
            return
        if output is None:
            raise confgen.Error("A file of questions needs -o, such as -o answers.csv.")
        run_all = partial(run_all, min_readable=min_readable, max_cost=max_cost)
        returns_one = runner is None or runner.policy.selector.returns_one
        _run_file(run_all, loaded, returns_one, Path(question), output, store, json)
        return
    if output or max_cost is not None:
        raise confgen.Error("-o and --max-cost are for a file of questions. For one, use --json.")
    if runner and store:
        raise confgen.Error("With a policy, --store is for a file of questions.")
    fields = loaded.fields_of(question) | o.pairs(column)
    if dry_run:
        _estimate(loaded, [fields], json)
        return
    if runner:
        with closing(runner):
            answer = runner.run(fields)
    else:
        assert gamma is not None
        store = store or o.store_of(file)
        with confgen.SelfCalibrating(loaded, gamma, store, confidence=confidence) as model:
            answer = model(fields)
    if json:
        as_json({"outputs": answer.outputs, **answer.described()})
        return
    for text in answer.outputs:
        say(text)
    outcome = "Picked" if answer.outputs else "No answer: picked"
    stage = f" from {answer.stage}" if answer.stage else ""
    complain(
        f"{outcome} {len(answer.outputs)} of {counted(answer.selection.used, 'item')}{stage}, in "
        f"{counted(answer.calls, 'call')}{money(answer.cost, loaded.currency)}."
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


def _estimate(task: "BaseTask", questions: object, json: bool) -> None:
    from confgen.run.estimates import estimate_in_full

    found = estimate_in_full(task, questions)
    if json:
        as_json(found.described())
        return
    show_prompt(found.first_prompt)
    cost = money(found.cost, task.currency)
    say(
        f"If no row stopped early, this would make {counted(found.most_calls, 'call')}{cost}. That "
        "counts what is stored too"
        + (", and takes replies to be as long as their limit." if cost else f". {NO_PRICE}")
    )
    if found.full_cost is not None:
        full = amount(found.full_cost, task.currency)
        say(f"The full run alone would cost about {full}, in one request for each row.")


def _run_file(
    run_all: "Callable[..., Progress]",
    task: "BaseTask",
    returns_one: bool,
    questions: Path,
    output: Path,
    store: Path | None,
    json: bool,
) -> None:
    from confgen.run.output import answer_file
    from confgen.tables.sources import format_of

    keeps_log = format_of(output) == "store"
    check_output(output, "run store" if keeps_log else "table", questions)
    if keeps_log and store:
        raise confgen.Error("The output is a store already. Leave --store out, or write a table.")
    check_output(store, "run store", questions)
    with reporting(json), progress_bar() as watch:
        run_all = partial(run_all, watch=watch)
        if keeps_log:
            done, closing = run_all(questions, output), f"Saved to {output}."
        else:
            done, log = answer_file(run_all, task, returns_one, questions, output, store)
            closing = f"Saved to {output}. The calls stay in {log}, so none is paid for again."
    finish(done, json, closing)
    if done.pending and not (json or keeps_log):
        say(f"{output} is not written until every row is done.")
