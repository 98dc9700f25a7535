"""A batch that calibrates itself: a random sample of its rows runs in full, for the others."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from confgen.core.data import Strata
from confgen.core.guarantees import Guarantee, first_true, guarantee_of
from confgen.core.guarantees.batch import OfBatch
from confgen.core.policy import Policy
from confgen.errors import Error, Unreachable
from confgen.files import PathLike
from confgen.formats.live_store import FullRun
from confgen.formats.store import Question, Store
from confgen.formats.store_file import locked
from confgen.functions import digest
from confgen.live import threads
from confgen.live.answering import Answer, grown
from confgen.live.batch import Batch, open_log
from confgen.live.calls import Calls, Halted
from confgen.live.process import Process
from confgen.live.progress import Progress
from confgen.live.questions import read_questions
from confgen.live.readable import MIN_READABLE
from confgen.online.figures import Figures
from confgen.online.full_runs import FullRuns, against_full_run
from confgen.online.self_calibrating import OF_THE_PROCESS

_SAMPLE, _WITH_CONFIDENCE = 0.7, 1.5


def sample_size(promise: OfBatch) -> int:
    """A full run costs more, and a larger sample saves less and less, so it grows as a root.

    It is the least that allows its number of misses, so that nothing is overshot.
    """

    def misses(n: int) -> int:
        return replace(promise, rest=promise.rows - n).misses(n)

    scale = _SAMPLE if promise.confidence is None else _WITH_CONFIDENCE
    about = min(round(scale * math.sqrt(promise.rows / (1 - promise.gamma))), promise.rows // 2)
    allowed = max(misses(about), 0)
    return first_true(lambda n: misses(n) >= allowed, 1, promise.rows - 1)


async def arun_all(
    task: Process,
    questions: Any,
    log: PathLike,
    watch: Callable[[Progress], None] | None = None,
    *,
    gamma: float,
    confidence: float | None = None,
    min_readable: float = MIN_READABLE,
    max_cost: float | None = None,
) -> Progress:
    """Answer many inputs into a log, a share `gamma` of them as the full run would.

    It needs no labels and no policy, and stops and resumes as `collect` does. Once it is finished,
    the result's `figures` have the promise and the savings.

    >>> task = confgen.Task(lambda messages: "Paris", budget=5, rule={"select": "vote"})
    >>> questions = [f"Question {number}" for number in range(40)]
    >>> done = confgen.run_all(task, questions, "log.db", gamma=0.8)
    >>> done.figures["calls"] < done.figures["full_calls"]
    True
    """
    task = against_full_run(task)
    full_runs, meter = FullRuns(task), task.meter(max_cost)
    usual = guarantee_of(gamma, confidence).checked(full_runs.rule, Strata({}))
    inputs, described = list(read_questions(questions, task, judged=False)), task.describe()
    owner = {"task": digest([described[part] for part in OF_THE_PROCESS])}
    with locked(log), open_log(log, task, owner) as store:
        meter.served_by, meter.remember = (
            store.get("served_by") or {},
            partial(store.set, "served_by"),
        )
        async with Batch(task, store, inputs, meter, min_readable, watch) as batch:
            rows = [*store.questions(done=True), *store.questions(done=False)]
            rows.sort(key=lambda row: digest(batch.salt, row.id))
            promise = OfBatch(len(rows), len(rows), confidence, gamma=usual.gamma)
            n = sample_size(promise)
            if runs := await _in_full(batch, full_runs, rows[:n]):
                promise = replace(promise, rest=len(rows) - n)
                figures = await _rest(batch, full_runs, runs, rows, promise, usual)
                if not batch.progress.pending:
                    batch.progress.figures = _totalled(figures, store, full_runs, runs)
    return batch.progress


run_all = threads.waiting(arun_all)


async def _in_full(batch: Batch, full_runs: FullRuns, rows: Sequence[Question]) -> list[FullRun]:
    """None of them, if the batch was halted."""
    runs: dict[str, FullRun] = {}

    async def run(row: Question, calls: Calls) -> Answer:
        try:
            answer = await grown(batch.task, full_runs.start(), row.fields, calls, [])
        except Halted:
            raise
        except Exception:
            runs[row.id] = FullRun()
            raise
        runs[row.id] = full_runs.record(answer.items)
        return replace(answer, in_full=True)

    batch.reopen(rows)
    await batch.answer(rows, run)
    return [runs[row.id] for row in rows] if len(runs) == len(rows) else []


async def _rest(
    batch: Batch,
    full_runs: FullRuns,
    runs: Sequence[FullRun],
    rows: Sequence[Question],
    promise: OfBatch,
    usual: Guarantee,
) -> Figures:
    store, samples, figures = batch.store, full_runs.samples(runs), Figures.of(batch.task)
    published = partial(full_runs.published, served_by=batch.progress.meter.served_by)
    policy: Policy | None = None
    try:
        policy = full_runs.calibrated(samples, promise) if promise.rest else None
    except Error as error:
        if batch.progress.failed:
            return figures  # Trying those again is cheaper than running all the rest in full.
        if not isinstance(error, Unreachable):
            raise Error(f"{error} The {len(runs):,} full runs so far are stored.") from None
    figures.promise = published(policy).promise if policy else "Every row ran in full."
    figures.examples = len(runs)
    if policy:
        figures.totals.tested = len(runs)
        figures.totals.same = sum(
            full_runs.tested(run, policy, k).same for k, run in enumerate(runs)
        )
    store.set("policy", None)
    with suppress(Error):
        store.set("policy", published(full_runs.calibrated(samples, usual)).described())
    rule = policy and digest(policy.rule.described(), policy.threshold, len(runs))
    with store.together():
        if store.get("answered by") != rule:
            batch.reopen(rows[len(runs) :])
        store.set("answered by", rule)

    async def run(row: Question, calls: Calls) -> Answer:
        growing = policy.start(key=calls.salt) if policy else full_runs.start()
        return replace(await grown(batch.task, growing, row.fields, calls, []), in_full=not policy)

    sampled = {row.id for row in rows[: len(runs)]}
    await batch.answer((row for row in store.pending() if row.id not in sampled), run)
    return figures


def _totalled(
    figures: Figures, store: Store, full_runs: FullRuns, runs: Sequence[FullRun]
) -> dict[str, Any]:
    """Over all its sittings."""
    totals, full_cost = figures.totals, sum(map(full_runs.price, runs)) / len(runs)
    for row in store.questions(done=True):
        items = store.items(row)
        totals.add(full_runs.task, items, full_cost, items[0].columns["in_full"])
    totals.calls = store.count_calls()
    return {name: one for name, one in figures.described().items() if name != "history"}
