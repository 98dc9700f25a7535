"""A policy that was calibrated beforehand, with the same figures as one that calibrates itself."""

import random
import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from confgen import loop
from confgen.core.policy import Policy
from confgen.errors import Error
from confgen.files import PathLike
from confgen.formats.store import Item
from confgen.formats.store_thread import StoreThread
from confgen.models.calls import Calls, Relay
from confgen.models.health import Health
from confgen.online import status
from confgen.online.costs import DirectCost
from confgen.online.figures import Figures
from confgen.online.ledger import Ledger
from confgen.run.execute import Answered, Outcome, execute
from confgen.run.runner import Runner
from confgen.task.base import Fields
from confgen.task.task import Task

_KEY = "policy"


class FixedPolicy:
    """Answers requests under one policy, and logs a random `share` to be labelled and audited."""

    def __init__(self, runner: Runner, log: PathLike | None, share: float) -> None:
        if not isinstance(task := runner.task, Task) or task.kind == "clarify":
            raise Error(f"A task of kind {task.kind!r} cannot be served as a chat model.")
        self.task, self.runner, self.share = task, runner, share
        self.policy: Policy | None = runner.policy
        self.promise = runner.policy.promise
        self.health = runner.account.health = Health(task.stage.role, task.stage.settings.name)
        self.ledger, self._running = Ledger("", self._state), loop.Background()
        figures = replace(Figures.of(task), examples=runner.policy.n)
        self.ledger.stored[_KEY], self._direct_cost = {"figures": figures.part()}, DirectCost()
        self._log = StoreThread(runner.open_log(log)) if log else None
        if self._log:
            self._log.opened.result()

    async def answer(self, fields: Fields, _: Mapping[str, Any], relay: Relay) -> Outcome:
        calls = Calls(self.runner.account, f"chatcmpl-{secrets.token_hex(12)}", relay=relay)
        outcome = await execute(self.task, fields, self.runner.plan(fields, calls.key), calls)
        if not (isinstance(outcome, Answered) and outcome.items and self._is_logged()):
            self._count(outcome, fields)
        elif self.runner.policy.rule.requirement.against_full_run:
            await relay.deliver(outcome)
            self._running.start(self._log_full_run(fields, outcome))
        else:
            self._count(outcome, fields)
            self._write(fields, calls, outcome.answer.logged())
        return outcome

    def status(self) -> dict[str, Any]:
        current = self.ledger.current()
        figures = replace(Figures.stored(current[_KEY], ""), promise=self.promise)
        processes = [{"id": _KEY, **figures.described()}]
        return status.described(self.ledger, current, processes, self._state())

    def _state(self) -> dict[str, Any]:
        return {
            "gamma": self.runner.policy.gamma,
            "shadow": False,
            "cap": None,
            "samples": len(self.task.stage.steps),
            "failing": self.health.failing(),
        }

    async def aclose(self) -> None:
        await self._running.wind_up()
        await self.task.close()
        await self.ledger.close()
        if self._log:
            await self._log.close()

    close = loop.blocking_form(aclose)

    def _is_logged(self) -> bool:
        return self._log is not None and random.random() < self.share

    def _count(self, outcome: Outcome, fields: Fields) -> None:
        if isinstance(outcome, Answered) and len(outcome.items) > self.task.stage.steps.start:
            self._direct_cost.add(self.task, outcome)
        direct = self._direct_cost.of(self.task, outcome, fields)
        self.ledger.new.counts[_KEY].totals.count(self.task, outcome, direct)

    async def _log_full_run(self, fields: Fields, early: Answered) -> None:
        """Carry on to the full run, the only way to tell whether the answer was its answer."""
        plan = self.runner.plan(fields, early.calls.key, in_full=True)
        self._write(
            fields, early.calls, (await execute(self.task, fields, plan, early.calls)).items
        )
        self._count(early, fields)
        self.ledger.new.counts[_KEY].totals.in_full += not early.answer.in_full

    def _write(self, fields: Fields, calls: Calls, items: list[Item]) -> None:
        assert self._log is not None
        self._log.write(lambda log: log.finish(log.add(calls.key, fields, ""), items, "", {}))
