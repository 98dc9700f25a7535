"""An agent that tries again until a scorer is convinced by the trajectory."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import anyio

from confgen import loop
from confgen.core.data.record import DIGESTS
from confgen.errors import Error
from confgen.formats.store import Item
from confgen.models.calls import Calls
from confgen.models.settings import ModelSettings
from confgen.task import scorers
from confgen.task.base import BaseTask, Fields, Wanted, checked_budget, in_production
from confgen.task.judges import Judge
from confgen.task.settings import GivenSection, ScorerSettings, parsed, rule_of


class Retrying(BaseTask):
    """Each item is one attempt. Attempts must be safe to repeat: collecting makes all of them.

    Args:
        attempt: from the example to a trajectory, as text or anything that JSON can hold.
        scorer: from (example, trajectory) to a verdict; higher is better. Without one, the number
            of attempts is calibrated, as a random mix of two neighbouring numbers.
        judge: from (example, trajectory as text) to a label, or a built-in judge's name.
        timeout: seconds. An attempt that overruns or raises is an item with label 0 and the score
            `lowest`. A blocking function cannot be stopped, and is left to end by itself.
        rule: `calibrate`'s defaults: "prefix" for "some attempt", "first" for "the one returned".

    All three functions may be blocking or asynchronous.
    """

    kind = "attempts"

    def __init__(
        self,
        attempt: Callable[[dict[str, Any]], Any] | Mapping[str, Any],
        scorer: Callable[[dict[str, Any], Any], Any] | None = None,
        judge: GivenSection | None = None,
        *,
        budget: int = 4,
        timeout: float | None = None,
        lowest: float = -1e6,
        concurrency: int = 1,
        rule: Mapping[str, Any] | None = None,
    ) -> None:
        self.agent = parsed(ModelSettings, attempt)
        if self.agent.function is None:
            raise Error(f"`attempt` must be a function, not {attempt!r}.")
        self.attempt = self.agent.function
        self.scoring = None if scorer is None else parsed(ScorerSettings, scorer)
        self.judge = Judge.of(judge)
        self.budget, self.concurrency = checked_budget(budget), concurrency
        self.timeout, self.lowest = timeout, lowest
        # Verdicts tie often, and the plain maximum then retries all the tied tasks or none.
        self.rule = rule_of(rule, accumulate="max-mix" if self.scoring else "mix")
        if not self.scoring and self.rule.build().selector.returns_one:
            raise Error("It takes a `scorer` to pick one attempt. Give one, or select `prefix`.")

    def generator(self) -> dict[str, Any]:
        digests = {part: name for part, name in self.agent.identity.items() if part in DIGESTS}
        return {"attempt": self.agent.name, "timeout": self.timeout} | digests

    def scorer(self) -> dict[str, Any]:
        described = self.scoring.described() if self.scoring else {"name": "none"}
        return described | {"lowest": self.lowest}

    def depends_on(self, fields: Fields) -> Any:
        return in_production(fields)

    def calls_left(self, fields: Fields, stored: Mapping[str, Any]) -> tuple[int, int]:
        left = sum(f"attempt {step}" not in stored for step in range(self.budget))
        return left, left

    async def items(
        self, fields: Fields, calls: Calls, wanted: Wanted | None
    ) -> AsyncIterator[Item]:
        example = in_production(fields)
        for step in range(self.budget):
            result = await calls.once(f"attempt {step}", lambda: self._try(example))
            if "crash" in result:
                yield Item("", self.lowest, {"failed": True, "crash": result["crash"]})
                continue
            trajectory, score = result["trajectory"], 0.0
            if self.scoring:
                score = await scorers.own_score(self.scoring, calls, example, trajectory)
            yield Item(trajectory if isinstance(trajectory, str) else json.dumps(trajectory), score)

    async def _try(self, example: Mapping[str, Any]) -> dict[str, Any]:
        try:
            with anyio.fail_after(self.timeout):
                trajectory = await loop.call(self.attempt, dict(example))
        except Exception as error:
            return {"crash": type(error).__name__}  # The message could hold a key.
        # Through JSON now, so that the scorer sees the same whether or not the run was resumed.
        return {"trajectory": json.loads(json.dumps(trajectory, default=str))}
