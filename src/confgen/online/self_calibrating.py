"""A task that is called with inputs, and calibrates itself on them."""

import math
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, Self

from confgen import loop
from confgen.core.data import Strata
from confgen.core.guarantees import check_share, guarantee_of
from confgen.core.policy import Policy
from confgen.errors import Error, check_depth
from confgen.files import PathLike
from confgen.formats.live_store import WHOLE, LiveTables, Parts, shown_store
from confgen.formats.store_thread import StoreThread
from confgen.functions import digest
from confgen.models.calls import Calls, Relay
from confgen.models.health import Health
from confgen.models.settings import LIMITS, Messages
from confgen.online import status, stores
from confgen.online.applications import SystemPrompts, asks_for_json, traits
from confgen.online.cap import Cap
from confgen.online.costs import with_assumed_prices
from confgen.online.figures import Figures, second_runs
from confgen.online.full_runs import FullRuns, against_full_run
from confgen.online.learner import SHARE
from confgen.online.ledger import Ledger
from confgen.online.process import OTHER, Process, Shared
from confgen.online.request import LiveRequest
from confgen.run.answer import Answer
from confgen.run.execute import Outcome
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
        store: keeps the calibration and the figures, and none of the inputs or outputs. A file, or
            a `postgresql://` URL that any number of programs share.
        share: the least share of the inputs that run in full.
        keep_text: keep the inputs and outputs of a random sample in the store too.
        max_processes: with `passthrough`, how many applications learn on their own.
        shadow: answer each input with one call of the last stage, and forecast the savings.
        max_extra_cost: the most that a day's inputs may cost beyond one such call each.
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
        shadow: bool = False,
        max_extra_cost: float | None = None,
    ) -> None:
        self.task, self.max_processes = against_full_run(task), max_processes
        guarantee = guarantee_of(gamma, confidence).checked(FullRuns(self.task).rule, Strata({}))
        check_share(share, "The share of full runs")
        self.ledger = Ledger(f"{float(guarantee.gamma)} {confidence}", self._state)
        self.health, cap = (
            Health(self.task.stage.role, self.task.stage.settings.name),
            _cap(self.task, max_extra_cost),
        )
        judge = self.task.judge.name if self.task.is_judged_in_pairs and self.task.judge else ""
        terms = guarantee, confidence, share, keep_text
        self._shared = Shared(*terms, self.ledger, self.health, shadow, cap, judge)
        self._processes: dict[str, Process] = {}
        self._is_closed = False
        self._prompts, self._task_for = SystemPrompts(), lru_cache(256)(self._variant)
        self.ledger.store = StoreThread(self._opened(store))
        self.ledger.store.opened.result()
        loop.blocking(self._begin())

    @contextmanager
    def _opened(self, where: PathLike) -> Iterator[LiveTables]:
        with stores.opened(where) as store:
            with store.together():
                self.task = self.task.scored_as(old := store.record)
                why = f"{shown_store(where)} was calibrated with another {{}}. Use a new store."
                new = self.task.record()
                also = ["rule", "judged_by"] if self.task.is_judged_in_pairs else ["rule"]
                old.refuse_change(new, [*OF_THE_ITEMS, *also] if old.kind else [], why)
                store.prepare(new)
                self.ledger.open(store)
            yield store

    async def _begin(self) -> None:
        _ = self.ledger.new  # A replica is heard from before its first request.
        task, key = self._task_for(None, False)
        if not task.template.passthrough or key in self.ledger.stored:
            await self._opened_process(task, key, ())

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
        process, task = await self.process_of(fields, settings)
        settings = {name: value for name, value in settings.items() if name != "model"}
        asked = task.for_request(settings) if settings and not relay else task
        calls = Calls(process.account, secrets.token_hex(16), relay=relay)
        return await LiveRequest(process, asked, fields, settings, calls).answer()

    async def process_of(self, fields: Fields, settings: Mapping[str, Any]) -> tuple[Process, Task]:
        """Find or open an input's process, and the task for the model that it asks for."""
        task, key = self._task_for(settings.get("model"), asks_for_json(settings))
        messages, named = task.prompt(fields), traits(settings)
        key = digest(key, named)[:12] if named else key
        if not self._has_place(key):
            key, task = OTHER, task.with_stages(partial(_as_shared, task))
        process = self._processes.get(key) or await self._opened_process(task, key, named)
        if task.template.passthrough and key != OTHER:
            process = await self._of_system_prompt(process, task, messages, named)
        return process, task

    __call__ = loop.blocking_form(acall)

    @property
    def promise(self) -> str:
        """The sentence that holds for each process. `status` allows for any crashes too."""
        return self._shared.opening().promise("", 0, self._shared.judge)

    @property
    def policy(self) -> Policy | None:
        """A fixed policy for the busiest process, calibrated on a random sample of its inputs.

        It can be saved, and run, like any other. Its promise needs inputs that are like those.
        """
        known = (self._processes.get(one["id"]) for one in self.status()["processes"])
        return next((one.export.policy for one in known if one and one.key != OTHER), None)

    def status(self) -> dict[str, Any]:
        """Whether it works and what it has saved, in all and for each process."""
        return loop.at_home(self._status)

    def _status(self) -> Parts:
        current = self.ledger.current()
        processes = [self._described(key, current[key]) for key in current if key != WHOLE]
        return status.described(self.ledger, current, processes, self._state(), self._shared.cap)

    def _described(self, key: str, parts: Parts) -> Parts:
        figures, shadow = Figures.stored(parts, self.ledger.terms), self._shared.shadow
        if not (figures.why or shadow):
            others = max(figures.agreement.credits - 1, 0)
            terms = figures.full_run, others, self._shared.judge
            figures.promise = self._shared.opening().promise(*terms) + second_runs(figures.totals)
        own = {"id": key, **figures.described()}
        own |= {"state": "shadow"} if shadow else {"forecast": None}
        if process := self._processes.get(key):
            own["answers"] = process.by_answer.described(figures.agreement.least_chance)
        return own

    def _state(self) -> Parts:
        shared = self._shared
        own: Parts = {"gamma": float(shared.guarantee.gamma), "shadow": shared.shadow}
        own |= {"cap": shared.cap and shared.cap.amount, "samples": len(self.task.stage.steps)}
        return own | {
            "failing": self.health.failing(),
            "capped": shared.cap and shared.cap.reached_on,
        }

    @loop.on_loop
    async def aclose(self) -> None:
        """Give the checks in flight a few seconds, and close the connections and the store."""
        if not self._is_closed:
            self._is_closed = True
            await self._shared.running.wind_up()
            await self.task.close()
            for process in self._processes.values():
                if not self.task.encoder:
                    await process.review()
                process.close()
            await self.ledger.close()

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
        cheap = [] if task.is_routed else task.stages[:-1]
        return task.with_stages(lambda own: own.but(samples_again=own in cheap)), _key(task)

    async def _opened_process(self, task: Task, key: str, named: Sequence[str]) -> Process:
        self._processes[key] = process = Process(key, task, named, self._shared)
        if key == OTHER:
            process.figures.name, process.figures.currency = "All other requests", task.currency
        if task.encoder:  # Their fit can take seconds.
            self._shared.running.start(process.review())
        else:
            await process.review()
        return process

    async def _of_system_prompt(
        self, usual: Process, task: Task, messages: Messages, named: Sequence[str]
    ) -> Process:
        """Find the process of a request's system prompt. The first to recur stays in the usual."""

        def key_of(kind: str) -> str:
            return digest(usual.key, kind)[:12]

        def is_known(kind: str) -> bool:
            return kind == usual.system_prompt or self._knows(key_of(kind))

        kind = self._prompts.kind(usual.key, messages, is_known, len(self._processes))
        usual.system_prompt = usual.system_prompt or kind
        # Half the places are kept for applications that differ in more.
        if kind in (None, usual.system_prompt) or not self._has_place(
            key := key_of(str(kind)), self.max_processes // 2 + 1
        ):
            return usual
        named = [*named, f"system prompt: {kind}"]
        return self._processes.get(key) or await self._opened_process(task, key, named)

    def _knows(self, key: str) -> bool:
        is_removed = any(key in changes.removed for changes in self.ledger.pending)
        return key in self._processes or (key in self.ledger.stored and not is_removed)

    def _has_place(self, key: str, most: int | None = None) -> bool:
        """Say whether a process may learn on its own, if need be in an idle one's place."""
        if self._knows(key):
            return True
        keys = [*filter(self._knows, {*self.ledger.stored, *self._processes} - {WHOLE, OTHER})]
        if len(keys) < min(most or self.max_processes, self.max_processes):
            return True
        for latest, has_answered, other in sorted(
            (*self.ledger.activity(one), one) for one in keys
        ):
            process = self._processes.get(other)
            is_learning = (
                process.figures.why if process else self.ledger.stored[other]["figures"]["why"]
            )
            patience = _IDLE_LEARNING * has_answered if is_learning else _IDLE_SAVING
            if time.time() - latest >= patience and not (process and process.is_busy):
                self._processes.pop(other, None)
                self.ledger.remove(other)
                return True
        return False


def _cap(task: Task, amount: float | None) -> Cap | None:
    if amount is None:
        return None
    if not 0 <= amount < math.inf:
        raise Error(f"The most extra cost must be an amount of 0 or more, not {amount}.")
    if not task.is_priced:
        raise Error("A cap on the extra cost needs a `price` for every stage's model.")
    return Cap(amount, task.currency)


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
