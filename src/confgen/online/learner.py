"""One process on live traffic: which requests run in full, and the policy for the rest.

Full runs count in order of arrival, and calibrate only at numbers that are fixed in advance. Hard
requests end last, so "those that have ended" would be a biased set.
"""

import math
import random
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from confgen.core.data import Array
from confgen.core.guarantees import Guarantee
from confgen.core.policy import Policy
from confgen.errors import Error, Unreachable
from confgen.formats.live_store import FullRun, LiveStore
from confgen.formats.store_file import as_json
from confgen.models.calls import Account
from confgen.models.served import ServedModels
from confgen.online import alarms
from confgen.online.figures import Figures, Totals
from confgen.online.full_runs import FullRuns
from confgen.run.execute import LOGGER, Outcome

SHARE, _SHARE_IN_DOUBT = 0.02, 0.5
_FEWEST, _RAMP, _WINDOW = 50, 0.1, 20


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

    restarts: int
    """How often the process had started again."""
    in_force: InForce | None
    number: int | None = None
    """Its place among the full runs, if it is one."""
    stretch: alarms.Stretch | None = None


@dataclass
class Shared:
    """What all of a store's processes share."""

    guarantee: Guarantee
    write: Callable[[Callable[[LiveStore], None]], object]
    """Has the store changed later, in order. No request waits for that, or fails with it."""
    defer: Callable[[Callable[[], None]], object]
    """Runs work later, one piece after another."""
    share: float = SHARE

    def __post_init__(self) -> None:
        self.lock, self.rng = threading.RLock(), random.Random()
        # With n + 1 a multiple of 1 / (1 − γ), nothing is overshot.
        one_miss = 1 / (1 - self.guarantee.gamma)
        self.step = math.ceil(math.ceil(_FEWEST / one_miss) * one_miss)
        self.window = _WINDOW * (1 + self.guarantee.has_margin) * self.step - 1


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
        self, key: str, full_runs: FullRuns, shared: Shared, stored: Mapping[str, Any] | None
    ) -> None:
        self.key, self.full_runs, self.shared = key, full_runs, shared
        self.figures = figures_of(stored) if stored else Figures.of(full_runs.task)
        self.served_by: dict[str, str] = dict(stored["served_by"]) if stored else {}
        models = ServedModels(self.served_by, lambda _: self.save(), self.start_again)
        self.account = Account(models=models)
        if self.figures.gamma != (gamma := float(shared.guarantee.gamma)):
            self.figures.gamma = gamma
            self.figures.count_anew()
        self.restarts = self.numbered = 0
        self._clear()
        self.forgotten = stored["forgotten"] if stored else 0
        for number, run, _ in stored["runs"] if stored else ():
            self.numbered = number
            self.runs.append((number, run or FullRun()))
            if run is None:
                # The program ended during it. Of later ones only the quick ended, so none counts.
                self._forget(number, math.inf)
                self._keep(number, FullRun())
                break
        self.save()

    def admit(self) -> Ticket:
        """Decide whether a request runs in full, without a look at it."""
        with self.shared.lock:
            in_force, shared = self.in_force, self.shared
            # More examples save less and less, so their share falls as their number grows.
            share = max(shared.share, _RAMP * shared.step / max(self.calibrated_at, 1))
            share = max(share, _SHARE_IN_DOUBT * self.has_doubts)
            if in_force and shared.rng.random() >= share:
                self.stretch = self.stretch or alarms.Stretch(in_force.calls)
                if self.stretch.begun == alarms.STRETCH:
                    self.stretch = alarms.Stretch(in_force.calls, self.stretch.ended)
                self.stretch.begun += 1
                return Ticket(self.restarts, in_force, stretch=self.stretch)
            self.numbered += 1
            self.open[self.numbered] = None
            self._keep(self.numbered, None)
            return Ticket(self.restarts, in_force, self.numbered)

    def stopped(self, ticket: Ticket, calls: int | None) -> None:
        """Note the calls of a request that did not run in full; None if one of them failed."""
        with self.shared.lock:
            if ticket.stretch and calls is None:
                ticket.stretch.begun -= 1  # An outage says nothing of how hard the traffic is.
            elif ticket.stretch and calls is not None and ticket.restarts == self.restarts:
                self._start_again_if(ticket.stretch.shift(calls))

    def ran(self, ticket: Ticket, run: FullRun | None, text: Any = None) -> None:
        """A full run has ended. None if no call returned, so that no policy could have answered."""
        if run and ticket.in_force:
            run = self.full_runs.tested(run, ticket.in_force.policy)
        with self.shared.lock:
            if ticket.restarts != self.restarts or (number := ticket.number) is None:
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
                self._forget(number, number)
            else:
                self._keep(number, run, text)
        self.shared.defer(self.review)

    def count(self, outcome: Outcome, full_cost: float = 0) -> None:
        with self.shared.lock:
            if self.figures.count(self.full_runs.task, outcome, full_cost):
                self.save()
            else:
                self._save(totals=vars(self.figures.totals))

    def review(self) -> None:
        """Audit, and calibrate if that is due. It holds the lock only briefly."""
        with self.shared.lock:
            restarts, runs = self.restarts, [run for _, run in self.runs]
            count, step = self.forgotten + len(runs), self.shared.step
            due = (count + 1) // step * step - 1
            window = runs[: max(due - self.forgotten, 0)][-self.shared.window :]
        fallen, is_due = alarms.fall(runs), bool(window) and due > self.calibrated_at
        found = self._calibrated(window) if is_due and not fallen else None
        with self.shared.lock:
            if self.is_retired or restarts != self.restarts or self._start_again_if(fallen):
                return
            self.has_doubts = alarms.is_doubtful(runs, self.figures.gamma)
            if found:
                self._install(found, due, len(window))
            if not self.in_force:
                self.figures.examples = len(self.runs)
            if found or not self.in_force:
                self.save()

    def start_again(self, reason: str) -> None:
        with self.shared.lock:
            LOGGER.warning("%s Calibration starts again.", reason)
            self.restarts += 1
            self._clear()
            self.figures.alarm(reason)
            self._forget(0, math.inf)
            self.save()

    def save(self) -> None:
        with self.shared.lock:
            self._save(
                figures=vars(self.figures) | {"totals": None},
                totals=vars(self.figures.totals),
                served_by=self.served_by,
                forgotten=self.forgotten,
                policy=self.published and self.published.described(),
            )

    def _save(self, **parts: Any) -> None:
        texts = {name: as_json(value) for name, value in parts.items()}
        self.shared.write(lambda store: store.save(self.key, texts))

    def _keep(self, number: int, run: FullRun | None, text: Any = None) -> None:
        self.shared.write(lambda store: store.keep(self.key, number, run, text))

    def _forget(self, first: float, last: float) -> None:
        self.shared.write(lambda store: store.forget(self.key, first, last))

    def _clear(self) -> None:
        self.runs, self.open, self.forgotten, self.calibrated_at = [], {}, 0, 0
        self.in_force = self.published = self.stretch = None
        self.figures.promise, self.figures.examples = None, 0
        self.figures.why = f"The first threshold takes {self.shared.step - 1:,} full runs."

    def _start_again_if(self, reason: str | None) -> bool:
        if reason:
            self.start_again(reason)
        return bool(reason)

    def _calibrated(self, window: list[FullRun]) -> InForce | str:
        """The policy, or why there is none."""
        samples = self.full_runs.samples(window)
        try:
            policy = self.full_runs.calibrated(samples, self.shared.guarantee)
        except Unreachable as error:
            return f"The promise takes {error.examples_needed or 'more'} full runs, or a few more."
        except Error as error:
            return str(error)
        whole = samples.take(samples.lengths == samples.budget)
        prices = [self.full_runs.cost(run) for run in window if run.votes]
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
            self._forget(0, stale[-1][0])
            self.save()
