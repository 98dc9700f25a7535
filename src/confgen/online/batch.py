"""A batch that calibrates itself: a random sample of its rows runs in full, for the others."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from confgen import loop
from confgen.completions import Reply
from confgen.core.data import Samples, Strata
from confgen.core.guarantees import Guarantee, guarantee_of
from confgen.core.guarantees.batch import OfBatch
from confgen.core.guarantees.bounds import LEVEL_CONFIDENCE
from confgen.core.guarantees.claim import stated_level
from confgen.core.policy import Policy
from confgen.core.rules import percent
from confgen.errors import Error, Unreachable
from confgen.files import PathLike
from confgen.formats.live_store import FullRun
from confgen.formats.store import Item, Question, Store
from confgen.functions import digest
from confgen.models.calls import Calls, Results
from confgen.online.batch_gates import GatedBatch, Halted
from confgen.online.costs import with_assumed_prices
from confgen.online.figures import Figures
from confgen.online.full_runs import FullRuns, against_full_run
from confgen.online.learned.lessons import NO_REPEATS
from confgen.run import stores
from confgen.run.execute import Answered, Failed, Outcome, Plan
from confgen.run.file_run import FileRun, Watch, limits_of
from confgen.run.progress import Progress
from confgen.run.readable import MIN_READABLE
from confgen.task.base import BaseTask
from confgen.task.inputs import read_inputs
from confgen.task.task import Task

_FEWEST_MATCHES = 0.1


@loop.on_loop
async def arun_all(
    task: BaseTask,
    questions: Any,
    log: PathLike,
    watch: Watch | None = None,
    *,
    gamma: float,
    confidence: float | None = None,
    min_readable: float = MIN_READABLE,
    max_cost: float | None = None,
) -> Progress:
    """Answer many inputs into a log, on average a share `gamma` of them as the full run would.

    It needs no labels and no policy, and stops and resumes as `collect` does. Once it is finished,
    the result's `figures` have the promise and the savings. The log then shows these inputs
    alone, and keeps the calls for any earlier ones.

    >>> task = confgen.Task(lambda messages: "Paris", budget=5, rule={"select": "vote"})
    >>> questions = [f"Question {number}" for number in range(40)]
    >>> done = confgen.run_all(task, questions, "log.db", gamma=0.8)
    >>> done.figures["calls"] < done.figures["full_calls"]
    True
    """
    task = stores.scored_as_stored(against_full_run(task), log)
    is_gated = task.has_student or task.is_routed
    task = with_assumed_prices(task) if is_gated else task
    full_runs, limits = FullRuns(task), limits_of(task, None, max_cost)
    usual = guarantee_of(gamma, confidence).checked(full_runs.rule, Strata({}))
    inputs = await loop.call(list, read_inputs(questions, task, judged=False))
    opening = stores.as_log(task, log, None, inputs)
    async with FileRun.open(task, opening, limits, min_readable, watch) as run:
        rows = await run.store.do(lambda log: [*log.questions(done=True), *log.pending()])
        rows.sort(key=lambda row: digest(run.salt, row.id))
        promise = OfBatch(len(rows), len(rows), confidence, gamma=usual.gamma)
        if is_gated:
            with suppress(Halted):
                await _run_gated(run, full_runs, rows, promise)
        elif done := await _run_by_policy(run, full_runs, rows, promise, usual):
            await _report(run, *done)
        run.check(readable=bool(run.progress.pending))
    return run.progress


run_all = loop.blocking_form(arun_all)


class _Done(NamedTuple):
    promise: str
    level: float
    """The share of the rows that is reached with the confidence, or with 95%."""
    examples: int
    full_cost: float
    """Of an average row."""
    caveat: str | None


async def _run_gated(
    run: FileRun, full_runs: FullRuns, rows: list[Question], whole: OfBatch
) -> None:
    """Have the student answer its rows, then the router, and the models' stages the others."""
    task, sure = full_runs.task, whole.confidence or LEVEL_CONFIDENCE
    # A student and a cheap stage each take half of the misses, and half of the risk.
    each = 1 - (1 - sure) / (1 + (task.has_student and task.budget > 1))
    batch = GatedBatch(
        run, full_runs, rows, (1 - whole.gamma) * len(rows), whole.confidence and each
    )
    await _reopen(run, rows)
    if task.has_student:
        await batch.by_student()
    is_settled = task.budget == 1 or not batch.rows or (task.is_routed and await batch.by_router())
    if is_settled or len(batch.rows) < 2:
        await batch.in_full()
    else:
        promise = batch.promise(batch.spare)
        if not (done := await _run_by_policy(run, full_runs, batch.rows, promise, None)):
            return
        if done.level < 1:
            batch.steps.append((replace(promise, rest=promise.rows - done.examples), done.examples))
        batch.full_costs += [done.full_cost] * done.examples
    misses = batch.unchecked + sum(own.most_misses(size, 1 - each) for own, size in batch.steps)
    level = 1 - misses / len(rows)
    done = _Done(
        _gated_promise(full_runs, whole, level),
        level,
        sum(size for _, size in batch.steps),
        float(np.mean(batch.full_costs or [0])),
        NO_REPEATS if batch.is_barren else None,
    )
    await _report(run, *done)


