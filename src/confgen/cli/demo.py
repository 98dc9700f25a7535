"""`confgen demo`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from confgen.cli.printing import paragraph, say
from confgen.errors import Error
from confgen.files import write_text

if TYPE_CHECKING:
    from confgen.demo import Demo


def demo(
    save: Annotated[
        Path | None, Option(metavar="CSV", help="Only write a table for the docs' examples.")
    ] = None,
    data: Annotated[
        str,
        Option(
            metavar="NAME",
            help="With --save: answers (ten samples a question), unlabelled (the same without "
            "labels), cascade (two models' answers) or questions.",
        ),
    ] = "answers",
) -> None:
    """See the whole idea on one screen."""
    from confgen import demo as recorded
    from confgen.core.wording import paragraphs

    if save:
        if save.exists():
            raise Error(f"{save} exists already. Choose another name.")
        write_text(save, recorded.table(data), "table")
        say(f"Saved to {save}.")
        return
    shown = recorded.run()
    count, (small, large) = len(shown.samples), shown.samples.columns.values("model")[:2]
    paragraph(
        f"You ship {large}; {small} is a fifth of its size. Both answered {count} questions. From "
        f"{count - len(shown.held_out)} of them, with no labels, confgen learns when to trust the "
        "small one, and promises:"
    )
    paragraph(paragraphs(shown.policy.promise)[0], "  ")
    _questions(shown)
    _costs(shown)
    command = _command()
    say(f"\nNext:  {command} init YOUR_QUESTIONS.csv --job cascade")
    say(f"       {command} demo --save answers.csv   (for the README's examples)")


def _questions(shown: "Demo") -> None:
    """The first held-out question of each kind: kept, passed on, and a miss."""
    import numpy as np

    samples, kept = shown.held_out.samples, shown.held_out.used == 1
    agree, outputs = samples.answers[1::2] == 0, samples.columns.values("output").reshape(-1, 2)
    say(f"\n{'Questions it has not seen':<35}{'the small model':<20}what is returned")
    for kind, returned in (
        (kept & agree, "{0}; the large model is not called"),
        (~kept & ~agree, "{1}, from the large model"),
        (kept & ~agree, "{0}: a miss, since the large one says {1}"),
    ):
        for example in np.flatnonzero(kind)[:1]:
            said = f"{outputs[example, 0]} ({np.exp(samples.scores[2 * example]):.0%} sure)"
            question = samples.cell("input", 2 * example)
            say(f"  {question:<33}{said:<20}{returned.format(*outputs[example])}")


def _costs(shown: "Demo") -> None:
    assert shown.evaluation.alternatives is not None
    small, large, mix = shown.evaluation.alternatives.iter_rows(named=True)
    rows = {
        "always the large model": large,
        "a random mix of the two": mix,
        "confgen, on unseen questions": shown.evaluation.table.row(0, named=True),
        "always the small model": small,
    }
    say(f"\n{'':<32}the large model's answer   right   cost, by model size")
    for name, row in rows.items():
        cost = row["cost"] / large["cost"]
        say(f"  {name:<30}{row['admissibility']:>24.1%}{row['accuracy']:>8.1%}{cost:>7.0%}")


def _command() -> str:
    """How the user can call confgen again: `make demo` leaves it off the PATH."""
    import shutil

    script = Path(sys.executable).with_name("confgen")
    if shutil.which("confgen") or not script.is_relative_to(Path.cwd()):
        return "confgen"
    return str(script.relative_to(Path.cwd()))
