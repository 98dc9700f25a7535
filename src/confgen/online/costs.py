"""What a request would have cost without confgen, and prices for a task that has none."""

from dataclasses import dataclass

from confgen.completions import Reply
from confgen.formats.live_store import FullRun
from confgen.models.settings import Price
from confgen.run.execute import Answered
from confgen.task.task import Task

_LAST, _CHEAP = Price(input=3, output=12), Price(input=1, output=4)
"""Few cheap models cost more than a third of a large one, so plans by these rarely lose."""
_MEMORY = 0.995


def with_assumed_prices(task: Task) -> Task:
    if task.is_priced:
        return task
    last = task.stage.settings.name
    return task.with_stages(
        lambda stage: stage.but(
            assumed_price=_LAST if stage is task.stage or stage.settings.name == last else _CHEAP
        )
    )


@dataclass
class DirectCost:
    """Prices a cheap reply's tokens as the last stage's, corrected by recent full runs."""

    real: float = 0
    guessed: float = 0

    def of(self, task: Task, answered: Answered) -> float:
        if len(answered.items) > task.stage.steps.start:
            return FullRun.of(answered.items).full_cost(task.stage.steps)
        factor = self.real / self.guessed if self.guessed else len(task.stage.steps)
        return factor * _guess(task, answered)

    def add(self, task: Task, full: Answered) -> None:
        if guess := _guess(task, full):
            self.real = _MEMORY * self.real + self.of(task, full)
            self.guessed = _MEMORY * self.guessed + guess


def _guess(task: Task, answered: Answered) -> float:
    results = answered.calls.results
    keys = (stage.key(stage.steps.start) for stage in task.stages[:-1])
    key = next(filter(results.__contains__, keys), None)
    return task.stage.cost(Reply(**results[key])).alone if key else 0
