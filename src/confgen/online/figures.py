"""What a process has answered, spent and saved, in all and over time."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from confgen.credentials import shown_name
from confgen.formats.store import Item, paid_for
from confgen.models.calls import Calls
from confgen.online.agreement import Agreement
from confgen.run.execute import Answered, Outcome
from confgen.task.base import BaseTask

_POINTS, _EVENTS = 200, 20


@dataclass
class Totals:
    requests: int = 0
    in_full: int = 0
    unanswered: int = 0
    """A call failed, or the client left."""
    calls: int = 0
    cost: float = 0
    full_calls: int = 0
    """What the answered requests would have taken without confgen."""
    full_cost: float = 0
    tested: int = 0
    """The checks whose full run ended."""
    same: int = 0
    events: int = 0
    reached: dict[str, int] = field(default_factory=dict)
    time: float = field(default_factory=time.time)
    """Of the latest request."""

    def add(
        self,
        task: BaseTask,
        items: Sequence[Item],
        full_cost: float | None,
        in_full: bool,
        calls: Calls | None = None,
    ) -> None:
        """Count one request. `full_cost` is None if it got no answer."""
        self.requests, self.in_full, self.time = (
            self.requests + 1,
            self.in_full + in_full,
            time.time(),
        )
        self.calls += len(calls.results) if calls else 0
        self.cost += calls.meter.cost if calls else paid_for(items)
        for stage in {item.columns.get("stage") for item in items if "skipped" not in item.columns}:
            if stage:
                self.reached[stage] = self.reached.get(stage, 0) + 1
        if full_cost is None:
            self.unanswered += 1
        else:
            self.full_calls += len(task.stages[-1].steps)
            self.full_cost += full_cost


@dataclass
class Figures:
    """What the status shows of one process. All of it is stored, and none is a user's text."""

    name: str
    currency: str | None
    """None unless every stage has a price."""
    stages: list[str]
    promise: str | None = None
    """None while it is learning."""
    why: str = ""
    """Why it is learning."""
    note: str = ""
    """What is amiss, that more requests would not cure."""
    examples: int = 0
    """The full runs by which the plan is chosen."""
    terms: list[float | None] = field(default_factory=list)
    """The γ and the confidence. The promise counts from when these last changed."""
    crashes: int = 0
    agreement: Agreement = field(default_factory=Agreement)
    totals: Totals = field(default_factory=Totals)
    events: list[dict[str, Any]] = field(default_factory=list)
    history: list[dict[str, Any]] = field(default_factory=list)
    """Earlier totals, the further apart the older they are."""

    @classmethod
    def of(cls, task: BaseTask, traits: Sequence[str] = ()) -> "Figures":
        return cls(
            ", ".join([shown_name(task.stages[-1].settings.name), *traits])[:200],
            task.currency if task.is_priced else None,
            [stage.name for stage in task.stages if stage.name],
        )

    @classmethod
    def stored(cls, parts: Mapping[str, Any]) -> "Figures":
        own = {
            "totals": Totals(**parts["totals"]),
            "agreement": Agreement(**parts.get("agreement", {})),
        }
        return cls(**parts["figures"] | own)

    def parts(self) -> dict[str, Any]:
        """Split it for the store: two small parts change with every request."""
        small = {"totals": vars(self.totals), "agreement": vars(self.agreement)}
        return small | {"figures": vars(self) | dict.fromkeys(small)}

    def add_event(self, reason: str) -> None:
        self.totals.events += 1
        event = {"time": time.time(), "request": self.totals.requests, "reason": reason}
        self.events = [*self.events[1 - _EVENTS :], event]

    def count_check(self, chance: float, missed: bool | None) -> None:
        """None means that the full run failed: the requests that it stands for do not count."""
        if missed is None:
            self.agreement.requests -= 1 / chance
            return
        self.totals.tested, self.totals.same = (
            self.totals.tested + 1,
            self.totals.same + (not missed),
        )
        if missed:
            self.agreement.add_miss(chance)

    def count(self, task: BaseTask, outcome: Outcome, full_cost: float | None) -> None:
        """Count a request. `full_cost` is None if it got no answer."""
        in_full = isinstance(outcome, Answered) and bool(outcome.answer.in_full)
        self.totals.add(task, outcome.items, full_cost, in_full, outcome.calls)
        before, now = self.history[-1]["requests"] if self.history else 0, self.totals.requests
        if now - before < max(10, min(now // 50, 1000)):
            return
        if len(self.history) >= _POINTS:
            del self.history[1 : _POINTS // 2 : 2]
        self.history.append(self._point())

    def described(self) -> dict[str, Any]:
        totals = self.totals
        knows_full_cost = self.currency and (totals.full_cost or not totals.full_calls)
        return {
            "name": self.name,
            "state": "saving" if self.promise else "learning",
            "promise": self.promise,
            "why": self.why or None,
            "note": self.note or None,
            "examples": self.examples,
            **self._point(),
            "interval": self.agreement.interval(self.agreement.least_chance),
            "answers": [],
            "currency": self.currency,
            "cost": totals.cost if self.currency else None,
            "full_cost": totals.full_cost if knows_full_cost else None,
            "calls_saved": totals.full_calls - totals.calls,
            "cost_saved": totals.full_cost - totals.cost if knows_full_cost else None,
            "reached": {stage: totals.reached.get(stage, 0) for stage in self.stages},
            "latest_events": self.events,
            "history": [*self.history, self._point()],
        }

    def _point(self) -> dict[str, Any]:
        totals = {name: value for name, value in vars(self.totals).items() if name != "reached"}
        return totals | {"agreement": self.agreement.estimate}
