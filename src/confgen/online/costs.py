"""What a request would have cost without confgen, and prices for a task that has none."""

import math
from collections import deque
from statistics import fmean

from confgen.completions import Reply
from confgen.formats.live_store import FullRun
from confgen.models.settings import Price
from confgen.run.execute import Answered, Cancelled, Outcome
from confgen.task.base import Fields
from confgen.task.stage import Stage
from confgen.task.task import Task

ASSUMED_LAST, _CHEAP = Price(input=3, output=12), Price(input=1, output=4)
"""Few cheap models cost more than a third of a large one, so plans by these rarely lose."""
_REPLIES = 50
_MEMORY, _LEAST_WEIGHT = 1000, 0.1
"""In requests that stopped early."""


def with_assumed_prices(task: Task) -> Task:
    if task.is_priced:  # A judge with no price is taken to be as dear as the last stage.
        usual = task.stage.price
        return task.with_stages(lambda own: own if own.price else own.but(assumed_price=usual))
    last = task.stage.settings.name
    return task.with_stages(
        lambda own: own.but(
            assumed_price=_CHEAP if own.steps and own.settings.name != last else ASSUMED_LAST
        )
    )


class DirectCost:
    """Prices a cheap reply's tokens as the last stage's, corrected by recent full runs.

    The prompt and the reply are corrected apart, so that a change in either's length is followed.
    """

    def __init__(self) -> None:
        self._real, self._guessed = [0.0, 0.0], [0.0, 0.0]
        self._replies = deque[float](maxlen=_REPLIES)
        """What the last stage's latest replies have cost, apart from their prompts."""
        self._paid = self._foreseen = 0.0
        """For recent full runs: their real cost, and their estimate from the prompt alone."""

    def of(self, task: Task, outcome: Outcome, fields: Fields) -> float | None:
        """Price the full run. A client that left would have paid for it too, but not a failure."""
        if isinstance(outcome, Cancelled):
            return self._foresee(task, fields)
        if not isinstance(outcome, Answered):
            return None
        if not outcome.calls.results:  # The student has answered.
            return self._foresee(task, fields) * (self._paid / self._foreseen if self._paid else 1)
        if len(outcome.items) > task.stage.steps.start:
            real = real_cost(task, outcome)
            if task.has_student and (foreseen := self._foresee(task, fields)):
                self._paid = self._paid * (1 - 1 / _MEMORY) + real
                self._foreseen = self._foreseen * (1 - 1 / _MEMORY) + foreseen
            prompt = _as_last(task, outcome, [task.stage])[0] - outcome.calls.lost_cache
            self._replies.append(real - prompt)
            return real
        return self.estimate(task, outcome)

    @staticmethod
    def _foresee(task: Task, fields: Fields) -> float:
        return task.stage.estimate(task.prompt(fields), len(task.stage.steps))

    def estimate(self, task: Task, answered: Answered) -> float:
        parts = zip(
            _as_last(task, answered, task.stages[:-1]), self._real, self._guessed, strict=True
        )
        samples = len(task.stage.steps)
        prompt, reply = (
            own * (real / guessed if guessed else samples) for own, real, guessed in parts
        )
        # A cheap model that has turned wordy must not pass for a saving.
        is_unlike = self._replies and reply > max(self._replies)
        return prompt + (fmean(self._replies) if is_unlike else reply)

    def add(self, task: Task, full: Answered, weight: float = 1) -> None:
        """Add a full run. A check counts most: it is like the requests whose cost is estimated."""
        weight = max(weight - 1, _LEAST_WEIGHT)
        kept = math.exp(-weight / _MEMORY)
        if any(guesses := _as_last(task, full, task.stages[:-1])):
            prompt = _as_last(task, full, [task.stage])[0] - full.calls.lost_cache
            prompt = prompt if guesses[0] else 0
            for part, real in enumerate((prompt, real_cost(task, full) - prompt)):
                self._real[part] = kept * self._real[part] + weight * real
                self._guessed[part] = kept * self._guessed[part] + weight * guesses[part]


def real_cost(task: Task, full: Answered) -> float:
    """Price a full run as it would have been without confgen."""
    return FullRun.of(full.items).full_cost(task.stage.steps) - full.calls.lost_cache


def one_call(task: Task, outcome: Outcome, direct: float) -> float:
    """Price one call of the last stage, where its full run costs `direct`."""
    if (samples := len(task.stage.steps)) == 1:
        return direct
    return sum(_as_last(task, outcome, [task.stage])) or direct / samples


def _as_last(task: Task, outcome: Outcome, stages: list[Stage]) -> tuple[float, float]:
    """Price the prompt and the rest of these stages' first reply, at the last stage's rates."""
    results = outcome.calls.results
    keys = (stage.key(stage.steps.start) for stage in stages)
    if (key := next(filter(results.__contains__, keys), None)) is None:
        return 0, 0
    cost, rates = task.stage.cost(reply := Reply(**results[key])), task.stage.rates
    prompt = cost.prompt if reply.bill or not rates else rates.input * reply.prompt_tokens / 1e6
    return prompt, cost.alone - prompt