def _gated_promise(full_runs: FullRuns, whole: OfBatch, level: float) -> str:
    task, gamma = full_runs.task, percent(float(whole.gamma))
    what, judge = "the answer that their full run would have given", ""
    if task.is_judged_in_pairs and task.judge:
        what = "a reply that the judge does not find clearly worse than their full run's"
        judge = f" The judge is {task.judge.name}, and the promise is about its opinion."
    least = gamma if whole.confidence else percent(stated_level(level))
    average = f" On average over the choice of the rows that were checked, it is at least {gamma}."
    return (
        f"With {percent(whole.confidence or LEVEL_CONFIDENCE)} confidence, at least {least} of "
        f"these {whole.rows:,} rows have {what}.{average * (not whole.confidence)} The full run "
        f"is {full_runs.wording}, and may itself be wrong.{judge}"
    )


async def _run_by_policy(
    run: FileRun,
    full_runs: FullRuns,
    rows: Sequence[Question],
    promise: OfBatch,
    usual: Guarantee | None,
) -> _Done | None:
    """Answer the rows by a policy of their own. With `usual`, also store one for new inputs."""
    n = await loop.call(promise.sample_size)
    if not (runs := await _run_sample(run, full_runs, rows[:n])):
        return None
    return await _run_rest(run, full_runs, runs, rows, replace(promise, rest=len(rows) - n), usual)


async def _report(
    run: FileRun, promise: str, level: float, examples: int, full_cost: float, caveat: str | None
) -> None:
    if not run.progress.pending:
        figures = replace(Figures.of(run.task), promise=promise, examples=examples)
        totals = await run.store.do(partial(_totals, figures, run.task, full_cost))
        run.progress.figures = totals | {"level": level} | ({"caveat": caveat} if caveat else {})


async def _run_sample(run: FileRun, full_runs: FullRuns, rows: Sequence[Question]) -> list[FullRun]:
    """Run each row in full. Returns an empty list if the batch was halted."""
    runs: dict[str, FullRun] = {}

    def keep(row: Question, outcome: Outcome) -> None:
        if isinstance(outcome, Answered) and not outcome.fell_back:
            runs[row.id] = FullRun.of(outcome.items, outcome.labels)
        elif isinstance(outcome, Answered | Failed):
            runs[row.id] = FullRun()

    def plan(*_: object) -> Plan:
        # The first row goes alone, and shows whether a further round costs more than it can spare.
        return full_runs.plan(like=next((run for run in runs.values() if run.votes), None))

    await _reopen(run, rows)
    await run.execute_all(lambda _: rows, plan, keep)
    return [runs[row.id] for row in rows] if len(runs) == len(rows) else []


