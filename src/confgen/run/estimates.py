"""What `collect` or `run` would call, and about what that would cost."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import fmean
from typing import Any

from confgen.files import PathLike
from confgen.formats.store import Store
from confgen.formats.store_file import copied
from confgen.models.model import BRIEF
from confgen.models.prices import prompt_length
from confgen.models.settings import Messages
from confgen.run.stores import for_collecting
from confgen.task import scorers
from confgen.task.base import BaseTask, Fields
from confgen.task.inputs import read_inputs
from confgen.task.stage import Stage
from confgen.task.task import Task

USUAL_REPLY = 256
_QUESTION = 60
"""Tokens that a scorer or a judge adds to what it asks about."""
_EXAMINED = 200


@dataclass
class Estimate:
    least_calls: int = 0
    most_calls: int = 0
    cost: float | None = None
    """With the scorers' and the judge's calls at their most; None if a price is not known."""
    first_prompt: Messages | None = None
    full_cost: float | None = None
    """For `run`: that of the last stage alone, with all its samples in one request."""

    def described(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


def estimate(task: BaseTask, questions: Any, store: PathLike) -> Estimate:
    """Estimate collecting into the store. Nothing is called or changed."""
    with tempfile.TemporaryDirectory() as folder:
        if Path(store).is_file():
            Store(store, reading=True).close()  # So that an error names the store, not its copy.
        copy = copied(store, Path(folder))
        with for_collecting(task, questions, copy, name=store) as opened:
            lengths = [_reply_length(stage, opened) for stage in task.stages]
            left = ((row.fields, opened.calls(row)) for row in opened.questions(done=False))
            return _total(task, left, lengths, task.judge.stage if task.judge else None)


def estimate_in_full(task: BaseTask, questions: Any) -> Estimate:
    """Estimate answering every input with the full run, which no threshold exceeds."""
    inputs = [row.fields for row, _ in read_inputs(questions, task, judged=False)]
    lengths = [_unseen_length(stage) for stage in task.stages]
    found = _total(task, ((fields, {}) for fields in inputs), lengths, None)
    if found.cost is not None and isinstance(task, Task) and (price := task.stage.price):
        prompts = sum(prompt_length(task.prompt(fields)) for fields in inputs)
        replies = len(inputs) * len(task.stage.steps) * price.of(0, lengths[-1])
        found.full_cost = price.input * prompts / 1e6 + replies
    return found


def _total(
    task: BaseTask,
    examples: Iterable[tuple[Fields, Mapping[str, Any]]],
    lengths: list[float],
    judge: Stage | None,
) -> Estimate:
    is_priced = task.is_priced and (judge is None or judge.price)
    priced = task if type(task) is Task and is_priced else None
    found = Estimate(cost=0 if priced else None)
    for fields, stored in examples:
        found.first_prompt = found.first_prompt or task.first_prompt(fields)
        least, most = task.calls_left(fields, stored)
        found.least_calls += least
        found.most_calls += most + (task.most_items(fields) if judge else 0)
        if priced and found.cost is not None:
            found.cost += _cost(priced, fields, stored, lengths, judge)
    return found


def _unseen_length(stage: Stage) -> float:
    return stage.sampling.limit or USUAL_REPLY


def _reply_length(stage: Stage, store: Store) -> float:
    """Average the lengths of the stage's stored replies. With none, take its token limit."""
    questions = islice(chain(store.questions(done=True), store.questions(done=False)), _EXAMINED)
    replies = (store.calls(question).get(stage.key(stage.steps.start)) for question in questions)
    lengths = [reply["tokens"] for reply in replies if reply]
    return fmean(lengths) if lengths else _unseen_length(stage)


def _cost(
    task: Task, fields: Fields, stored: Mapping[str, Any], lengths: list[float], judge: Stage | None
) -> float:
    prompt, cost = prompt_length(task.prompt(fields)), 0.0
    for stage, length in zip(task.stages, lengths, strict=True):
        assert stage.price is not None
        for batch in stage.batches(stored, stage.steps):
            cost += stage.price.of(prompt, length) + stage.price.of(0, length) * (len(batch) - 1)
        for price in (scorers.of(stage.scoring).asks and stage.price, judge and judge.price):
            if price:
                cost += len(stage.steps) * price.of(prompt + length + _QUESTION, BRIEF)
    return cost
