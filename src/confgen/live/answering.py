"""One input's answer: generating until the rule stops."""

from dataclasses import dataclass, replace
from typing import Any

from confgen.completions import Reply
from confgen.core.production import Growing
from confgen.core.rules import Selection
from confgen.formats.store import Item
from confgen.live.calls import Calls
from confgen.live.process import Fields, Process


@dataclass(frozen=True, repr=False)
class Answer:
    """What a policy returned for one input, and what that took."""

    selection: Selection
    items: tuple[Item, ...]
    """Every item that was generated, with its score; and a blank for each that was skipped."""
    calls: int
    prompt_tokens: int
    completion_tokens: int
    cost: float | None = None
    """In the task's currency, with the scorers' calls; None unless every stage has a price."""
    replies: tuple[Reply, ...] = ()
    """The model's replies that were picked, with any tool calls in the provider's form."""
    promise: str = ""
    key: str = ""
    """What it is logged under."""
    in_full: bool | None = None
    """Where the task calibrates itself: whether this input ran in full."""

    def __repr__(self) -> str:
        return f"<Answer {self.outputs!r}, after {self.calls} call{'s' * (self.calls != 1)}>"

    @property
    def stage(self) -> str | None:
        """The stage of a cascade that gave the answer."""
        return next(
            (self.items[step].columns.get("stage") for step in self.selection.indices), None
        )

    @property
    def outputs(self) -> tuple[Any, ...]:
        return self.selection.outputs or ()

    @property
    def abstained(self) -> bool:
        return self.selection.abstained

    def described(self) -> dict[str, Any]:
        """What it took, as JSON."""
        scores = [None if item.columns.get("skipped") else item.score for item in self.items]
        names = ("stage", "cost", "in_full", "promise")
        known = {name: one for name in names if (one := getattr(self, name)) is not None}
        return {"abstained": self.abstained, "scores": scores, "calls": self.calls, **known}

    def logged(self) -> list[Item]:
        """The items, marked with what became of them."""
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


async def grown(
    task: Process, growing: Growing, fields: Fields, calls: Calls, items: list[Item]
) -> Answer:
    """Generate into `items`, which keeps what there is if a call fails."""
    wanted = None if growing.selector.stop_score is None else lambda: growing.wanted
    if growing.wanted:
        async for item in task.items(fields, calls, wanted):
            items.append(item)
            if not growing.add((item.output, {**fields, **item.columns, "score": item.score})):
                break
    selection = growing.finish()
    outputs = await task.deliver(fields, calls, items, selection.indices)
    return Answer(
        replace(selection, outputs=outputs),
        tuple(items),
        calls.made,
        calls.prompt_tokens,
        calls.completion_tokens,
        calls.cost if task.is_priced else None,
        task.replies(calls, selection.indices),
        key=calls.salt,
    )
