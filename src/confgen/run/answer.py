"""What a caller gets back for one input."""

from dataclasses import dataclass
from typing import Any

from confgen.completions import Reply
from confgen.core.rules import Selection
from confgen.formats.store import Item


@dataclass(frozen=True, repr=False)
class Answer:
    """What a policy returned for one input, and what that took."""

    selection: Selection
    items: tuple[Item, ...]
    """Every item that was generated, with its score; and a blank for each that was skipped."""
    calls: int
    """Requests to a model. One may draw several samples."""
    prompt_tokens: int
    completion_tokens: int
    cost: float | None = None
    """In the task's currency, with the scorers' calls; None unless every stage has a price."""
    replies: tuple[Reply, ...] = ()
    """The model's replies that were picked, with any tool calls in the provider's form."""
    promise: str = ""
    key: str = ""
    """The id under which it is logged."""
    in_full: bool | None = None
    """Whether this input ran in full. A fixed policy leaves it None, unless a stage failed."""

    def __repr__(self) -> str:
        return f"<Answer {self.outputs!r}, after {self.calls} call{'s' * (self.calls != 1)}>"

    @property
    def stage(self) -> str | None:
        """The stage of a cascade that gave the answer."""
        return next(
            (self.items[step].columns.get("stage") for step in self.selection.indices), None
        )

    @property
    def compared(self) -> str | None:
        """The part of the first output that is compared with other outputs."""
        return next(
            (self.items[step].columns.get("answer") for step in self.selection.indices), None
        )

    @property
    def outputs(self) -> tuple[Any, ...]:
        return self.selection.outputs or ()

    @property
    def abstained(self) -> bool:
        return self.selection.abstained

    def described(self) -> dict[str, Any]:
        """Describe what it took, as JSON."""
        scores = [None if item.columns.get("skipped") else item.score for item in self.items]
        names = ("stage", "cost", "in_full", "promise")
        known = {name: value for name in names if (value := getattr(self, name)) is not None}
        return {"abstained": self.abstained, "scores": scores, "calls": self.calls, **known}

    def logged(self) -> list[Item]:
        """Return the items as a log keeps them, marked with what became of them."""
        chosen = self.selection
        whole = {"used": chosen.used, "abstained": chosen.abstained}
        whole |= {} if self.in_full is None else {"in_full": self.in_full}
        shown = dict(zip(chosen.indices, self.outputs, strict=True))
        return [
            Item(
                shown.get(step, item.output),
                item.score,
                {**item.columns, "picked": step in shown, **whole},
            )
            for step, item in enumerate(self.items)
        ]
