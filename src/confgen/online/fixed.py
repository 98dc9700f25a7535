"""A policy that was calibrated beforehand, with the same figures as one that calibrates itself."""

import random
import secrets
from typing import Any

from confgen.core.policy import Policy
from confgen.errors import Error
from confgen.formats.store import Item, Store
from confgen.formats.store_file import Unwritable
from confgen.live import threads
from confgen.live.answering import Answer
from confgen.live.calls import Calls
from confgen.live.process import Fields
from confgen.live.running import Runner
from confgen.live.task import Task
from confgen.online.figures import Figures
from confgen.online.learner import LOGGER


class Fixed:
    """It keeps a random share of the requests in `log`, to be labelled and audited."""

    def __init__(self, runner: Runner, log: Store | None, share: float) -> None:
        if not isinstance(task := runner.task, Task) or task.kind == "clarify":
            raise Error(f"A task of kind {task.kind!r} cannot be served as a chat model.")
        self.task, self.runner, self.log, self.share = task, runner, log, share
        self.policy: Policy | None = runner.policy
        self._figures, self._running = Figures.of(task), threads.Background()
        self._figures.promise, self._figures.examples = runner.promise, runner.policy.n

    async def acall(self, question: Fields, /) -> Answer:
        fields = self.runner.fields_of(question)
        calls = Calls(self.runner.meter, f"chatcmpl-{secrets.token_hex(12)}")
        self.task.prompt(fields)
        self.runner.needs(fields)
        try:
            answer = await self.runner.arun(fields, calls)
        except BaseException:
            self._figures.totals.add(self.task, (), None, False, calls)
            raise
        logged = bool(self.log and answer.items) and random.random() < self.share
        if logged and self.runner.policy.rule.requirement.against_full_run:
            self._running.start(self._keep_full_run(fields, calls, answer))
            return answer
        self._count(answer, calls, False)
        if logged:
            self._keep(fields, calls, answer.logged())
        return answer

    def status(self) -> dict[str, Any]:
        process = {"id": "policy", **self._figures.described()}
        return {"gamma": self.runner.policy.gamma, "processes": [process]}

    async def aclose(self) -> None:
        await self._running.wind_up()
        await self.task.close()

    def _count(self, answer: Answer, calls: Calls, in_full: bool) -> None:
        # What a cascade's last stage would have cost is not known where it was not reached.
        drawn = len(self.task.stages) == 1 and len(answer.items)
        full_cost = (answer.cost or 0) * self.task.budget / drawn if drawn else 0
        self._figures.totals.add(self.task, answer.items, full_cost, in_full, calls)
        self._figures.noted()

    async def _keep_full_run(self, fields: Fields, calls: Calls, answer: Answer) -> None:
        """Only the full run can show whether the answer was its answer."""
        self._keep(fields, calls, await self.runner.in_full(fields, calls))
        self._count(answer, calls, True)

    def _keep(self, fields: Fields, calls: Calls, items: list[Item]) -> None:
        assert self.log is not None
        try:
            with self.log.together():
                self.log.finish(self.log.add(calls.salt, fields, ""), items, "", {})
        except Unwritable as error:  # The answer is paid for, and the promise covers it.
            LOGGER.warning("An answer was given but not logged. %s", error)
