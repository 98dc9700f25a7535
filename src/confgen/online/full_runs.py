"""A task's full runs: making one, keeping only its numbers, and calibrating on many."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from confgen.core.calibration import Calibration
from confgen.core.data import Provenance, Samples, Strata
from confgen.core.fitting.setting_aside import needs_fitting
from confgen.core.guarantees import Guarantee
from confgen.core.policy import Policy
from confgen.core.production import Only
from confgen.core.rules import Rule, RuleSpec
from confgen.errors import Error
from confgen.formats.live_store import FullRun
from confgen.models.encoder import load_encoder
from confgen.run.execute import IN_FULL, Plan
from confgen.task.base import BaseTask
from confgen.task.task import Task


def against_full_run(task: BaseTask) -> Task:
    """Fill in the requirement `same`, and the selector `vote`, where the task names none."""
    if not isinstance(task, Task) or task.kind != Task.kind:
        raise Error(f"A task of kind {task.kind!r} needs labels, so it cannot calibrate itself.")
    require = str(task.rule.get("require", "same")).strip().lower()
    if require not in ("same", "as-good"):
        raise Error(
            "Only the requirements `same` and `as-good` need no labels, so only those can "
            "calibrate themselves. Leave `require` out under [rule]."
        )
    task = task.with_rule({"select": "vote", **task.rule, "require": require})
    if task.budget < 2 and not task.has_student:
        raise Error("A full run of one sample leaves nothing to save. Raise the task's budget.")
    if task.encoder:
        load_encoder(task.encoder)
    if needs_fitting(FullRuns(task).rule):
        if len(task.stages) == 1:
            raise Error("`auto` learns from labels. Leave `accumulate` out under [rule].")
        if not task.is_priced:
            raise Error("To choose among more than two stages, each needs a `price`.")
    return task


class FullRuns:
    """Plans a task's full runs, and calibrates on them.

    Its policies compare the items' `answer`s as they stand, since the task has read them. A
    reply that the judge of `as-good` has passed counts as the full run's answer.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.record = task, replace(task.record(), judged_by=None)
        self.stages = [stage.name for stage in task.stages for _ in stage.steps]
        zeros = [0] * task.budget
        layout = self.samples([FullRun(zeros, zeros, zeros)])
        self.rule: Rule = self._calibration(layout).rule
        self.source = Provenance(task.budget, task.budget, answer=layout.kind)

    @property
    def wording(self) -> str:
        """What a promise calls the full run."""
        is_one = self.task.budget == 1
        return f"the answer of {self.task.stage.name!r}" if is_one else self.rule.selector.full_run

    def plan(
        self, *, alone: bool = False, like: FullRun | None = None, rule: Rule | None = None
    ) -> Plan:
        """Plan a full run: after a cascade's cheap stages, or those of a fitted `rule`, or `alone`.

        A vote goes in rounds and ends once it is decided, which spares at most half its samples.
        It is drawn at once if, in a run `like` this one, the prompt cost more than that half.
        """
        if self.task.budget == 1:
            return Plan(Only(self.rule.selector, self.source, 0), IN_FULL, in_full=True)
        plan = Plan.full_run((rule or self.rule).selector, self.source, alone=alone)
        plan = replace(plan, judged=self.task.is_judged_in_pairs and not alone)
        if like is None or not like.prompt_costs:
            return plan
        prompt = like.prompt_costs[-1]
        return replace(plan, at_once=prompt > (self.cost(like) - prompt) / 2)

    def cost(self, run: FullRun) -> float:
        return run.full_cost(self.task.stage.steps)

    def samples(self, runs: Sequence[FullRun]) -> Samples:
        runs = [run.filled(self.task.stage.steps) for run in runs]
        columns: dict[str, object] = {}
        if self.task.is_priced:
            columns["cost"] = [run.costs for run in runs]
            columns["prompt_cost"] = [run.prompt_costs for run in runs]
        if self.task.stage.name:
            columns["stage"] = [self.stages[: len(run.votes)] for run in runs]
        scores, answers = [run.scores for run in runs], [run.answers for run in runs]
        samples = Samples(scores, answers=answers, columns=columns).costed_by(None)
        samples.record = self.record
        return samples

    def calibrated(self, samples: Samples, guarantee: Guarantee) -> Policy:
        policy = self._calibration(samples).policy(guarantee)
        if policy.threshold == math.inf:
            raise Error("Too many full runs failed to show that less will do.")
        return replace(policy, provenance=replace(policy.provenance, shortest=self.task.budget))

    def published(
        self, policy: Policy, served_by: Mapping[str, str], settings: Mapping[str, Any] = {}
    ) -> Policy:
        """Return the policy as `calibrate` would have made it, with these settings of clients."""
        generator = self.task.for_request(settings).generator() if settings else None
        generator = generator or self.record.generator
        record = replace(self.record, served_by=dict(served_by), generator=generator)
        source = replace(policy.provenance, record=record, answer=self.task.answer)
        return replace(policy, provenance=source)

    def _calibration(self, samples: Samples) -> Calibration:
        rule = RuleSpec(require="same").over(self.task.rule).build()
        return Calibration(samples, rule, Strata.of(samples), 0, False)
