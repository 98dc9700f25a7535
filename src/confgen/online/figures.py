"""What a process has answered, spent and saved, in all and over time. None of it is users' text."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from confgen.credentials import shown_name
from confgen.formats.live_store import Parts
from confgen.formats.store import Item, paid_for
from confgen.models.calls import Calls
from confgen.online.agreement import Agreement
from confgen.run.execute import Answered, Outcome
from confgen.task.base import BaseTask
from confgen.task.settings import STUDENT

UNPRICED = ""
"""The currency of assumed prices, which are never shown as money."""
_POINTS, _EVENTS, _RECENT = 200, 20, 2000
_SHORTEST_GAP, _ONE_EVENT = 30, 24 * 3600
_UNCLEAR = (
    "The judge often gives no clear verdict, and each such pair counts as a miss. Name a [judge] "
    "that answers with the number alone, in a new store."
)
_EXTREMES: dict[str, Any] = {"time": max, "least_chance": min}


def added(old: Mapping[str, Any], new: Mapping[str, Any]) -> Parts:
    """Add up two sets of counts, such as a stored one and a replica's latest."""

    def total(name: str, ours: Any, theirs: Any) -> Any:
        if isinstance(ours, Mapping):
            return added(ours, theirs)
        return _EXTREMES[name](ours, theirs) if name in _EXTREMES else ours + theirs

    both = {name: total(name, old[name], new[name]) for name in old.keys() & new.keys()}
    return {**old, **new, **both}


def distinct(events: Sequence[Parts]) -> list[Parts]:
    """Leave out what another process or replica has reported already."""
    kept: list[Parts] = []
    for event in events:
        within = _ONE_EVENT if event.get("kind") == "model" else 1
        same = (one for one in kept if one["reason"] == event["reason"])
        kept += [] if any(event["time"] - one["time"] < within for one in same) else [event]
    return kept


@dataclass
class Totals:
    requests: int = 0
    in_full: int = 0
    unanswered: int = 0
    """A call failed, or the client left."""
    capped: int = 0
    """Those that the daily cap kept to one call."""
    calls: int = 0
    abandoned: int = 0
    """Those of the calls that were begun and not waited for. Their cost is estimated."""
    full_calls: int = 0
    """What the requests would have taken without confgen."""
    money: dict[str, dict[str, float]] = field(default_factory=dict)
    """By currency: the requests, their `cost`, and their `full_cost` without confgen."""
    tested: int = 0
    """The checks whose full run ended."""
    same: int = 0
    judged: int = 0
    """The pairs that the judge of `as-good` was shown."""
    unreadable: int = 0
    second_runs: int = 0
    """The pairs of two full runs that it was shown besides."""
    second_runs_passed: int = 0
    events: int = 0
    reached: dict[str, int] = field(default_factory=dict)
    time: float = 0
    """Of the latest request."""

    def add(
        self,
        task: BaseTask,
        items: Sequence[Item],
        full_cost: float | None,
        in_full: bool,
        calls: Calls | None = None,
    ) -> None:
        """Count one request. `full_cost` is None if it would have cost nothing."""
        self.requests, self.time = self.requests + 1, time.time()
        self.in_full += in_full
        self.calls += len(calls.results) + calls.abandoned if calls else 0
        self.abandoned += calls.abandoned if calls else 0
        self.full_calls += 0 if full_cost is None else len(task.stages[-1].steps)
        self.pay(task, calls.meter.cost if calls else paid_for(items), full_cost or 0, 1)
        for stage in {item.columns.get("stage") for item in items if "skipped" not in item.columns}:
            if stage:
                self.reached[stage] = self.reached.get(stage, 0) + 1

    def count(self, task: BaseTask, outcome: Outcome, full_cost: float | None) -> None:
        in_full = isinstance(outcome, Answered) and bool(outcome.answer.in_full)
        self.add(task, outcome.items, full_cost, in_full, outcome.calls)
        self.unanswered += not isinstance(outcome, Answered)

    def pay(self, task: BaseTask, cost: float, full_cost: float, requests: int = 0) -> None:
        currency = task.currency if task.is_priced else UNPRICED
        own = self.money.setdefault(currency, {"requests": 0, "cost": 0, "full_cost": 0})
        own["requests"] += requests
        own["cost"] += cost
        own["full_cost"] += full_cost

    def absorb(self, other: "Totals") -> None:
        vars(self).update(added(vars(self), vars(other)))

    def point(self) -> Parts:
        """Flatten it for a history. Its costs are in any currency, so only their ratio is shown."""
        flat = {name: value for name, value in vars(self).items() if not isinstance(value, dict)}
        names = "cost", "full_cost"
        return flat | {name: sum(own[name] for own in self.money.values()) for name in names}

    def described(self) -> Parts:
        money = {
            currency: own | {"saved": own["full_cost"] - own["cost"]}
            for currency, own in self.money.items()
            if currency != UNPRICED
        }
        unpriced = self.money.get(UNPRICED, {}).get("requests", 0)
        return vars(self) | {"money": money, "unpriced": unpriced}


