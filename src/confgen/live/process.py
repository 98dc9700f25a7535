"""A process makes an example's scored items. Collecting and running use the very same one."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, Self

from confgen.answers.kinds import AnswerKind
from confgen.completions import Reply
from confgen.core.data import provenance
from confgen.core.fitting.setting_aside import needs_fitting
from confgen.core.rules import RuleSpec
from confgen.errors import Error
from confgen.formats.store import Item
from confgen.live.calls import Calls, Meter, Throttle
from confgen.live.judges import Judge
from confgen.live.settings import MOST_ITEMS, Messages
from confgen.live.stage import Stage
from confgen.live.templates import column
from confgen.tables.frames import fold

Fields = Mapping[str, Any]
Wanted = Callable[[], range]


class Process(ABC):
    """What `collect` and `Runner` need from a task."""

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
    looks_ahead: bool = False
    own_lengths: bool = False
    """Whether a sequence ends by itself, in the same place in production as in calibration."""
    seeded: bool = False
    """Whether collecting twice should draw the same samples."""

    def __repr__(self) -> str:
        models = ", then ".join(f"{len(one.steps)} of {one.settings.name}" for one in self.stages)
        return f"<{type(self).__name__}: up to {models or self.budget}; {self.rule.build()}>"

    @abstractmethod
    def generator(self) -> dict[str, Any]:
        """All that decides the outputs, as JSON. A store holds the outputs of one generator."""

    @abstractmethod
    def scorer(self) -> dict[str, Any]:
        """All that decides the scores, as JSON."""

    @abstractmethod
    def items(self, fields: Fields, calls: Calls, wanted: Wanted | None) -> AsyncIterator[Item]:
        """One item at a time, with every paid step made through `calls`.

        `wanted()` are the steps that will be pulled next, and so may be made at once; any before
        them are to be skipped. Without it, all will be pulled.
        """

    def as_recorded(self, recorded: Mapping[str, Any]) -> Self:
        """Itself, with a policy's settings for those that were left to a default."""
        return self

    def replies(self, calls: Calls, steps: Sequence[int]) -> tuple[Reply, ...]:
        """The model's own replies at these steps, if each item is one."""
        return ()

    def first_prompt(self, fields: Fields) -> Messages | None:
        """What is sent first for this input, if that is known beforehand."""
        return None

    def depends_on(self, fields: Fields) -> Any:
        """What the outputs depend on in this input. Raises an Error if something is missing."""
        return self.input_of(fields)

    def input_of(self, fields: Fields) -> Any:
        """What people are shown as the example's input."""
        return column(fields, "input")

    def fields_of(self, text: str) -> dict[str, Any]:
        """The input that is given as just one text."""
        return {"input": text}

    async def deliver(
        self, fields: Fields, calls: Calls, items: Sequence[Item], picked: Sequence[int]
    ) -> tuple[Any, ...]:
        """The outputs of the picked items. Work that only they need is done here."""
        return tuple(items[step].output for step in picked)

    def calls_left(self, fields: Fields, stored: Mapping[str, Any]) -> tuple[int, int]:
        """The least and the most calls, judging aside, to finish an example with these stored."""
        left = max(self.budget - len(stored), 0)
        return left, left

    def most_items(self, fields: Fields) -> int:
        return self.budget

    def local_model(self) -> Callable[..., Any] | None:
        """The heavy part that runs on this machine, if it can be pickled and run on another."""
        return None

    def use_model(self, model: Callable[..., Awaitable[Any]], copies: int) -> None:
        """Call `model`, of which so many copies are at work, in place of `local_model()`."""
        raise NotImplementedError

    @cached_property
    def one_label_settles(self) -> bool:
        """Whether its rule needs no label after an example's first admissible item."""
        rule = self.rule.build()
        return rule.only_gains and rule.requirement.enough == 1 and not needs_fitting(rule)

    @property
    def payees(self) -> list[Stage]:
        """Every model that collecting calls."""
        judge = self.judge.stage if self.judge else None
        return [*self.stages, judge] if judge else [*self.stages]

    @property
    def is_priced(self) -> bool:
        return bool(self.stages) and all(stage.price for stage in self.stages)

    def meter(self, max_cost: float | None = None) -> Meter:
        throttles = [stage.throttle for stage in self.stages] or [Throttle(self.concurrency)]
        meter = Meter(max(throttles, key=lambda throttle: throttle.concurrency))
        if max_cost is not None:
            unpriced = [repr(one.settings.name) for one in self.payees if not one.price]
            if unpriced or not self.stages:
                raise Error(
                    f"max_cost (--max-cost) needs every price, and {(unpriced or ['the task'])[0]} "
                    "has none. Give it a `price`."
                )
            meter.max_cost = max_cost
        return meter

    async def close(self) -> None:
        """Let go of connections. They open again if they are needed."""
        for stage in self.payees:
            await stage.close()

    def describe(self) -> dict[str, Any]:
        """What a store and a policy record."""
        addresses = [stage.address for stage in self.stages]
        described: dict[str, Any] = {
            "kind": self.kind,
            "generator": self.generator(),
            "scorer": self.scorer(),
            "answer": self.answer.described(),
            "budget": self.budget,
            "looks_ahead": self.looks_ahead,
            "own_lengths": self.own_lengths,
            "address": addresses if len(addresses) > 1 else next(iter(addresses), None),
            "judged_by": self.judge and self.judge.description,
            "rule": self.rule,
        }
        described |= {"columns": self.columns} if self.columns else {}
        if self.is_priced:
            prices = [stage.price and stage.price.described() for stage in self.stages]
            described |= {"prices": prices, "currency": self.currency}
        as_stored: dict[str, Any] = json.loads(json.dumps(described))
        return as_stored


def checked_budget(budget: int) -> int:
    if not isinstance(budget, Integral) or not 1 <= budget <= MOST_ITEMS:
        raise Error(f"The budget must be a whole number from 1 to {MOST_ITEMS:,}, not {budget!r}.")
    return int(budget)


def in_production(fields: Fields) -> dict[str, Any]:
    """The input without what only calibration knows, which a generator or scorer must not see."""
    return {
        name: value for name, value in fields.items() if fold(name) not in ("reference", "labels")
    }


def refuse_change(
    old: Mapping[str, Any], new: Mapping[str, Any], parts: list[str], why: str
) -> None:
    """Raise an error that names the first setting in which two descriptions differ."""
    _refuse_difference(*provenance.comparable(old, new), parts, why)


def _refuse_difference(
    old: Mapping[str, Any], new: Mapping[str, Any], parts: list[str], why: str
) -> None:
    for part in parts:
        before, after = old.get(part), new.get(part)
        if before == after:
            continue
        if isinstance(before, list) and isinstance(after, list) and part == "stages":
            before, after = ({str(k): v for k, v in enumerate(one, 1)} for one in (before, after))
        if isinstance(before, dict) and isinstance(after, dict):
            _refuse_difference(before, after, [*before, *after], why.replace("{}", f"{part}.{{}}"))
        raise Error(f"{why.replace('{}', part)} It was {before!r}, and is now {after!r}.")
