"""A task's full runs: making one, keeping only its numbers, and calibrating on many."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from confgen.core.calibration import Calibration
from confgen.core.data import Provenance, Samples, Strata
from confgen.core.fitting.setting_aside import needs_fitting
from confgen.core.guarantees import Guarantee
from confgen.core.policy import Policy
from confgen.core.production import Growing, draws_for
from confgen.core.rules import Cascade, Rule
from confgen.errors import Error
from confgen.formats.live_store import FullRun
from confgen.formats.store import Item
from confgen.live.process import Process
from confgen.live.task import Task

IN_FULL = "This is the full run's answer."


def against_full_run(task: Process) -> Task:
    """The task with the requirement `same`. One that names no selector is a vote."""
    if not isinstance(task, Task) or task.kind != Task.kind:
        raise Error(f"A task of kind {task.kind!r} needs labels, so it cannot calibrate itself.")
    if str(task.rule.get("require", "same")).lower() != "same":
        raise Error(
            "Only the requirement `same` needs no labels, so only that can calibrate itself. Leave "
            "`require` out under [rule]."
        )
    task = task.with_rule({"select": "vote", **task.rule, "require": "same"})
    if task.budget < 2:
        raise Error("A full run of one sample leaves nothing to save. Raise the task's budget.")
    if needs_fitting(FullRuns(task).rule):
        if len(task.stages) == 1:
            raise Error("`auto` learns from labels. Leave `accumulate` out under [rule].")
        if not task.is_priced:
            raise Error("To choose among more than two stages, each needs a `price`.")
    return task


class FullRuns:
    """Its policies compare the items' `answer`s as they stand, since the task has read them."""

    def __init__(self, task: Task) -> None:
        self.task, self.process = task, task.describe() | {"judged_by": None}
        self.stages = [stage.name for stage in task.stages for _ in stage.steps]
        zeros = [0] * task.budget
        layout = self.samples([FullRun(zeros, zeros, zeros)])
        self.rule: Rule = self._calibration(layout).rule
        self.source = Provenance(task.budget, task.budget, answer=layout.kind)

    def start(self, *, last_stage_alone: bool = False) -> Growing:
        selector = self.rule.selector
        if last_stage_alone and isinstance(selector, Cascade):
            selector = replace(selector, spans=selector.spans[-1:])
        return Growing(selector, self.source, math.inf, draws_for(selector, 1, None))

    def record(self, items: Sequence[Item]) -> FullRun:
        answers = [item.columns.get("answer") for item in items]
        return FullRun(
            [-1 if answer is None else answers.index(answer) for answer in answers],
            [item.score for item in items],
            [item.columns.get("cost", 0) for item in items],
        )

    def price(self, run: FullRun) -> float:
        """What its last stage would have cost alone, and drawn to its very end."""
        steps = self.task.stage.steps
        return sum(run.filled(steps).costs[steps.start :])

    def samples(self, runs: Sequence[FullRun]) -> Samples:
        runs = [run.filled(self.task.stage.steps) for run in runs]
        columns: dict[str, object] = {}
        if self.task.is_priced:
            columns["cost"] = [run.costs for run in runs]
        if self.task.stage.name:
            columns["stage"] = [self.stages[: len(run.votes)] for run in runs]
        scores, answers = [run.scores for run in runs], [run.answers for run in runs]
        samples = Samples(scores, answers=answers, columns=columns).costed_by(None)
        samples.process = self.process
        return samples

    def calibrated(self, samples: Samples, guarantee: Guarantee) -> Policy:
        policy = self._calibration(samples).policy(guarantee)
        if policy.threshold == math.inf:
            raise Error("Too many full runs failed to show that less will do.")
        return replace(policy, provenance=replace(policy.provenance, shortest=self.task.budget))

    def tested(self, run: FullRun, policy: Policy, key: object = None) -> FullRun:
        """The run, with whether the policy would have returned its answer."""
        if not run.votes:
            return replace(run, level=policy.level)
        own, full = (
            one.holding(run.scores, run.answers).finish().outputs
            for one in (policy.start(key=key), self.start())
        )
        return replace(run, level=policy.level, same=own == full)

    def published(self, policy: Policy, served_by: Mapping[str, str]) -> Policy:
        """As `calibrate` would have made it from a run store."""
        process = self.process | {"served_by": dict(served_by)}
        source = replace(
            policy.provenance, process_json=json.dumps(process), answer=self.task.answer
        )
        return replace(policy, provenance=source)

    def _calibration(self, samples: Samples) -> Calibration:
        return Calibration(samples, self.task.rule.build(), Strata.of(samples), 0, False)
