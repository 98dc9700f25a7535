"""A task that is called with inputs, and calibrates itself on them."""

import copy
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

from confgen import loop
from confgen.core.data import Strata
from confgen.core.guarantees import check_share, guarantee_of
from confgen.core.policy import Policy
from confgen.errors import Error, check_depth
from confgen.files import PathLike, check_output
from confgen.formats.live_store import LiveStore
from confgen.formats.store_file import as_json, locked
from confgen.formats.store_thread import StoreThread
from confgen.functions import digest
from confgen.models.settings import LIMITS, Messages
from confgen.online.figures import Figures
from confgen.online.full_runs import FullRuns, against_full_run
from confgen.online.learner import SHARE
from confgen.online.process import OTHER, Process, Shared
from confgen.run.answer import Answer
from confgen.run.stores import OF_THE_ITEMS
from confgen.task.base import BaseTask, Fields
from confgen.task.inputs import normalized
from confgen.task.stage import Stage
from confgen.task.task import Task

MOST_PROCESSES = 32
_IDLE_LEARNING, _IDLE_SAVING = 3600, 7 * 24 * 3600
"""Seconds without a request, after which a process gives its place to a new one."""


class SelfCalibrating:
    """Returns the full run's answer at the rate `gamma`, for less, from its first input on.

    The first inputs run in full. Later ones may stop early, and a random few of those are checked
    against their full run. The promise holds in any order of inputs; for a file, `run_all` is
    cheaper.

    >>> task = confgen.Task(lambda messages: "Paris", budget=9)
    >>> with confgen.SelfCalibrating(task, 0.98, "live.db") as model:
    ...     model("The capital of France?").outputs, model.status()["processes"][0]["state"]
    (('Paris',), 'learning')

    Args:
        store: keeps the calibration and the figures, and none of the inputs or outputs.
        share: the least share of the inputs that run in full.
        keep_text: keep the inputs and outputs of a random sample in the store too.
        max_processes: with `passthrough`, how many combinations of settings learn on their own.
    """

    def __init__(
        self,
        task: BaseTask,
        gamma: float,
        store: PathLike,
        *,
        confidence: float | None = None,
        share: float = SHARE,
        keep_text: bool = False,
        max_processes: int = MOST_PROCESSES,
    ) -> None:
        self.task, self.max_processes = against_full_run(task), max_processes
        guarantee = guarantee_of(gamma, confidence).checked(FullRuns(self.task).rule, Strata({}))
        check_share(share, "The share of full runs")
        check_output(store, "run store")
        self._store = StoreThread(self._opened(store))
        self._store.opened.result()
        self._shared = Shared(guarantee, confidence, share, keep_text, self._store.write)
        self._processes: dict[str, Process] = {}
        self._is_closed = False
        if not self.task.template.passthrough or _key(self.task) in self._stored:
            loop.blocking(self._process(self.task, _key(self.task)).review())

    @contextmanager
    def _opened(self, path: PathLike) -> Iterator[LiveStore]:
        with locked(path), LiveStore(path, create=True) as store:
            old, new = store.record, self.task.record()
            why = f"{path} was calibrated with another {{}}. Use a new store."
            old.refuse_change(new, [*OF_THE_ITEMS, "rule"] if old.kind else [], why)
            store.prepare(new)
            self._stored = {
                key: parts | {"runs": list(store.runs(key))}
                for key, parts in store.processes().items()
            }
            # A credit is stored only between an orderly end and the next start.
            for key in self._stored:
                store.save(key, {"credit": as_json(None)})
            yield store
            for key, parts in self._stored.items():
                store.save(key, {"credit": as_json(parts.get("credit"))})

    def __repr__(self) -> str:
        return f"<SelfCalibrating at γ = {float(self._shared.guarantee.gamma):g}: {self.task!r}>"

    @loop.on_loop
    async def acall(self, question: str | Fields | Messages, /, **settings: Any) -> Answer:
        """Answer one input: a text, or a dict of the columns that the prompt uses.

        With `passthrough` it may be a list of messages, and `settings` are those of a chat
        request, such as `model` and `tools`. If this is cancelled, a check still goes on.
        """
        if settings and not self.task.template.passthrough:
            raise Error("Only a task with `passthrough` under [prompt] takes a request's settings.")
        if self._is_closed:
            raise Error("This SelfCalibrating is closed. Make a new one, on the same store.")
        if not isinstance(question, str | list | Mapping):
            raise Error(f"An input is a text, a dict or a list of messages, not {question!r}.")
        check_depth(settings, "The request")
        task = self.task.for_request(settings) if settings else self.task
        if isinstance(question, str):
            question = task.fields_of(question)
        fields = normalized(
            {"messages": question} if isinstance(question, list) else question, task
        )
        task.prompt(fields)
        key = _key(task)
        if not (key in self._processes or key in self._stored or self._has_room()):
            key, task = OTHER, task.with_stages(partial(_as_shared, task))
        if key not in self._processes:
            await self._process(task, key).review()
        return (await self._processes[key].answer(task, fields)).result()

    __call__ = loop.blocking_form(acall)

    @property
    def promise(self) -> str:
        """The sentence that holds for each process. `status` allows for any crashes too."""
        return self._shared.opening().promise("", 0)

    @property
    def policy(self) -> Policy | None:
        """A fixed policy for the busiest process, calibrated on a random sample of its inputs.

        It can be saved, and run, like any other. Its promise needs inputs that are like those.
        """
        found = [one for one in self._processes.copy().values() if one.key != OTHER]
        return max(found, key=lambda one: one.figures.totals.requests).policy if found else None

    def status(self) -> dict[str, Any]:
        """For each process: learning or saving, the promise, the agreement, savings and events."""
        known = {key: Figures.stored(parts) for key, parts in self._stored.copy().items()}
        processes = [
            {"id": key, **one.described()} for key, one in (known | self._processes).items()
        ]
        processes.sort(key=lambda one: -one["requests"])
        return {"gamma": float(self._shared.guarantee.gamma), "processes": processes}

    @loop.on_loop
    async def aclose(self) -> None:
        """Give the checks in flight a few seconds, and close the connections and the store."""
        if not self._is_closed:
            self._is_closed = True
            await self._shared.running.wind_up()
            await self.task.close()
            for process in self._processes.values():
                await process.review()
                process.close()
            await self._store.close()

    close = loop.blocking_form(aclose)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _process(self, task: Task, key: str) -> Process:
        self._processes[key] = process = Process(key, task, self._shared, self._stored.pop(key, {}))
        if key == OTHER:
            process.figures.name = "All other requests"
        return process

    def _has_room(self) -> bool:
        """Say whether one more process may learn on its own, if need be in an idle one's place."""
        figures = {key: Figures.stored(parts) for key, parts in self._stored.items()}
        figures |= {key: process.figures for key, process in self._processes.items()}
        figures.pop(OTHER, None)
        if len(figures) < self.max_processes:
            return True
        for key, one in sorted(figures.items(), key=lambda pair: pair[1].totals.time):
            has_answered = one.totals.requests > one.totals.unanswered
            patience = _IDLE_SAVING if one.promise else _IDLE_LEARNING * has_answered
            is_busy = key in self._processes and self._processes[key].is_busy
            if time.time() - one.totals.time >= patience and not is_busy:
                self._store.write(partial(LiveStore.remove, process=key))
                self._stored.pop(key, None)
                self._processes.pop(key, None)
                return True
        return False


def _as_shared(task: Task, stage: Stage) -> Stage:
    """Give a cascade's last stage one name, whichever model a request asks for."""
    if stage is task.stage and stage.name:
        stage = copy.copy(stage)
        stage.name = "the model asked for"
    return stage


def _key(task: Task) -> str:
    """Name the process of a request's task. Under either name, a token limit is the same."""
    stages = [
        (stage.settings.name, stage.sampling.limit, stage.sampling.sent() | dict.fromkeys(LIMITS))
        for stage in task.stages
    ]
    return digest(stages)[:12]