def second_runs(totals: Totals) -> str:
    """Say how the judge treats a second full run, and how often it could not be read."""
    said = ""
    if totals.second_runs:
        said += (
            f" It passed a second full run against the first in {totals.second_runs_passed:,} of "
            f"{totals.second_runs:,} tries, which is the best that a cheap model can hope for."
        )
    if totals.unreadable:
        said += f" On {totals.unreadable:,} of {totals.judged:,} pairs it gave no clear verdict."
    return said


@dataclass
class Counts:
    """What a process has counted since its figures were last stored."""

    totals: Totals = field(default_factory=Totals)
    agreement: Agreement = field(default_factory=Agreement)
    events: list[Parts] = field(default_factory=list)

    def add_event(self, reason: str, kind: str = "other") -> None:
        self.events = [
            *self.events[-_EVENTS:],
            {"time": time.time(), "reason": reason, "kind": kind},
        ]

    def count_check(self, chance: float, missed: bool | None) -> None:
        """None means that the full run failed: the requests that it stands for do not count."""
        if missed is None:
            self.agreement.requests -= 1 / chance
            return
        self.totals.tested += 1
        self.totals.same += not missed
        if missed:
            self.agreement.add_miss(chance)

    def added_to(self, parts: Parts, terms: str) -> Parts:
        """Return the parts that change. Agreement is counted apart for each promise's `terms`."""
        before = Figures.stored(parts, terms)
        agreement = added(parts.get("agreement", {}), {terms: vars(self.agreement)})
        new: Parts = {
            "totals": added(vars(before.totals), vars(self.totals)),
            "agreement": agreement,
        }
        if self.events:
            more = [event | {"request": new["totals"]["requests"]} for event in self.events]
            events = distinct([*before.events, *more])
            new["totals"]["events"] += sum(event in more for event in events)
            new["events"] = events[-_EVENTS:]
        if points := _new_points(before, Figures.stored(new, terms).point()):
            new["history"] = _thinned([*before.history, *points])
        return new


