"""What stores and policies record of the task that made their items."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from confgen.errors import Error
from confgen.functions import as_in_version_2

Json = dict[str, Any]
ANY_DIGEST = "*"
"""Stands for the digest of a function or a model that is known by its name alone."""
DIGESTS = ("code", "bound", "weights")


class Difference(NamedTuple):
    setting: str
    old: Any
    new: Any


@dataclass(frozen=True)
class TaskRecord:
    """How a set of items was made and labelled. A plain table has a blank record.

    Files of older format versions become this when they are opened, in `formats/migrations.py`.
    """

    kind: str | None = None
    generator: Json | None = None
    """All that decides the outputs: the models, the prompt and the sampling settings."""
    scorer: Json | None = None
    answer: Json | None = None
    budget: int | None = None
    looks_ahead: bool = False
    own_lengths: bool = False
    """Whether sequences end by themselves, in production as in calibration."""
    rule: Json = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    address: list[str | None] = field(default_factory=list)
    """Each stage's server."""
    served_by: dict[str, str] = field(default_factory=dict)
    """By the role of each stage, the model that its server said had answered."""
    prices: list[Json] = field(default_factory=list)
    currency: str | None = None
    judged_by: str | None = None
    judge_overruled: bool = False
    """Whether people's labels have replaced a judge's."""
    score_from_text: bool = False
    label_from_text: bool = False
    withdrawn: int = 0
    """How many unfinished examples were left out."""
    sample: Json = field(default_factory=dict)
    """How the examples to label were drawn, and how often that sample was `raised`."""
    changed_table: str | None = None
    """The table that the store copied, if it has changed since."""
    outdated: tuple[Literal["scores", "labels", "likelihood"], ...] = ()
    """What the version of confgen that wrote it worked out differently."""

    def __hash__(self) -> int:
        return hash((self.kind, self.budget))

    def described(self) -> Json:
        """Return what is known, as files hold it."""
        blank = vars(BLANK_RECORD)
        return {name: value for name, value in vars(self).items() if value != blank[name]}

    @property
    def has_live_scores(self) -> bool:
        """Whether confgen made the scores, and so knows that none looks at later items."""
        return self.generator is not None or self.score_from_text

    def difference(self, new: "TaskRecord", parts: Iterable[str]) -> Difference | None:
        """Find the first setting within these parts that differs, if both records have it."""
        pairs = ((part, getattr(self, part), getattr(new, part)) for part in parts)
        found = (_difference(*pair) for pair in pairs if None not in pair)
        return next(filter(None, found), None)

    def refuse_change(self, new: "TaskRecord", parts: Iterable[str], why: str) -> None:
        """Raise an error if they differ. `why` has {} where the setting's name belongs."""
        if (found := self.difference(new, parts)) is None:
            return
        advice = (
            ' If it is the same function, give it its name: {"function": f, "name": "…"}.'
            if found.setting.endswith((".code", ".bound"))
            else ""
        )
        message = why.replace("{}", found.setting)
        raise Error(f"{message} It was {found.old!r}, and is now {found.new!r}.{advice}")


BLANK_RECORD = TaskRecord()


def _difference(setting: str, old: Any, new: Any) -> Difference | None:
    name = setting.rpartition(".")[2]
    if old == new or (name in DIGESTS and ANY_DIGEST in (old, new)):
        return None
    if name in ("code", "name") and old == as_in_version_2(new):
        return None
    if name == "stages" and isinstance(old, list) and isinstance(new, list):
        old, new = dict(enumerate(old, 1)), dict(enumerate(new, 1))
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        return Difference(setting, old, new)
    found = (_difference(f"{setting}.{key}", old.get(key), new.get(key)) for key in {**old, **new})
    return next(filter(None, found), None)
