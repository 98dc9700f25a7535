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
        Path | None, Option(metavar="CSV", help="Only write the demo's data to this new file.")
    ] = None,
) -> None:
    """See the whole idea on one screen."""
    from confgen import demo as recorded

    if save:
        if save.exists():
            raise Error(f"{save} exists already. Choose another name.")
        write_text(save, recorded.ANSWERS.read_text(encoding="utf-8"), "table")
        say(f"Saved to {save}.")
        return
    shown = recorded.run()
    samples, count = shown.samples, len(shown.samples)
    assert samples.labels is not None
    paragraph(
        f"{recorded.MODEL} answered {count} questions {samples.budget} times each. Its first "
        f"answer is right {samples.labels[samples.offsets[:-1]].mean():.0%} of the time. From "
        f"{count - len(shown.held_out)} of them, confgen learns when to stop asking, and promises:"
    )
    paragraph(shown.policy.promise, "  ")
    say(f"\n{'Questions it has not seen':<38}calls  answers returned (✓ right)")
    _questions(shown)
    say(
        f"\nWhat does it cost? Means over {recorded.SPLITS} random splits, and calls for the "
        "same promise:"
    )
    say("  target  achieved  calls: confgen  fixed number  random mix of two numbers")
    for gamma in shown.evaluation.table["gamma"].unique().sort():
        own, fixed, mixed = shown.evaluation.table.filter(gamma=gamma).iter_rows(named=True)
        say(
            f"  {gamma:6.0%}  {own['admissibility']:8.1%}  {own['calls']:14.2f}  "
            f"{fixed['calls']:12.2f}  {mixed['calls']:25.2f}"
        )
    command = _command()
    say(f"\nNext:  {command} demo --save answers.csv")
    say(f"       {command} evaluate answers.csv --gamma 0.9 --report report.html")


def _questions(shown: "Demo") -> None:
    """The first held-out question with brief answers of each kind: easy, harder, hard, a miss."""
    import numpy as np

    picks = shown.held_out
    samples = picks.samples
    assert samples.labels is not None
    right = np.add.reduceat(samples.labels * picks.mask, samples.offsets[:-1]) > 0
    kinds = (
        right & (picks.used == 1),
        right & (picks.sizes == 2),
        right & (picks.sizes == 4),
        ~right,
    )
    brief = np.array([all(len(text) < 10 for text in pick.outputs or ()) for pick in picks])
    for example in (int((kind & brief).argmax()) for kind in kinds if (kind & brief).any()):
        pick, first = picks[example], samples.offsets[example]
        answers = [
            f"{output}{' ✓' if samples.labels[first + step] else ''}"
            for step, output in zip(pick.indices, pick.outputs or (), strict=True)
        ]
        miss = "" if right[example] else "   (a miss; 1 in 10 may be)"
        say(
            f"  {samples.columns.values('input')[first]:<36}{pick.used:5}  "
            f"{', '.join(answers)}{miss}"
        )


def _command() -> str:
    """How the user can call confgen again: `make demo` leaves it off the PATH."""
    import shutil

    script = Path(sys.executable).with_name("confgen")
    if shutil.which("confgen") or not script.is_relative_to(Path.cwd()):
        return "confgen"
    return str(script.relative_to(Path.cwd()))
