"""Options that several commands share, so that they are spelled and explained once."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def _column(text: str, *names: str) -> Any:
    return Option(*names, metavar="COL", help=text, show_default=False)


def _name(text: str) -> Any:
    return Option(metavar="NAME", help=text, show_default=False)


def _share(text: str) -> Any:
    return Option(metavar="P", help=text, show_default=False)


SELECT = "prefix (default), first, top, prefix-top, filter, cover or span."
ACCUMULATE = (
    "For prefix and first: max (default), auto, sum, mean, mean:W, ema, ema:A, count, mix "
    "or max-mix."
)

File = Annotated[
    Path,
    Argument(
        metavar="FILE", help="A table, a run store, another tool's log, or a folder of shards."
    ),
]
PolicyFile = Annotated[Path, Argument(metavar="POLICY", help="A policy from `confgen calibrate`.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="Seeds the random splits and draws.")]

References = Annotated[
    Path | None,
    Option(metavar="FILE", help="A table of each id's reference, for a log that has none."),
]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Do the work on this Ray cluster.")]
TaskFile = Annotated[
    Path | None, Option(metavar="FILE", help="Your task file, for its functions, address and key.")
]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="The model server's address.")]

Gamma = Annotated[float, _share("The target admissibility, such as 0.9.")]
Score = Annotated[str, _column("The score column. [default: score]")]
Scores = Annotated[
    list[str] | None, _column("The score column; repeat to compare. [default: score]")
]
Label = Annotated[str | None, _column("The label column. [default: admissible]")]
Id = Annotated[str | None, _column("The column that names the example. [default: id]", "--id")]

Answer = Annotated[
    str | None,
    Option(
        "--answer",
        metavar="KIND",
        help="How answers are read and compared: text (default), choice, number, math, json, "
        "json:FIELD,FIELD, code, pattern:REGEX or function:MODULE:NAME.",
        show_default=False,
    ),
]

Select = Annotated[str | None, _name(SELECT)]
Selects = Annotated[list[str] | None, _name(f"{SELECT} Repeat to compare.")]
Accumulate = Annotated[str | None, _name(ACCUMULATE)]
Accumulates = Annotated[list[str] | None, _name(f"{ACCUMULATE} Repeat to compare.")]
Exhausted = Annotated[
    str | None, _name("When no item passes: keep (prefix's default), best (first's) or abstain.")
]
Distinct = Annotated[bool, Option("--distinct", help="Drop repeated outputs.")]
Features = Annotated[
    list[str] | None, _column("For auto: a further score to learn from; repeatable.")
]
Answers = Annotated[bool, Option("--answers", help="For auto: learn from repeats in the answers.")]
Cost = Annotated[str | None, _column("Each item's cost, such as tokens, for auto to minimise.")]
Prune = Annotated[bool, Option("--prune", help="For auto: leave unlikely items out of the sets.")]
Require = Annotated[
    str | None,
    _name("any (default), all, at-least:K, recall, recall:B, precision, precision:B or sum."),
]
Monotone = Annotated[
    str, _name("If admissibility can fall as λ grows: enforce (default), average or assume.")
]
Floor = Annotated[float, Option(metavar="A", help="The least admissibility that is possible.")]

Confidence = Annotated[
    float | None, _share("Promise γ for this very policy with this probability, not on average.")
]
Group = Annotated[str | None, _column("Promise γ within each group of this column.")]
Cluster = Annotated[str | None, _column("Examples that share a value here are related.")]
Weight = Annotated[str | None, _column("Likelihood ratios of production to these examples.")]
AmongAnswered = Annotated[
    bool, Option("--among-answered", help="Promise γ of the outputs that are shown.")
]
MaxAbstain = Annotated[float | None, _share("With --among-answered: cap the abstention rate.")]
TrustLengths = Annotated[
    bool, Option("--trust-lengths", help="Production ends sequences where these end.")
]


def answer_of(given: str | None) -> Any:
    """What `--answer` stands for. A function's module is installed, or in the current folder."""
    if given is None or not given.startswith("function:"):
        return given
    from confgen.functions import imported

    return imported(given.removeprefix("function:"), Path.cwd())
