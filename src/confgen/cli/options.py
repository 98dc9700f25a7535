"""Options that several commands share, so that they are spelled and explained once."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Option

import confgen
from confgen.files import ENCODING, reading_as

if TYPE_CHECKING:
    from confgen.core.rules import Rule

T = TypeVar("T")


def _column(text: str, *names: str) -> Any:
    return Option(*names, metavar="COL", help=text, show_default=False)


def _name(text: str) -> Any:
    return Option(metavar="NAME", help=text, show_default=False)


def _share(text: str) -> Any:
    return Option(metavar="P", help=text, show_default=False)


File = Annotated[
    Path,
    Argument(
        metavar="FILE", help="A table, a run store, another tool's log, or a folder of shards."
    ),
]
PolicyFile = Annotated[Path, Argument(metavar="POLICY", help="A policy from `confgen calibrate`.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]

References = Annotated[
    Path | None,
    Option(metavar="FILE", help="A table of each id's reference, for a log that has none."),
]
Encoding = Annotated[
    str | None, _name("Of a file that is not UTF-8, such as cp1250. [default: a guess]")
]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Do the work on this Ray cluster.")]
TaskFile = Annotated[
    Path | None, Option(metavar="FILE", help="Your task file, for its functions, address and key.")
]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="The model server's address.")]
PolicyOrTask = Annotated[
    Path,
    Argument(metavar="POLICY|TASK", help="A policy; or with --gamma, a task to calibrate itself."),
]
OwnGamma = Annotated[
    float | None,
    _share("For a task: the target, how often the answer must be the same as the full run's."),
]
OwnConfidence = Annotated[
    float | None, _share("For a task: promise the target with this confidence, not on average.")
]
MinReadable = Annotated[
    float, Option(min=0, max=1, metavar="P", help="Stop if fewer of the first replies can be read.")
]
DryRun = Annotated[
    bool, Option("--dry-run", help="Only show the first prompt, the calls and their cost.")
]
MaxCost = Annotated[
    float | None,
    Option(min=0, metavar="AMOUNT", help="Start no further call once this much is spent."),
]
Host = Annotated[
    str, Option(metavar="ADDRESS", help="Any but loopback needs a token in CONFGEN_TOKEN.")
]
Port = Annotated[int, Option(metavar="N", help="0 takes any free port.")]
Hosts = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A further name that clients may call this server by."),
]


def store_of(task: Path) -> Path:
    """Name a task's usual store: the one beside it if there is one, and else one in this folder."""
    beside = task.with_suffix(".live.db")
    return beside if beside.exists() else Path(beside.name)


def is_task(
    file: Path, gamma: float | None, of_task: dict[str, Any], of_policy: dict[str, Any]
) -> bool:
    """Whether a task is to calibrate itself. Refuses the flags that are for the other case."""
    is_toml = file.suffix.lower() == ".toml"
    if is_toml and gamma is None:
        raise confgen.Error(
            f"{file} is a task. Add a target such as --gamma 0.98, or give a policy."
        )
    unused = of_policy if is_toml else {"gamma": gamma, **of_task}
    for name in (
        name for name, value in unused.items() if value is not None and value is not False
    ):
        own = "a policy, not a task" if is_toml else "a task (.toml), not a policy"
        raise confgen.Error(f"--{name.replace('_', '-')} is for {own}.")
    return is_toml


Gamma = Annotated[
    float, _share("The target: the share of examples that must succeed, such as 0.9.")
]
Label = Annotated[str | None, _column("The label column. [default: admissible]")]
Id = Annotated[str | None, _column("The column that names the example. [default: id]", "--id")]
Columns = Annotated[
    list[str] | None,
    Option(metavar="NAME=COL", help="What the table calls a column, as in reference=answer."),
]


@dataclass(frozen=True)
class TableFlags:
    score: Annotated[list[str] | None, _column("The score column. [default: score]")] = None
    label: Label = None
    id: Id = None
    column: Columns = None
    answer: Annotated[
        str | None,
        Option(
            "--answer",
            metavar="KIND",
            help="How answers are read and compared: text (default), choice, number, math, json, "
            "json:FIELD,FIELD, code, pattern:REGEX or function:MODULE:NAME.",
            show_default=False,
        ),
    ] = None

    @property
    def scores(self) -> list[str]:
        return self.score or ["score"]

    def read(self, file: Path, references: Path | None, rules: "list[Rule]") -> "confgen.Samples":
        labelled = any(rule.requirement.needs_labels for rule in rules)
        label, answer = self.label or ("admissible" if labelled else None), answer_of(self.answer)
        return confgen.read(
            file,
            score=self.scores[0],
            label=label,
            id=self.id,
            references=references,
            answer=answer,
            columns=pairs(self.column),
        )


