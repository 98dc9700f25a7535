"""What a process has answered, spent and saved, in all and over time."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from confgen.formats.store import Item
from confgen.live.calls import Calls
from confgen.live.process import Process

_POINTS, _ALARMS = 200, 20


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
    """The full runs that tested a threshold."""
    same: int = 0
    alarms: int = 0
    reached: dict[str, int] = field(default_factory=dict)
    time: float = field(default_factory=time.time)
    """Of the latest request."""

    def add(
        self,
        task: Process,
        items: Sequence[Item],
        full_cost: float | None,
        in_full: bool,
        calls: Calls | None = None,
    ) -> None:
        """One request. `full_cost` is None if it got no answer."""
        self.requests, self.in_full, self.time = (
            self.requests + 1,
            self.in_full + in_full,
            time.time(),
        )
        self.calls += len(calls.results) if calls else 0
        self.cost += calls.cost if calls else sum(item.columns.get("cost", 0) for item in items)
        for stage in {one.columns.get("stage") for one in items if "skipped" not in one.columns}:
            if stage:
                self.reached[stage] = self.reached.get(stage, 0) + 1
        if full_cost is None:
            self.unanswered += 1
        else:
            self.full_calls += len(task.stages[-1].steps)
            self.full_cost += full_cost


@dataclass
class Figures:
    """All of it is stored, and none of it is a user's text."""

    name: str
    currency: str | None
    """None unless every stage has a price."""
    stages: list[str]
    promise: str | None = None
    """None while it is learning."""
    why: str = ""
    """Why it is learning."""
    examples: int = 0
    """The full runs on which the threshold is calibrated, or those so far."""
    gamma: float = 0
    before: tuple[int, int] = (0, 0)
    """The totals `same` and `tested` when it last started again."""
    totals: Totals = field(default_factory=Totals)
    alarms: list[dict[str, Any]] = field(default_factory=list)
    history: list[dict[str, Any]] = field(default_factory=list)
    """Earlier totals, the further apart the older they are."""

    @classmethod
    def of(cls, task: Process) -> "Figures":
        last = task.stages[-1]
        sampling = last.sampling.described("seed")
        tools, form = sampling.pop("tools", []), sampling.pop("response_format", None)
        parts = [last.settings.name, tools and f"tools: {' '.join(map(_name, tools))}"]
        parts.append(form and f"format: {_name(form)}")
        parts += [f"{name} {one}" for name, one in sampling.items() if not isinstance(one, dict)]
        return cls(
            ", ".join(map(str, filter(None, parts)))[:200],
            task.currency if task.is_priced else None,
            [stage.name for stage in task.stages if stage.name],
        )

    def alarm(self, reason: str) -> None:
        self.totals.alarms += 1
        self.count_anew()
        alarm = {"time": time.time(), "request": self.totals.requests, "reason": reason}
        self.alarms = [*self.alarms[1 - _ALARMS :], alarm]

    def count_anew(self) -> None:
        self.before = self.totals.same, self.totals.tested

    def noted(self) -> bool:
        """Add the totals to the history if that is due, and say whether it was."""
        before, now = self.history[-1]["requests"] if self.history else 0, self.totals.requests
        if now - before < max(10, min(now // 50, 1000)):
            return False
        if len(self.history) >= _POINTS:
            del self.history[1 : _POINTS // 2 : 2]
        self.history.append(self._point())
        return True

    def described(self) -> dict[str, Any]:
        totals = self.totals
        knows_full_cost = self.currency and (totals.full_cost or not totals.full_calls)
        return {
            "name": self.name,
            "state": "saving" if self.promise else "learning",
            "promise": self.promise,
            "why": self.why or None,
            "examples": self.examples,
            **self._point(),
            "currency": self.currency,
            "cost": totals.cost if self.currency else None,
            "full_cost": totals.full_cost if knows_full_cost else None,
            "calls_saved": totals.full_calls - totals.calls,
            "cost_saved": totals.full_cost - totals.cost if knows_full_cost else None,
            "reached": {stage: totals.reached.get(stage, 0) for stage in self.stages},
            "latest_alarms": self.alarms,
            "history": [*self.history, self._point()],
        }

    def _point(self) -> dict[str, Any]:
        same, tested = self.totals.same - self.before[0], self.totals.tested - self.before[1]
        lately = {"agreement": same / tested if tested else None, "tested_lately": tested}
        return {name: one for name, one in vars(self.totals).items() if name != "reached"} | lately


def _name(declared: dict[str, Any]) -> str:
    """Of a tool or a response format."""
    own = declared.get(kind := str(declared.get("type")))
    return str(own.get("name", kind)) if isinstance(own, dict) else kind
