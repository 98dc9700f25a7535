"""`execute`: the one way in which a task is run on an input, whichever door it came through."""

import asyncio
import logging
import math
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any, cast

from confgen.core.data import Provenance
from confgen.core.production import Growing, Only, draws_for
from confgen.core.rules import Cascade, Selection, Selector
from confgen.formats.store import Item, first_copies, input_column, paid_for
from confgen.formats.store_file import Unwritable
from confgen.models.calls import Calls
from confgen.models.failures import LimitReached, ModelReplaced, Skipped, TooLong, without_text
from confgen.run.answer import Answer
from confgen.task.base import BaseTask, Fields, Wanted

LOGGER = logging.getLogger("confgen")
IN_FULL = "This is the full run's answer."


@dataclass(frozen=True)
class Plan:
    """How far to run one input, and what its answer then promises."""

    sequence: Growing | None = None
    """Takes the items, and says when to stop. Without it, every item is made and none is picked."""
    promise: str = ""
    in_full: bool | None = None
    falls_back: bool = False
    """Whether the full run keeps the promise, so that it can answer when a cheap stage fails."""
    at_once: bool = False
    """Whether to draw all the remaining samples in one round, needed or not."""
    judged: bool = False

    @classmethod
    def full_run(cls, selector: Selector, source: Provenance, *, alone: bool = False) -> "Plan":
        """Plan the full run: after a cascade's cheap stages, or `alone`."""
        if alone and isinstance(selector, Cascade):
            selector = replace(selector, spans=selector.spans[-1:])
        if alone and (step := _lone_last_step(selector)) is not None:
            return cls(Only(selector, source, step), IN_FULL, in_full=True)
        sequence = Growing(selector, source, math.inf, draws_for(selector, 1, None))
        return cls(sequence, IN_FULL, in_full=True, falls_back=not alone)

    @property
    def certain(self) -> int | None:
        """The step that will be the answer if it is reached."""
        if isinstance(self.sequence, Only):
            return self.sequence.step
        return _lone_last_step(self.sequence.selector) if self.sequence else None


def _lone_last_step(selector: Selector) -> int | None:
    if not isinstance(selector, Cascade) or selector.abstains:
        return None
    last = selector.spans[-1]
    return last.start if last.end - last.start == 1 else None


@dataclass(frozen=True)
class Answered:
    calls: Calls
    items: list[Item]
    answer: Answer
    labels: dict[int, float | None] = field(default_factory=dict)
    fell_back: BaseException | None = None
    """The error of an earlier stage, because of which the last one answered alone."""

    def result(self) -> Answer:
        return self.answer


@dataclass(frozen=True)
class Unanswered:
    calls: Calls
    items: list[Item]
    """Those that were made before it ended."""
    error: BaseException

    def result(self) -> Answer:
        raise self.error


class Failed(Unanswered):
    """A call, or a user's function, raised an error."""


class Cancelled(Unanswered):
    """The caller left. Once that is accounted for, `result` must pass the cancellation on."""


class OverBudget(Unanswered):
    """A limit on calls or money was reached, or the run was halted."""


Outcome = Answered | Failed | Cancelled | OverBudget


async def execute(task: BaseTask, fields: Fields, plan: Plan, calls: Calls) -> Outcome:
    """Generate an input's items until the plan stops, and say how that ended. It never raises."""
    items: list[Item] = []
    calls.certain, calls.needs_scores = plan.certain, not isinstance(plan.sequence, Only)
    try:
        return await _answer(task, fields, plan, calls, items)
    except asyncio.CancelledError as error:
        return Cancelled(calls, items, error)
    except LimitReached as error:
        return OverBudget(calls, items, error)
    except Exception as error:
        failed = Failed(calls, items, error)
    if not (plan.sequence and plan.falls_back and _last_stage_may_answer(task, failed)):
        return failed
    if not isinstance(failed.error, Skipped):
        why = without_text(failed.error) if calls.relay else repr(failed.error)
        LOGGER.warning("The last stage answers alone, since an earlier one failed: %s", why)
    alone = Plan.full_run(plan.sequence.selector, plan.sequence.source, alone=True)
    outcome = await execute(task, fields, alone, calls)
    return replace(outcome, fell_back=failed.error) if isinstance(outcome, Answered) else outcome


def _last_stage_may_answer(task: BaseTask, failed: Failed) -> bool:
    """A file can try again later, for less, unless the input will never fit the cheap model."""
    if len(task.stages) < 2 or len(failed.items) >= task.stages[-1].steps.start:
        return False
    if failed.calls.account.resumes:
        return isinstance(failed.error, TooLong)
    if relay := failed.calls.relay:  # A stream that has broken off cannot be made good.
        last = task.stages[-1]
        return not relay.has_begun or last.key(last.steps.start) in failed.calls.results
    return not isinstance(failed.error, ModelReplaced | Unwritable)


async def _answer(
    task: BaseTask, fields: Fields, plan: Plan, calls: Calls, items: list[Item]
) -> Answered:
    sequence = plan.sequence
    if sequence is None or sequence.wanted:
        known = {input_column(name): value for name, value in fields.items()}
        made = task.items(fields, calls, _wanted(task, plan, items))
        async with aclosing(cast(Any, made)):
            async for item in made:
                items.append(item)
                if sequence and sequence.wanted:
                    sequence.add((item.output, {**known, **item.columns, "score": item.score}))
                if sequence and not (sequence.wanted or plan.at_once):
                    break
    selection = Selection((), len(items), False)
    if sequence and (not sequence.wanted or task.is_complete(items)):
        selection = sequence.finish()
    outputs = await task.deliver(fields, calls, items, selection) if sequence else ()
    asked = {*calls.follow_up_costs}
    labels = await _labels(task, fields, calls, items) if plan.judged else {}
    judging = sum(cost for key, cost in calls.follow_up_costs.items() if key not in asked)
    if sequence and judging:  # In production, a judge is part of what the answer cost.
        paid = {"paid": paid_for(items[-1:]) + judging}
        items[-1] = replace(items[-1], columns={**items[-1].columns, **paid})
    answer = Answer(
        replace(selection, outputs=outputs),
        tuple(items),
        calls.meter.calls,
        calls.meter.prompt_tokens,
        calls.meter.completion_tokens,
        calls.meter.cost if task.is_priced else None,
        task.replies(calls, selection.indices),
        plan.promise,
        calls.key,
        plan.in_full,
    )
    return Answered(calls, items, answer, labels)


def _wanted(task: BaseTask, plan: Plan, items: list[Item]) -> Wanted | None:
    if (sequence := plan.sequence) is None or sequence.selector.stop_score is None:
        return None
    if plan.at_once:
        return lambda: range(max(sequence.wanted.start, len(items)), task.budget)
    return lambda: sequence.wanted


async def _labels(
    task: BaseTask, fields: Fields, calls: Calls, items: list[Item]
) -> dict[int, float | None]:
    """Have the judge label each distinct item, as far as the task's rule needs labels."""
    labels: dict[int, float | None] = {}
    if judge := task.judge:
        for step in dict.fromkeys(first_copies(items)):
            labels[step] = await task.label(fields, calls, items, step)
            if labels[step] == 1 and judge.stage and task.one_label_settles:
                break
    return labels