@dataclass(frozen=True)
class RuleFlags:
    select: Annotated[
        list[str] | None,
        _name("prefix (default), vote, cascade, first, top, prefix-top, filter, cover or span."),
    ] = None
    accumulate: Annotated[
        list[str] | None,
        _name(
            "When to stop generating: at the first high score (max, the default), when a fitted "
            "model says so (auto), or by sum, mean[:W], ema[:A], count, mix, max-mix or record."
        ),
    ] = None
    exhausted: Annotated[
        str | None,
        _name("When no item passes: keep (prefix's default), best (first's) or abstain."),
    ] = None
    stage: Annotated[
        list[str] | None,
        _name("For a cascade: a stage to consider; repeat, with the full run last."),
    ] = None
    distinct: Annotated[bool, Option("--distinct", help="Drop repeated outputs.")] = False
    feature: Annotated[
        list[str] | None, _column("For auto: a further score to learn from; repeatable.")
    ] = None
    answers: Annotated[
        bool, Option("--answers", help="For auto: learn from repeats in the answers.")
    ] = False
    cost: Annotated[
        str | None,
        _column("Each item's cost, in money or tokens; auto then minimises it. [default: cost]"),
    ] = None
    prune: Annotated[
        bool, Option("--prune", help="For auto: leave unlikely items out of the sets.")
    ] = False
    require: Annotated[
        str | None,
        _name(
            "any (default), all, at-least:K, recall[:B], precision[:B] or sum; against the "
            "full run, same (the default for vote and cascade), no-worse, or as-good (each "
            "label is a verdict that its item is not clearly worse than the full run's)."
        ),
    ] = None

    def rules(self, samples: "confgen.Samples | None", declining: bool = False) -> "list[Rule]":
        """One for each selector and stop score. A run store's rule fills in what is left out."""
        from confgen.core.rules import SELECTORS, RuleSpec

        if (self.feature or self.answers or self.prune) and "auto" not in (self.accumulate or ()):
            raise confgen.Error("--feature, --answers and --prune need --accumulate auto.")
        auto = confgen.Auto(self.feature or (), self.answers, self.cost, self.prune)
        names: list[Any] = self.select or [None]
        stopping = [
            name for name in names if name in SELECTORS and SELECTORS[name].endings
        ] or names
        stop_scores: list[Any] = [auto if one == "auto" else one for one in self.accumulate or ()]
        specs = list[RuleSpec]()
        for name in names:
            spec = RuleSpec(select=name, distinct=self.distinct or None, require=self.require)
            if name == "cascade" or "cascade" not in names:
                spec |= RuleSpec(stages=self.stage or None)
            own = [
                RuleSpec(accumulate=one, exhausted=self.exhausted) for one in stop_scores or [None]
            ]
            specs += [
                RuleSpec(**spec, **one) for one in (own if name in stopping else [RuleSpec()])
            ]
        return [
            one.applied_to(samples, declining)[1] if samples else one.build(declining)
            for one in specs
        ]

    def foreseen(self, file: Path, declining: bool) -> "list[Rule]":
        """The rules, as far as they are known before the file is read. A store has its own."""
        from confgen.formats.store_file import SUFFIXES

        return [] if file.suffix.lower() in SUFFIXES else self.rules(None, declining)


@dataclass(frozen=True)
class CalibrationFlags:
    confidence: Annotated[
        float | None,
        _share("Promise the target for this very policy with this confidence, not on average."),
    ] = None
    guarantee: Annotated[
        str | None, _name("The kind of promise. [default: what the other flags imply]")
    ] = None
    trust_lengths: Annotated[
        bool,
        Option(
            "--trust-lengths", help="Short examples ended by themselves, as they do in production."
        ),
    ] = False
    seed: Annotated[int, Option(min=0, metavar="N", help="Seeds the random splits and draws.")] = 0
    monotone: Annotated[
        str, _name("If a stricter threshold can do worse: enforce (default), average or assume.")
    ] = "enforce"
    floor: Annotated[
        float, Option(metavar="A", help="The lowest value that the requirement can have.")
    ] = 0
    group: Annotated[
        str | None, _column("Promise the target within each group of this column.")
    ] = None
    cluster: Annotated[str | None, _column("Examples that share a value here are related.")] = None
    weight: Annotated[
        str | None, _column("How many times more common each example is in production.")
    ] = None
    among_answered: Annotated[
        bool, Option("--among-answered", help="Promise the target for the outputs that are shown.")
    ] = False
    max_abstain: Annotated[
        float | None, _share("With --among-answered: the largest share that may get no answer.")
    ] = None


def with_flags(command: Callable[..., None], reads_files: bool) -> Callable[..., None]:
    """The command, with the flags of each dataclass that it takes, and `--encoding`."""
    own = inspect.signature(command).parameters.values()
    groups = {one.name: one.annotation for one in own if is_dataclass(one.annotation)}

    @wraps(command)
    def run(encoding: str | None = None, **given: Any) -> None:
        made = {
            name: kind(**{flag.name: given.pop(flag.name) for flag in fields(kind)})  # type: ignore[operator]
            for name, kind in groups.items()
        }
        with reading_as(encoding):
            command(**given, **made)

    flags = [
        flag.replace(kind=flag.KEYWORD_ONLY)
        for one in own
        for flag in (
            inspect.signature(one.annotation).parameters.values() if one.name in groups else [one]
        )
    ]
    if reads_files:
        flags.append(
            inspect.Parameter("encoding", flags[0].kind, default=None, annotation=Encoding)
        )
    vars(run)["__signature__"] = inspect.Signature(flags)
    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    return run


def as_flags(*groups: Any) -> list[str]:
    """The flags that were given, as they are typed."""
    words = ["--encoding", encoding] if (encoding := ENCODING.get()) else []
    for group, flag in ((one, flag) for one in groups for flag in fields(one)):
        if (value := getattr(group, flag.name)) and value != flag.default:
            for one in value if isinstance(value, list) else [value]:
                words += [f"--{flag.name.replace('_', '-')}", *([] if one is True else [str(one)])]
    return words


def pairs(given: list[str] | None) -> dict[str, str]:
    for text in (text for text in given or () if "=" not in text):
        raise confgen.Error(f"--column takes NAME=VALUE, not {text!r}.")
    return dict(text.split("=", 1) for text in given or ())


def only(values: list[T]) -> T:
    if len(values) > 1:
        raise confgen.Error("Only `confgen evaluate` compares several rules or scores. Give one.")
    return values[0]


def answer_of(given: str | None) -> Any:
    """What `--answer` stands for. A function's module is installed, or in the current folder."""
    if given is None or not given.startswith("function:"):
        return given
    from confgen.functions import imported

    return imported(given.removeprefix("function:"), Path.cwd())