async def _run_rest(
    run: FileRun,
    full_runs: FullRuns,
    runs: Sequence[FullRun],
    rows: Sequence[Question],
    promise: OfBatch,
    usual: Guarantee | None,
) -> _Done | None:
    """Calibrate on the sample's full runs, and answer the other rows."""
    samples = full_runs.samples(runs)
    published = partial(full_runs.published, served_by=run.account.models.by_role)
    policy: Policy | None = None
    try:
        policy = await loop.call(full_runs.calibrated, samples, promise) if promise.rest else None
    except Error as error:
        if run.progress.failed:
            return None  # Trying those again is cheaper than running all the rest in full.
        if not isinstance(error, Unreachable):
            raise Error(f"{error} The {len(runs):,} full runs so far are stored.") from None
    whole = [full_run for full_run in runs if full_run.votes]
    full_cost = float(np.mean([*map(full_runs.cost, whole)] or [0]))
    said = "Every row ran in full."
    if policy and not _saves(policy, full_runs.samples(whole), full_cost):
        policy, said = None, "Every row ran in full, since stopping early costs more."
    elif policy:
        said = published(policy).promise
    for_new_inputs = None
    with suppress(Error):
        for_new_inputs = (
            usual and published(await loop.call(full_runs.calibrated, samples, usual)).described()
        )
    answered_by = policy and digest(policy.rule.described(), policy.threshold, len(runs))
    if await run.store.do(lambda log: log.get("answered by")) != answered_by:
        await _reopen(run, rows[len(runs) :])
    await run.store.do(lambda log: log.set("answered by", answered_by))
    await run.store.do(lambda log: log.set("policy", for_new_inputs))

    def plan(_: Question, calls: Calls) -> Plan:
        if policy:
            return Plan(policy.start(key=calls.key), in_full=False, falls_back=True)
        return full_runs.plan(alone=True, like=next(iter(whole), None))

    rest = {row.id for row in rows[len(runs) :]}
    await run.execute_all(lambda log: (row for row in log.pending() if row.id in rest), plan)
    level = promise.level_of_rows(len(runs)) if policy else 1
    return _Done(said, level, len(runs), full_cost, _caveat(run.task, whole) if policy else None)


def _caveat(task: BaseTask, runs: Sequence[FullRun]) -> str | None:
    """Say where a saving comes from, if answers hardly ever match, as with prose."""
    last = task.stages[-1].steps.start
    answers = [[vote for vote in run.votes[last:] if vote >= 0] for run in runs]
    matched = sum(
        not {*own}.isdisjoint(run.votes[:last]) if last else len({*own}) < len(own)
        for run, own in zip(runs, answers, strict=True)
    )
    if matched >= _FEWEST_MATCHES * len(runs):
        return None
    what = (
        "no cheap stage gave the last one's answer. The saving comes from the misses that γ allows"
        if last
        else "no two replies had the same answer. The vote is then no better than one sample"
    )
    return (
        f"In {len(runs) - matched:,} of the {len(runs):,} full runs, {what}. If the replies are "
        "prose, say which part is their answer, under [answer] in the task."
    )


def _saves(policy: Policy, samples: Samples, full_cost: float) -> bool:
    """Say whether the policy costs less than the full run on the sample, or prices are unknown."""
    spent = policy.apply(samples, keys=range(len(samples))).spent if full_cost else None
    return spent is None or spent.mean() < full_cost


async def _reopen(run: FileRun, rows: Sequence[Question]) -> None:
    await run.store.do(lambda log: log.reopen(rows))
    run.progress.pending = await run.store.do(lambda log: log.count(done=False))


def _unused_cost(task: Task, items: Sequence[Item], stored: Results) -> float:
    """Price a row's calls that an earlier try made, before the gates had sent it another way."""
    used = {item.columns["stage"] for item in items if "skipped" not in item.columns}
    unused = [stage for stage in task.stages if stage.name not in used]
    keys = ((stage, stage.key(step)) for stage in unused for step in stage.steps)
    cost = sum(stage.paid(Reply(**stored[key])) for stage, key in keys if key in stored)
    judge = task.judge.stage if task.judge and task.is_judged_in_pairs else None
    if judge and task.stages[0] in unused:
        asked = (replies[0] for key, replies in stored.items() if key.startswith("follow-up"))
        cost += sum(judge.paid(Reply(**reply)) for reply in asked)
    return cost


def _totals(figures: Figures, task: BaseTask, full_cost: float, log: Store) -> dict[str, Any]:
    """Add up the batch from its log, over all the runs that it took."""
    for row in log.questions(done=True):
        items = log.items(row)
        figures.totals.add(task, items, full_cost, items[0].columns["in_full"])
        if isinstance(task, Task) and len(task.stages) > 1 and (task.has_student or task.is_routed):
            figures.totals.pay(task, _unused_cost(task, items, log.calls(row)), 0)
    figures.totals.calls = log.count_calls()
    unused: tuple[str, ...] = (
        "history",
        "agreement",
        "interval",
        "answers",
        "tested",
        "same",
        "forecast",
    )
    unused += ("advice", "capped", "abandoned", "unpriced", "recent_saving", "promised")
    unused += ("judged", "unreadable", "second_runs", "second_runs_passed")
    return {name: value for name, value in figures.described().items() if name not in unused}
