"""A process's money: what its requests have cost, beside what they would have without confgen."""

import math
from functools import partial

from confgen.online.allowance import Allowance
from confgen.online.cap import today
from confgen.online.costs import DirectCost, one_call, real_cost
from confgen.online.figures import Totals
from confgen.online.ledger import Ledger
from confgen.run.execute import Answered, Outcome
from confgen.task.base import Fields
from confgen.task.task import Task

_STRETCH, _RISE = 1000, 1.7
"""It is an event if so many requests cost this many times as much as those before them."""


class Spending:
    def __init__(self, key: str, ledger: Ledger, allowance: Allowance) -> None:
        self._key, self._ledger = key, ledger
        self.allowances = allowance, Allowance(advance=0, most_kept=3)
        self.direct_cost = DirectCost()
        self.start_over()

    @property
    def may_try(self) -> bool:
        """Whether there is money to risk on a cheap stage."""
        return any(allowance.is_open for allowance in self.allowances)

    @property
    def probes(self) -> int:
        """How many of its requests in flight call a cheap stage only to learn."""
        return self.allowances[1].probes

    def start_over(self) -> None:
        """Forget the earlier stretch, so that a change with a known cause is no second event."""
        self._stretch, self._share = Totals(), 0.0

    def count(
        self, task: Task, outcome: Outcome, fields: Fields, *, is_probe: bool, is_single: bool
    ) -> None:
        """Count a request that has ended. One that `is_single` is compared with one call."""
        calls, full = outcome.calls, self.direct_cost.of(task, outcome, fields)
        single = one_call(task, outcome, full) if full else 0
        direct = single if is_single and full else full
        for totals in (self._totals, self._stretch):
            totals.count(task, outcome, direct)
            totals.full_calls -= (is_single and full is not None) * (len(task.stage.steps) - 1)
        for allowance in self.allowances if len(task.stages) > 1 else ():
            allowance.count(calls.meter.cost, direct or 0, is_probe)
        self._add_extra(task, calls.meter.cost - single)
        calls.late = partial(self._count_late, task)
        if self._stretch.requests == _STRETCH:
            self._compare_stretches(is_steady=not task.encoder and not task.is_routed)

    def correct(self, task: Task, full: Answered, chance: float) -> None:
        """Let a check show how wrong the estimated full cost was for the requests it stands for."""
        if len(task.stages) > 1 and not full.fell_back:
            error = real_cost(task, full) - self.direct_cost.estimate(task, full)
            self._totals.pay(task, 0, error := error * (1 / chance - 1))
            self._add_extra(task, -error / len(task.stage.steps))

    @property
    def _totals(self) -> Totals:
        return self._ledger.new.counts[self._key].totals

    def _count_late(self, task: Task, cost: float) -> None:
        self._totals.calls += 1
        self._totals.pay(task, cost, 0)
        for allowance in self.allowances:
            allowance.count(cost, 0)
        self._add_extra(task, cost)

    def _add_extra(self, task: Task, amount: float) -> None:
        if task.is_priced:
            self._ledger.new.extra[today(task.currency)] += amount

    def _compare_stretches(self, is_steady: bool) -> None:
        """Report a rise in cost, but not that of a gate, whose share swings with its credit."""
        stretch, self._stretch = self._stretch.point(), Totals()
        own, full = ("cost", "full_cost") if stretch["cost"] else ("calls", "full_calls")
        before, self._share = self._share, stretch[own] / (stretch[full] or math.inf)
        if is_steady and self._share > _RISE * before > 0:
            self._ledger.add_event(
                self._key,
                f"Requests now cost {self._share:.0%} of their full run, up from {before:.0%}. The "
                "traffic may have got harder, or checks have found more misses than usual.",
            )