@dataclass
class Figures:
    """What the status shows of one process."""

    name: str = ""
    currency: str | None = None
    """None unless every stage has a price."""
    stages: list[str] = field(default_factory=list)
    full_run: str = ""
    """As the promise words it."""
    why: str = ""
    """Why it is learning."""
    note: str = ""
    """What more requests would not change."""
    advice: bool = False
    """Whether the note says how to save more."""
    examples: int = 0
    """The full runs by which the plan is chosen."""
    forecast: list[Parts] | None = None
    promise: str | None = None
    """None while it is learning."""
    agreement: Agreement = field(default_factory=Agreement)
    totals: Totals = field(default_factory=Totals)
    events: list[Parts] = field(default_factory=list)
    history: list[Parts] = field(default_factory=list)
    """Earlier totals, the further apart the older they are. One with `gap` ends a pause."""

    @classmethod
    def of(cls, task: BaseTask, traits: Sequence[str] = ()) -> "Figures":
        return cls(
            ", ".join([shown_name(task.stages[-1].settings.name), *traits])[:200],
            task.currency if task.is_priced else None,
            [STUDENT] * task.has_student + [stage.name for stage in task.stages if stage.name],
        )

    @classmethod
    def stored(cls, parts: Parts, terms: str) -> "Figures":
        return cls(
            **parts.get("figures", {}),
            agreement=Agreement(**parts.get("agreement", {}).get(terms, {})),
            totals=Totals(**parts.get("totals", {})),
            events=parts.get("events", []),
            history=parts.get("history", []),
        )

    def part(self) -> Parts:
        """Return what is stored as it is, and not added up."""
        counted = "promise", "agreement", "totals", "events", "history"
        return {name: value for name, value in vars(self).items() if name not in counted}

    def point(self) -> Parts:
        return self.totals.point() | {"agreement": self.agreement.estimate}

    def described(self) -> Parts:
        totals, now = self.totals.described(), self.point()
        nothing = {"cost": 0, "full_cost": 0, "saved": 0} if not now["requests"] else {}
        money = totals["money"].get(self.currency, nothing) if self.currency else {}
        knows_full_cost = money.get("full_cost") or not now["full_calls"]
        recent = _recent_saving(self.history, now, calls_alike=len({*self.stages} - {STUDENT}) < 2)
        is_unclear = self.totals.unreadable > max(self.totals.judged / 5, 3)
        has_lost = money.get("saved", 0) < 0 or (recent is not None and recent <= 0)
        return {
            "name": self.name,
            "state": ("not saving" if has_lost else "saving") if self.promise else "learning",
            "promise": self.promise,
            "why": self.why or None,
            "note": " ".join(filter(None, [self.note, _UNCLEAR * is_unclear])) or None,
            "advice": self.advice or is_unclear,
            "examples": self.examples,
            **now,
            "promised": round(self.agreement.requests),
            "interval": self.agreement.interval(self.agreement.least_chance),
            "answers": [],
            "currency": self.currency,
            "cost": money.get("cost"),
            "full_cost": money.get("full_cost") if knows_full_cost else None,
            "calls_saved": now["full_calls"] - now["calls"],
            "cost_saved": money.get("saved") if knows_full_cost else None,
            "unpriced": totals["unpriced"],
            "recent_saving": recent,
            "forecast": self.forecast,
            "reached": {stage: totals["reached"].get(stage, 0) for stage in self.stages},
            "latest_events": self.events,
            "history": [*self.history, now],
        }


def _recent_saving(history: Sequence[Parts], now: Parts, calls_alike: bool) -> float | None:
    """Find the share of the full run's cost that the latest requests have saved."""
    before = [one for one in history if one["requests"] <= now["requests"] - _RECENT]
    for own, full in [("cost", "full_cost"), *[("calls", "full_calls")] * calls_alike]:
        start = before[-1] if before else {own: 0, full: 0}
        if now[full] > start[full]:
            return float(1 - (now[own] - start[own]) / (now[full] - start[full]))
    return None


def _new_points(before: Figures, now: Parts) -> list[Parts]:
    history, latest = before.history, before.totals.time
    span = latest - history[0]["time"] if history else 0
    if latest and now["time"] - latest > max(_SHORTEST_GAP, span / 20):
        return [before.point(), before.point() | {"time": now["time"], "gap": True}]
    since = now["requests"] - (history[-1]["requests"] if history else 0)
    return [now] if since >= max(10, min(now["requests"] // 50, 1000)) else []


def _thinned(points: list[Parts]) -> list[Parts]:
    """Drop every other point of the older half, apart from those at either end of a gap."""
    if len(points) <= _POINTS:
        return points
    spared = {at - back for at, one in enumerate(points) if "gap" in one for back in (0, 1)}
    dropped = set(range(1, _POINTS // 2, 2)) - spared
    return [one for at, one in enumerate(points) if at not in dropped][-_POINTS:]
