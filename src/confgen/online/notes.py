"""What a process tells its operator: what more requests would not change, and how to save more."""

import math

from confgen.online.costs import real_cost
from confgen.online.matching import MatchingFields
from confgen.run.execute import Answered
from confgen.task.base import Fields
from confgen.task.task import Task


class Notes:
    def __init__(self, alpha: float) -> None:
        self._alpha, self._matching, self._runs = alpha, MatchingFields(), 0
        self.scorer = self.fields = self.export = self.student = ""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.scorer, self.fields, self.export, self.student)))

    @property
    def has_advice(self) -> bool:
        return bool(self.fields or self.student)

    def see(self, task: Task, full: Answered, fields: Fields, first_cost: float) -> None:
        """Note what a full run shows of the first stage's scores, and of the replies' fields."""
        first, is_narrowed = task.stages[0], task.answer.fields or task.is_judged_in_pairs
        if f"{first.key(0)} again" in full.calls.results:
            self.scorer = (
                f"{first.name} gives no log-probabilities for some of these replies, such as tool "
                "calls. Where it pays, a second sample tells how sure it is."
            )
        if len(full.items) > 1 and task.answer.kind in ("text", "json") and not is_narrowed:
            outputs = full.items[0].output or "", full.items[-1].output or ""
            self._matching.add(hash(str(fields["input"])), *outputs)
            if self._runs % 10 == 0:
                saving = 1 - first_cost / (real_cost(task, full) or math.inf)
                self.fields = self._matching.advice(self._alpha, saving)
            self._runs += 1
