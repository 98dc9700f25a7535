"""A batch that calibrates itself: a random sample of its rows runs in full, for the others."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from confgen import loop
from confgen.core.data import Samples, Strata
from confgen.core.guarantees import Guarantee, first_true, guarantee_of
from confgen.core.guarantees.batch import OfBatch
from confgen.core.policy import Policy
from confgen.errors import Error, Unreachable
from confgen.files import PathLike
from confgen.formats.live_store import FullRun
from confgen.formats.store import Question, Store
from confgen.functions import digest
from confgen.models.calls import Calls
from confgen.online.figures import Figures
from confgen.online.full_runs import FullRuns, against_full_run
from confgen.run import stores
from confgen.run.execute import Answered, Failed, Outcome, Plan
from confgen.run.file_run import FileRun, Watch, limits_of
from confgen.run.progress import Progress
from confgen.run.readable import MIN_READABLE
from confgen.task.base import BaseTask
from confgen.task.inputs import read_inputs

_SAMPLE, _WITH_CONFIDENCE = 0.7, 1.5
_FEWEST_MATCHES = 0.1


def sample_size(promise: OfBatch) -> int:
    """Choose how many rows run in full: the fewest that allow their number of misses.

    A larger sample saves less and less on the rest, so it grows as the root of the rows.
    """

    def misses(n: int) -> int:
        return replace(promise, rest=promise.rows - n).misses(n)

    scale = _SAMPLE if promise.confidence is None else _WITH_CONFIDENCE
    about = min(round(scale * math.sqrt(promise.rows / (1 - promise.gamma))), promise.rows // 2)
    allowed = max(misses(about), 0)
    return first_true(lambda n: misses(n) >= allowed, 1, promise.rows - 1)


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
    full_runs, limits = FullRuns(task), limits_of(task, None, max_cost)
    usual = guarantee_of(gamma, confidence).checked(full_runs.rule, Strata({}))
    inputs = await loop.call(list, read_inputs(questions, task, judged=False))
    opening = stores.as_log(task, log, None, inputs)
    async with FileRun.open(task, opening, limits, min_readable, watch) as run:
        rows = await run.store.do(lambda log: [*log.questions(done=True), *log.pending()])
        rows.sort(key=lambda row: digest(run.salt, row.id))
        promise = OfBatch(len(rows), len(rows), confidence, gamma=usual.gamma)
        n = await loop.call(sample_size, promise)
        if runs := await _run_sample(run, full_runs, rows[:n]):
            await _run_rest(run, full_runs, runs, rows, replace(promise, rest=len(rows) - n), usual)
        run.check(readable=bool(run.progress.pending))
    return run.progress


run_all = loop.blocking_form(arun_all)


async def _run_sample(run: FileRun, full_runs: FullRuns, rows: Sequence[Question]) -> list[FullRun]:
    """Run each row in full. Returns an empty list if the batch was halted."""
    runs: dict[str, FullRun] = {}

    def keep(row: Question, outcome: Outcome) -> None:
        if isinstance(outcome, Answered | Failed):
            is_whole = isinstance(outcome, Answered) and not outcome.fell_back
            runs[row.id] = FullRun.of(outcome.items) if is_whole else FullRun()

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
    usual: Guarantee,
) -> None:
    """Calibrate on the sample's full runs, and answer the other rows."""
    samples, figures = full_runs.samples(runs), Figures.of(run.task)
    published = partial(full_runs.published, served_by=run.account.models.by_role)
    policy: Policy | None = None
    try:
        policy = await loop.call(full_runs.calibrated, samples, promise) if promise.rest else None
    except Error as error:
        if run.progress.failed:
            return  # Trying those again is cheaper than running all the rest in full.
        if not isinstance(error, Unreachable):
            raise Error(f"{error} The {len(runs):,} full runs so far are stored.") from None
    whole = [full_run for full_run in runs if full_run.votes]
    full_cost = float(np.mean([*map(full_runs.cost, whole)] or [0]))
    figures.promise, figures.examples = "Every row ran in full.", len(runs)
    if policy and not _saves(policy, full_runs.samples(whole), full_cost):
        policy, figures.promise = None, "Every row ran in full, since stopping early costs more."
    elif policy:
        figures.promise = published(policy).promise
    for_new_inputs = None
    with suppress(Error):
        for_new_inputs = published(
            await loop.call(full_runs.calibrated, samples, usual)
        ).described()
    answered_by = policy and digest(policy.rule.described(), policy.threshold, len(runs))
    if await run.store.do(lambda log: log.get("answered by")) != answered_by:
        await _reopen(run, rows[len(runs) :])
    await run.store.do(lambda log: log.set("answered by", answered_by))
    await run.store.do(lambda log: log.set("policy", for_new_inputs))

    def plan(_: Question, calls: Calls) -> Plan:
        if policy:
            return Plan(policy.start(key=calls.key), in_full=False, falls_back=True)
        return full_runs.plan(alone=True, like=next(iter(whole), None))

    sampled = {row.id for row in rows[: len(runs)]}
    await run.execute_all(lambda log: (row for row in log.pending() if row.id not in sampled), plan)
    if not run.progress.pending:
        totals = await run.store.do(partial(_totals, figures, run.task, full_cost))
        run.progress.figures = totals | {"level": promise.level_of_rows(len(runs)) if policy else 1}
        if policy and (caveat := _caveat(run.task, whole)):
            run.progress.figures["caveat"] = caveat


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


def _totals(figures: Figures, task: BaseTask, full_cost: float, log: Store) -> dict[str, Any]:
    """Add up the batch from its log, over all the runs that it took."""
    for row in log.questions(done=True):
        items = log.items(row)
        figures.totals.add(task, items, full_cost, items[0].columns["in_full"])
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
    return {name: value for name, value in figures.described().items() if name not in unused}
