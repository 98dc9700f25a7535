"""One process on live traffic: which requests run in full, and the policy for the rest.

Full runs count in order of arrival, and calibrate only at numbers that are fixed in advance. Hard
requests end last, so "those that have ended" would be a biased set.
"""

import logging
import math
import random
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from confgen.core.data import Array
from confgen.core.guarantees import Guarantee
from confgen.core.policy import Policy
from confgen.errors import Error, Unreachable
from confgen.formats.live_store import FullRun, LiveStore
from confgen.formats.store import Item
from confgen.formats.store_file import Unwritable
from confgen.live.calls import Calls, Meter
from confgen.online import alarms
from confgen.online.figures import Figures, Totals
from confgen.online.full_runs import FullRuns

SHARE, _SHARE_IN_DOUBT = 0.02, 0.5
_FEWEST, _RAMP, _WINDOW = 50, 0.1, 20
LOGGER = logging.getLogger("confgen")


@dataclass(frozen=True)
class InForce:
    policy: Policy
    promise: str
    calls: Array
    """Those that it makes on its calibration examples."""
    full_cost: float


@dataclass(frozen=True)
class Ticket:
    """What was decided when a request arrived."""

    start: int
    """How often the process had started again."""
    in_force: InForce | None
    number: int | None = None
    """Its place among the full runs, if it is one."""
    stretch: alarms.Stretch | None = None


@dataclass
class Setting:
    """What all of a store's processes share."""

    guarantee: Guarantee
    store: LiveStore
    defer: Callable[[Callable[[], None]], object]
    """Runs work later, one piece after another."""
    share: float = SHARE

    def __post_init__(self) -> None:
        self.lock, self.luck = threading.RLock(), random.Random()
        # With n + 1 a multiple of 1 / (1 − γ), nothing is overshot.
        one_miss = 1 / (1 - self.guarantee.gamma)
        self.step = math.ceil(math.ceil(_FEWEST / one_miss) * one_miss)
        self.window = _WINDOW * (1 + self.guarantee.has_margin) * self.step - 1

    @contextmanager
    def changing(self) -> Iterator[None]:
        """A store that cannot be written is no reason to fail a request that is paid for."""
        with self.lock:
            try:
                yield
            except Unwritable as error:
                LOGGER.warning("%s", error)


def figures_of(stored: Mapping[str, Any]) -> Figures:
    return Figures(**stored["figures"] | {"totals": Totals(**stored["totals"])})


