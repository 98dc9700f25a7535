"""What every kind of task offers. Collecting and production pull the very same items from it."""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

from confgen import loop
from confgen.answers.kinds import AnswerKind
from confgen.completions import Reply
from confgen.core.data import TaskRecord
from confgen.core.fitting.setting_aside import needs_fitting
from confgen.core.rules import RuleSpec, Selection
from confgen.errors import Error
from confgen.formats.store import Item
from confgen.models.calls import Calls, Results
from confgen.models.limits import Throttle
from confgen.models.settings import MOST_ITEMS, Messages
from confgen.tables.frames import fold
from confgen.task.judges import Judge
from confgen.task.stage import Stage
from confgen.task.templates import column

Fields = Mapping[str, Any]
"""An input's columns."""
Wanted = Callable[[], range]


class BaseTask(ABC):
    """Makes an input's scored items, one at a time."""

    kind: str
    budget: int
    rule: RuleSpec
    answer = AnswerKind()
    judge: Judge | None = None
    stages: Sequence[Stage] = ()
    columns: Mapping[str, str] = {}
    """What the inputs call their id, input and reference, where that is something else."""
    currency: str = "USD"
    concurrency: int = 1
    """For a task with no stages."""
    looks_ahead: bool = False
    own_lengths: bool = False
    """Whether a sequence ends by itself, in the same place in production as in calibration."""
    seeded: bool = False
    """Whether collecting twice should draw the same samples."""
    has_student: bool = False
    encoder: str | None = None
    """That of a student or a router. Such a task only calibrates itself."""

    def __repr__(self) -> str:
        models = (f"{len(stage.steps)} of {stage.settings.name}" for stage in self.stages)
        most = ", then ".join(models) or self.budget
        return f"<{type(self).__name__}: up to {most}; {self.rule.build()}>"

    @abstractmethod
    def generator(self) -> dict[str, Any]:
        """Describe all that decides the outputs, as JSON. A store holds those of one generator."""

    @abstractmethod
    def scorer(self) -> dict[str, Any]:
        """Describe all that decides the scores, as JSON."""

    @abstractmethod
    def items(self, fields: Fields, calls: Calls, wanted: Wanted | None) -> AsyncIterator[Item]:
        """Yield one item at a time, with every paid step made through `calls`.

        `wanted()` are the steps that will be pulled next, and so may be made at once; any before
        them are to be skipped. Without it, all will be pulled.
        """

    def is_complete(self, items: Sequence[Item]) -> bool:
        """Say whether a sequence that yields no more has ended, or only waits for its user."""
        return True

    async def deliver(
        self, fields: Fields, calls: Calls, items: Sequence[Item], selection: Selection
    ) -> tuple[Any, ...]:
        """Return the outputs of the picked items. Work that only they need is done here."""
        return tuple(items[step].output for step in selection.indices)

    async def label(
        self, fields: Fields, calls: Calls, items: Sequence[Item], step: int
    ) -> float | None:
        """Have the judge label one of an example's items."""
        assert self.judge is not None
        return await self.judge.label(fields, items[step], calls)

    def replies(self, calls: Calls, steps: Sequence[int]) -> tuple[Reply, ...]:
        """Return the model's own replies at these steps, if each item is one."""
        return ()

    def as_recorded(self, record: TaskRecord) -> Self:
        """Take a policy's settings for those that were left to a default."""
        return self

    def scored_as(self, record: TaskRecord) -> Self:
        """Work out scores as those of a store or a policy were, which an older version made."""
        return self

    def first_prompt(self, fields: Fields) -> Messages | None:
        """Return what is sent first for this input, if that is known beforehand."""
        return None

    def depends_on(self, fields: Fields) -> Any:
        """Return what the outputs depend on in this input. Raises an Error if it lacks a part."""
        return self.input_of(fields)

    def input_of(self, fields: Fields) -> Any:
        """Return what people are shown as the example's input."""
        return column(fields, "input")

    def fields_of(self, text: str) -> dict[str, Any]:
        """Make an input from a single text."""
        return {"input": text}

    def calls_left(self, fields: Fields, stored: Results) -> tuple[int, int]:
        """Count the least and the most calls that would finish this example, judging aside."""
        left = max(self.budget - len(stored), 0)
        return left, left

    def most_items(self, fields: Fields) -> int:
        return self.budget

    def local_model(self) -> Callable[..., Any] | None:
        """Return the heavy part that runs on this machine, if it can be sent to another."""
        return None

    def with_model(self, model: Callable[..., Awaitable[Any]], copies: int) -> Self:
        """Copy it to call `model`, of which so many copies work, in place of `local_model()`."""
        raise NotImplementedError

    def with_stages(self, change: Callable[[Stage], Stage]) -> Self:
        """Copy it with each of its stages changed, and its judge's too."""
        other, changed = copy.copy(self), {id(stage): change(stage) for stage in self.all_stages}
        other.stages = [changed[id(stage)] for stage in self.stages]
        if self.judge and self.judge.stage:
            other.judge = replace(self.judge, stage=changed[id(self.judge.stage)])
        return other

    @cached_property
    def one_label_settles(self) -> bool:
        """Whether its rule needs no label after an example's first admissible item."""
        rule = self.rule.build()
        return rule.only_gains and rule.requirement.enough == 1 and not needs_fitting(rule)

    @property
    def all_stages(self) -> list[Stage]:
        """Its own, and its judge's."""
        judge = self.judge.stage if self.judge else None
        return [*self.stages, judge] if judge else [*self.stages]

    @property
    def is_priced(self) -> bool:
        return bool(self.stages) and all(stage.price for stage in self.stages)

    def throttle(self) -> Throttle:
        """Return its widest throttle, which says how many inputs to work on at once."""
        throttles = [stage.throttle for stage in self.stages] or [Throttle(self.concurrency)]
        return max(throttles, key=lambda throttle: throttle.concurrency)

    @loop.on_loop
    async def close(self) -> None:
        """Let go of connections. They open again if they are needed."""
        for stage in self.all_stages:
            await stage.close()

    def record(self) -> TaskRecord:
        """Describe it for a store and a policy."""
        prices = [stage.price.described() for stage in self.stages if stage.price]
        parts = {"generator": self.generator(), "scorer": self.scorer(), "rule": self.rule}
        return TaskRecord(
            self.kind,
            **json.loads(json.dumps(parts)),
            answer=self.answer.described(),
            budget=self.budget,
            looks_ahead=self.looks_ahead,
            own_lengths=self.own_lengths,
            columns=dict(self.columns),
            address=[stage.address for stage in self.stages],
            prices=prices if self.is_priced else [],
            currency=self.currency if self.is_priced else None,
            judged_by=self.judge.description if self.judge else None,
        )


def checked_budget(budget: int) -> int:
    if not isinstance(budget, Integral) or not 1 <= budget <= MOST_ITEMS:
        raise Error(f"The budget must be a whole number from 1 to {MOST_ITEMS:,}, not {budget!r}.")
    return int(budget)


def in_production(fields: Fields) -> dict[str, Any]:
    """Leave out what only calibration knows, which a generator or scorer must not see."""
    return {
        name: value for name, value in fields.items() if fold(name) not in ("reference", "labels")
    }
