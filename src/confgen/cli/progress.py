"""How far a run has come, while it works and when it ends."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from confgen.cli.printing import as_json, complain, facts, paragraph, say, show_promise
from confgen.errors import CallFailed
from confgen.money import amount, ratio

if TYPE_CHECKING:
    from confgen.run.progress import Progress

NO_PRICE = "For the cost, give each model a `price` in the task."


def finish(done: "Progress", json: bool, closing: str) -> None:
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
        more = {"finished": not unfinished} | ({"batch": done.figures} if done.figures else {})
        as_json({name: getattr(done, name) for name in names} | more)
        return
    tokens = f", for {counted(done.tokens, 'token')}" if done.tokens else ""
    say(
        f"{done.examples - done.pending:,} of {done.examples:,} examples are done. This run made "
        f"{counted(done.calls, 'call')}{tokens}{money(done.cost, done.currency)}."
    )
    if failed := done.meter.started - done.calls - done.meter.trials:
        say(f"Besides, {counted(failed, 'call')} failed, not counting retries.")
    if done.unreadable:
        say(f"The judge gave no verdict on {counted(done.unreadable, 'item')}.")
    if done.figures:
        _savings(done.figures)
    if closing:
        say("Run the same command again to go on." if unfinished else closing)


def _savings(figures: dict[str, Any]) -> None:
    from confgen.core.wording import share

    rows, currency = figures["requests"], figures["currency"]
    lines = {"ran in full": f"{figures['in_full']:,} of {rows:,} rows"}
    lines["samples"] = f"{figures['calls']:,}, against {figures['full_calls']:,} for the full run"
    if figures["cost_saved"] is not None:
        own, full = figures["cost"], figures["full_cost"]
        lines["cost"] = (
            f"{amount(own, currency)}, against {amount(full, currency)} for the full run"
        )
        lines["cost"] += ratio(own, full)
    elif currency:
        lines["cost"] = amount(figures["cost"], currency)
    elif not figures["reached"]:
        lines["samples"] += ratio(figures["calls"], figures["full_calls"])
        lines["cost"] = f"not known: each round of samples pays for the prompt again. {NO_PRICE}"
    else:
        lines["cost"] = f"not known, and a cascade saves money, not calls. {NO_PRICE}"
    if reached := figures["reached"].items():
        lines["stages reached"] = ", ".join(f"{name} {share(n / rows)}" for name, n in reached)
    say()
    show_promise(figures["promise"])
    say()
    facts(lines)
    say()
    if "caveat" in figures:
        paragraph(figures["caveat"])
        say()


def show_prompt(messages: list[dict[str, Any]] | None) -> None:
    if messages:
        say("The first prompt, as it will be sent:\n")
        for message in messages:
            say(
                f"  {message['role']:<10} "
                + str(message.get("content")).replace("\n", "\n" + " " * 13)
            )
        say()


def money(cost: float | None, currency: str | None) -> str:
    return "" if cost is None else f" ({amount(cost, currency)})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@contextmanager
def reporting(json: bool) -> Iterator[None]:
    """Say how far a run came, however it ends."""
    try:
        yield
    except CallFailed as error:
        if error.progress:
            finish(error.progress, json, "")
        raise
    except (KeyboardInterrupt, SystemExit):
        complain("Stopped. What was paid for is stored; run the same command again to go on.")
        raise


@contextmanager
def progress_bar() -> Iterator[Callable[["Progress"], None]]:
    from rich import progress
    from rich.console import Console

    watched: list[Progress] = []

    class Bar(progress.Progress):
        def get_renderables(self) -> Any:
            for seen in watched:
                spent = f"{seen.calls:,} calls, {seen.tokens:,} tokens"
                spent += money(seen.cost, seen.currency)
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
