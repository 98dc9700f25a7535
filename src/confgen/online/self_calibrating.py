"""A task that is called with inputs, and calibrates itself on them."""

import secrets
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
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
from confgen.models.calls import Calls, Relay
from confgen.models.settings import LIMITS, Messages
from confgen.online.applications import SystemPrompts, asks_for_json, traits
from confgen.online.costs import with_assumed_prices
from confgen.online.figures import Figures
from confgen.online.full_runs import FullRuns, against_full_run
from confgen.online.learner import SHARE
from confgen.online.process import OTHER, Process, Shared
from confgen.online.request import LiveRequest
from confgen.run.answer import Answer
from confgen.run.execute import Outcome
from confgen.run.stores import OF_THE_ITEMS, scored_as_stored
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
        max_processes: with `passthrough`, how many applications learn on their own.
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
        self.task, self.max_processes = (
            scored_as_stored(against_full_run(task), store, LiveStore),
            max_processes,
        )
        guarantee = guarantee_of(gamma, confidence).checked(FullRuns(self.task).rule, Strata({}))
        check_share(share, "The share of full runs")
        check_output(store, "run store")
        self._store = StoreThread(self._opened(store))
        self._store.opened.result()
        self._shared = Shared(guarantee, confidence, share, keep_text, self._store.write)
        self._processes: dict[str, Process] = {}
        self._is_closed = False
        self._prompts, self._task_for = SystemPrompts(), lru_cache(256)(self._variant)
        task, key = self._task_for(None, False)
        if not task.template.passthrough or key in self._stored:
            loop.blocking(self._process(task, key, ()).review())

    @contextmanager
    def _opened(self, path: PathLike) -> Iterator[LiveStore]:
        with locked(path), LiveStore(path, create=True) as store:
            old, new = store.record, self.task.record()
            why = f"{path} was calibrated with another {{}}. Use a new store."
            old.refuse_change(new, [*OF_THE_ITEMS, "rule"] if old.kind else [], why)
            store.prepare(new)
            self.relayed = Counter[str](store.get("relayed"))
            """A gateway's requests that were outside the promise, by the reason."""
            self._stored = {
                key: parts | {"runs": list(store.runs(key))}
                for key, parts in store.processes().items()
            }
            # A credit is stored only between an orderly end and the next start.
            for key in self._stored:
                store.save(key, {"credit": as_json(None)})
            yield store
            store.set("relayed", self.relayed)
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
        if not isinstance(settings.get("model", ""), str):
            raise Error("`model` must be a name.")
        task = self._task_for(settings.get("model"), asks_for_json(settings))[0]
        if isinstance(question, str):
            question = task.fields_of(question)
        fields = normalized(
            {"messages": question} if isinstance(question, list) else question, task
        )
        return (await self.answer(fields, settings)).result()

    async def answer(
        self, fields: Fields, settings: Mapping[str, Any], relay: Relay | None = None
    ) -> Outcome:
        """Run an input in its process, on confgen's loop. A `relay` sends the settings itself."""
        task, key = self._task_for(settings.get("model"), asks_for_json(settings))
        settings = {name: value for name, value in settings.items() if name != "model"}
        asked = task.for_request(settings) if settings and not relay else task
        messages, named = task.prompt(fields), traits(settings)
        key = digest(key, named)[:12] if named else key
        if not self._has_place(key):
            key, asked = OTHER, asked.with_stages(partial(_as_shared, asked))
        process = self._processes.get(key) or await self._opened_process(task, key, named)
        if task.template.passthrough and key != OTHER:
            process = await self._of_system_prompt(process, task, messages, named)
        calls = Calls(process.account, secrets.token_hex(16), relay=relay)
        return await LiveRequest(process, asked, fields, settings, calls).answer()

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
        gamma = float(self._shared.guarantee.gamma)
        return {"gamma": gamma, "processes": processes, "relayed": dict(self.relayed)}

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

    def _variant(self, model: str | None, is_json: bool) -> tuple[Task, str]:
        """Make the task for requests that name a model, and the key of its plainest process."""
        task = with_assumed_prices(self.task.for_model(model, is_json))
        last = task.stage
        return task.with_stages(lambda own: own.but(samples_again=own is not last)), _key(task)

    def _process(self, task: Task, key: str, named: Sequence[str]) -> Process:
        task = task.with_stages(partial(_as_shared, task)) if key == OTHER else task
        stored = self._stored.pop(key, {})
        self._processes[key] = process = Process(key, task, named, self._shared, stored)
        if key == OTHER:
            process.figures.name = "All other requests"
        return process

    async def _opened_process(self, task: Task, key: str, named: Sequence[str]) -> Process:
        await (process := self._process(task, key, named)).review()
        return process

    async def _of_system_prompt(
        self, usual: Process, task: Task, messages: Messages, named: Sequence[str]
    ) -> Process:
        """Find the process of a request's system prompt. The first to recur stays in the usual."""

        def key_of(kind: str) -> str:
            return digest(usual.key, kind)[:12]

        def is_known(kind: str) -> bool:
            return kind == usual.system_prompt or self._knows(key_of(kind))

        kind = self._prompts.kind(usual.key, messages, is_known)
        usual.system_prompt = usual.system_prompt or kind
        # Half the places are kept for applications that differ in more.
        if kind in (None, usual.system_prompt) or not self._has_place(
            key := key_of(str(kind)), self.max_processes // 2 + 1
        ):
            return usual
        named = [*named, f"system prompt: {kind}"]
        return self._processes.get(key) or await self._opened_process(task, key, named)

    def _knows(self, key: str) -> bool:
        return key in self._processes or key in self._stored

    def _has_place(self, key: str, most: int | None = None) -> bool:
        """Say whether a process may learn on its own, if need be in an idle one's place."""
        if self._knows(key):
            return True
        figures = {key: Figures.stored(parts) for key, parts in self._stored.items()}
        figures |= {key: process.figures for key, process in self._processes.items()}
        figures.pop(OTHER, None)
        if len(figures) < min(most or self.max_processes, self.max_processes):
            return True
        for key, one in sorted(figures.items(), key=lambda pair: pair[1].totals.time):
            has_answered = one.totals.requests > one.totals.unanswered
            patience = _IDLE_SAVING if one.promise else _IDLE_LEARNING * has_answered
            is_busy = key in self._processes and self._processes[key].is_busy
            if time.time() - one.totals.time >= patience and not is_busy:
                if process := self._processes.pop(key, None):
                    process.close()
                self._stored.pop(key, None)
                self._store.write(partial(LiveStore.remove, process=key))
                return True
        return False


def _as_shared(task: Task, stage: Stage) -> Stage:
    """Give a cascade's last stage one name, whichever model a request asks for."""
    return stage.but(name="the model asked for") if stage is task.stage and stage.name else stage


def _key(task: Task) -> str:
    """Name a task's process. Under either name, a token limit is the same."""
    stages = [
        (stage.settings.name, stage.sampling.limit, stage.sampling.sent() | dict.fromkeys(LIMITS))
        for stage in task.stages
    ]
    return digest(stages)[:12]