class Learner:
    runs: list[tuple[int, FullRun]]
    """By number: the full runs that have ended, as have all before them."""
    open: dict[int, FullRun | None]
    forgotten: int
    """How many have left the window."""
    calibrated_at: int
    in_force: InForce | None
    published: Policy | None
    stretch: alarms.Stretch | None
    has_doubts = False
    is_retired = False
    """Whether it has given up its place, so that a review that is still waiting saves nothing."""

    def __init__(
        self, key: str, full_runs: FullRuns, setting: Setting, stored: Mapping[str, Any] | None
    ) -> None:
        self.key, self.full_runs, self.setting, self.store = key, full_runs, setting, setting.store
        self.figures = figures_of(stored) if stored else Figures.of(full_runs.task)
        self.served_by: dict[str, str] = dict(stored["served_by"]) if stored else {}
        self.meter = Meter(
            served_by=self.served_by, remember=lambda _: self.save(), replaced=self.start_again
        )
        if self.figures.gamma != (gamma := float(setting.guarantee.gamma)):
            self.figures.gamma = gamma
            self.figures.count_anew()
        self.start = self.numbered = 0
        self._clear()
        self.forgotten = stored["forgotten"] if stored else 0
        for number, run, _ in list(self.store.runs(key)):
            self.numbered = number
            self.runs.append((number, run or FullRun()))
            if run is None:
                # The program ended during it. Of later ones only the quick ended, so none counts.
                self.store.forget(key, number, math.inf)
                self.store.keep(key, number, FullRun())
                break
        self.save()

    def admit(self) -> Ticket:
        """Decide whether a request runs in full, without a look at it."""
        with self.setting.lock:
            in_force, setting = self.in_force, self.setting
            # More examples save less and less, so their share falls as their number grows.
            share = max(setting.share, _RAMP * setting.step / max(self.calibrated_at, 1))
            share = max(share, _SHARE_IN_DOUBT * self.has_doubts)
            if in_force and setting.luck.random() >= share:
                self.stretch = self.stretch or alarms.Stretch(in_force.calls)
                if self.stretch.begun == alarms.STRETCH:
                    self.stretch = alarms.Stretch(in_force.calls, self.stretch.ended)
                self.stretch.begun += 1
                return Ticket(self.start, in_force, stretch=self.stretch)
            self.numbered += 1
            self.open[self.numbered] = None
            with setting.changing():
                self.store.keep(self.key, self.numbered, None)
            return Ticket(self.start, in_force, self.numbered)

    def stopped(self, ticket: Ticket, calls: int) -> None:
        """A request that did not run in full has ended, after at least so many calls."""
        with self.setting.lock:
            if ticket.stretch and ticket.start == self.start:
                self._start_again_if(ticket.stretch.shift(calls))

    def ran(self, ticket: Ticket, run: FullRun | None, text: Any = None) -> None:
        """A full run has ended. None if no call returned, so that no policy could have answered."""
        if run and ticket.in_force:
            run = self.full_runs.tested(run, ticket.in_force.policy)
        with self.setting.changing():
            if ticket.start != self.start or (number := ticket.number) is None:
                return
            if run is None:
                del self.open[number]
            else:
                self.open[number] = run
                self.figures.totals.tested += run.level is not None
                self.figures.totals.same += run.same
            while self.open and (first := self.open[earliest := next(iter(self.open))]):
                self.runs.append((earliest, first))
                del self.open[earliest]
            if run is None:
                self.store.forget(self.key, number, number)
            else:
                self.store.keep(self.key, number, run, text)
        self.setting.defer(self.review)

    def count(
        self, items: list[Item], calls: Calls, full_cost: float | None, in_full: bool
    ) -> None:
        with self.setting.changing():
            self.figures.totals.add(self.full_runs.task, items, full_cost, in_full, calls)
            if self.figures.noted():
                self.save()
            else:
                self.store.save(self.key, totals=vars(self.figures.totals))

    def review(self) -> None:
        """Audit, and calibrate if that is due. It holds the lock only briefly."""
        with self.setting.lock:
            start, runs = self.start, [run for _, run in self.runs]
            count, step = self.forgotten + len(runs), self.setting.step
            due = (count + 1) // step * step - 1
            window = runs[: max(due - self.forgotten, 0)][-self.setting.window :]
        fallen, is_due = alarms.fall(runs), bool(window) and due > self.calibrated_at
        found = self._calibrated(window) if is_due and not fallen else None
        with self.setting.changing():
            if self.is_retired or start != self.start or self._start_again_if(fallen):
                return
            self.has_doubts = alarms.is_doubtful(runs, self.figures.gamma)
            if found:
                self._install(found, due, len(window))
            if not self.in_force:
                self.figures.examples = len(self.runs)
            if found or not self.in_force:
                self.save()

    def start_again(self, reason: str) -> None:
        with self.setting.changing():
            LOGGER.warning("%s Calibration starts again.", reason)
            self.start += 1
            self._clear()
            self.figures.alarm(reason)
            with self.store.together():
                self.store.forget(self.key, 0, math.inf)
                self.save()

    def save(self) -> None:
        with self.setting.changing():
            self.store.save(
                self.key,
                figures=vars(self.figures) | {"totals": None},
                totals=vars(self.figures.totals),
                served_by=self.served_by,
                forgotten=self.forgotten,
                policy=self.published and self.published.described(),
            )

    def _clear(self) -> None:
        self.runs, self.open, self.forgotten, self.calibrated_at = [], {}, 0, 0
        self.in_force = self.published = self.stretch = None
        self.figures.promise, self.figures.examples = None, 0
        self.figures.why = f"The first threshold takes {self.setting.step - 1:,} full runs."

    def _start_again_if(self, reason: str | None) -> bool:
        if reason:
            self.start_again(reason)
        return bool(reason)

    def _calibrated(self, window: list[FullRun]) -> InForce | str:
        """The policy, or why there is none."""
        samples = self.full_runs.samples(window)
        try:
            policy = self.full_runs.calibrated(samples, self.setting.guarantee)
        except Unreachable as error:
            return f"The promise takes {error.examples_needed or 'more'} full runs, or a few more."
        except Error as error:
            return str(error)
        whole = samples.take(samples.lengths == samples.budget)
        prices = [self.full_runs.price(run) for run in window if run.votes]
        promise = self.full_runs.published(policy, {}).promise
        return InForce(policy, promise, policy.apply(whole).used, sum(prices) / len(prices))

    def _install(self, found: InForce | str, due: int, size: int) -> None:
        self.calibrated_at, self.stretch, figures = due, None, self.figures
        if isinstance(found, str):
            self.in_force, self.published, figures.promise, figures.why = None, None, None, found
        else:
            self.in_force, figures.promise, figures.why = found, found.promise, ""
            self.published = self.full_runs.published(found.policy, self.served_by)
        figures.examples = size
        if stale := self.runs[: due - self.forgotten - size]:
            del self.runs[: len(stale)]
            self.forgotten += len(stale)
            with self.store.together():
                self.store.forget(self.key, 0, stale[-1][0])
                self.save()
