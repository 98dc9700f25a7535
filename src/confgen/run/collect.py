"""Sampling, scoring and judging many examples into a run store, resumably."""

from itertools import islice
from typing import Any

from confgen import loop
from confgen.files import PathLike
from confgen.formats.store import Store
from confgen.run import stores
from confgen.run.execute import Plan
from confgen.run.file_run import FileRun, Watch, limits_of
from confgen.run.judging import judge_needed
from confgen.run.progress import Progress
from confgen.run.readable import MIN_READABLE
from confgen.task.base import BaseTask


@loop.on_loop
async def acollect(
    task: BaseTask,
    questions: Any,
    store: PathLike,
    *,
    max_calls: int | None = None,
    max_cost: float | None = None,
    gamma: float | None = None,
    withdraw: bool = False,
    min_readable: float = MIN_READABLE,
    watch: Watch | None = None,
) -> Progress:
    """Make, score and judge every question's items, and keep all of it in `store`.

    Each call is committed as it returns. Run it again after any failure or interruption, or with
    more questions, a larger budget, or a new scorer or judge: nothing stored is paid for again.

    >>> task = confgen.Task(lambda messages: "Paris", budget=5, rule={"select": "vote"})
    >>> questions = [f"Question {number}" for number in range(40)]
    >>> confgen.collect(task, questions, "run.db").pending
    0
    >>> confgen.read("run.db")
    <Samples: 40 unlabelled examples, 200 items>

    Args:
        task: a `Task`, or one of the tasks in `confgen.tasks`.
        questions: a file, a table, or a list of texts or of dicts.
        max_calls: stop, unfinished, after this many calls.
        max_cost: start no further call once this much is spent, in the task's currency.
        gamma: have a paid judge label only what the threshold for this target depends on.
        withdraw: leave out the unfinished examples that are no longer among `questions`.
        min_readable: stop if less than this share of the first replies has an answer.
        watch: is handed the live `Progress` once the questions are stored.

    Raises:
        CallFailed: if an example stays pending because its calls failed. It has the `progress`.
    """
    task, limits = stores.scored_as_stored(task, store), limits_of(task, max_calls, max_cost)
    later = gamma is not None and task.judge is not None and task.judge.paid
    opening = stores.for_collecting(task, questions, store, judged_later=later, withdraw=withdraw)
    async with FileRun.open(task, opening, limits, min_readable, watch) as run:
        first = run.readability.EXAMPLES
        for items in await run.store.do(
            lambda store: [*map(store.items, islice(store.questions(done=True), first))]
        ):
            run.readability.see(items)
        await run.execute_all(Store.pending, lambda *_: Plan(judged=not later))
        run.check()
        if later and gamma is not None and not run.progress.pending:
            await judge_needed(run, gamma)
            run.check()
    return run.progress


collect = loop.blocking_form(acollect)
