"""One task, tried on a log's samples. The logged replies stand in for its last stage."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from confgen import loop
from confgen.answers.kinds import Tally
from confgen.errors import CallFailed, Error
from confgen.estimate.logs import LoggedRequest
from confgen.estimate.traffic import Application, name_of
from confgen.formats.live_store import FullRun
from confgen.formats.store import Store, paid_for
from confgen.formats.store_file import locked
from confgen.models.calls import Calls
from confgen.models.failures import TooLong, Unusable
from confgen.models.limits import Limits
from confgen.models.prices import with_usage
from confgen.online.costs import real_cost
from confgen.online.forecast import Evidence
from confgen.online.learned_stages import Reading
from confgen.online.process import Process
from confgen.online.self_calibrating import SelfCalibrating
from confgen.run.execute import Answered, Failed, execute
from confgen.run.file_run import FileRun, Watch
from confgen.run.readable import MIN_READABLE
from confgen.task.base import Fields
from confgen.task.inputs import normalized
from confgen.task.task import Task

_AT_ONCE, _FOR_TEMPLATES = 32, 200


class _Request(NamedTuple):
    logged: LoggedRequest
    process: Process
    task: Task
    fields: Fields
    reading: Reading


@dataclass
class Finding:
    """What a trial has learnt of one application."""

    evidence: Evidence
    tried: int = 0
    """The requests that went to the cheap model."""
    matched: int = 0
    rejected: int = 0
    note: str = ""


class Trial:
    """It learns into a gateway's own store, so that `serve` can start from there."""

    def __init__(self, model: SelfCalibrating) -> None:
        self._model = model
        self.spent = 0.0

    @loop.on_loop
    async def study(
        self,
        applications: list[Application],
        size: int,
        calls: Path,
        limits: Limits,
        watch: Watch | None,
    ) -> list[Finding]:
        """Teach the student, and call any cheap model on `size` requests of each application."""
        # Which system prompts and templates recur shows only after many requests.
        for logged in (logged for own in applications for logged in own.sample):
            await self._placed(logged)
        for application in applications:
            await self._read(application.sample[:_FOR_TEMPLATES])
        findings, jobs = [], list[tuple[_Request, Finding]]()
        for application in applications:
            requests, task = await self._read(application.sample), self._model.task
            # A cheap model gets what the student leaves, so some requests are new to that.
            held = min(size, len(requests) // (1 + task.has_student)) * (len(task.stages) > 1)
            await self._teach(requests[held:])
            findings.append(finding := Finding(requests[-1].process.evidence()))
            unanswered = [
                own for own in await self._read(application.sample[:held]) if self._is_left(own)
            ]
            jobs += [(request, finding) for request in unanswered]
            await self._teach(requests[:held])
        if jobs:
            await self._call(jobs, calls, limits, watch)
        for application, finding in zip(applications, findings, strict=True):
            process = (await self._placed(application.sample[-1]))[0]
            await process.settle()
            # A log does not say which clients stream, so all may.
            finding.evidence = process.evidence(True, application.horizon)
            finding.note = process.figures.note
        return findings

    async def _placed(self, logged: LoggedRequest) -> tuple[Process, Task, Fields]:
        fields = normalized({"messages": logged.messages}, self._model.task)
        process, task = await self._model.process_of(fields, logged.settings)
        return process, task, fields

    async def _read(self, sample: list[LoggedRequest]) -> list[_Request]:
        requests: dict[int, _Request] = {}

        async def read(place: int) -> None:
            logged = sample[place]
            process, task, fields = await self._placed(logged)
            reading = Reading()
            if task.encoder:
                reading = await process.learned.read(task, fields, logged.settings, None)
            requests[place] = _Request(logged, process, task, fields, reading)

        for start in range(0, len(sample), _AT_ONCE):
            places = range(start, min(start + _AT_ONCE, len(sample)))
            for error in await loop.side_by_side([partial(read, place) for place in places]):
                raise error
        return [requests[place] for place in range(len(sample))]

    async def _teach(self, requests: list[_Request]) -> None:
        for logged, process, task, _, reading in requests if self._model.task.has_student else ():
            answer = Tally().name(task.answer.answer(logged.reply.output))
            process.learned.teach_student(reading, answer, logged.reply, 1)
        for process in {request.process for request in requests}:
            await process.settle()

    def _is_left(self, request: _Request) -> bool:
        return not request.task.names_cheap_model and request.process.is_left_by_student(
            request.reading
        )

    async def _call(
        self, jobs: list[tuple[_Request, Finding]], path: Path, limits: Limits, watch: Watch | None
    ) -> None:
        names = [name_of(request.logged) for request, _ in jobs]
        async with FileRun.open(
            self._model.task, _kept(path), limits, MIN_READABLE, watch, len(jobs)
        ) as run:
            run.progress.pending = len(jobs)

            def stored(store: Store) -> Iterator[tuple[_Request, Finding, Calls]]:
                for name, job in zip(names, jobs, strict=True):
                    yield *job, run.calls_for(store.add(name, {}, ""), store)

            async def work(job: tuple[_Request, Finding, Calls]) -> None:
                await _compare(*job)
                run.progress.pending -= 1
                run.readability.see((), job[2].readings)

            await run.each(stored, work)
            self.spent = run.account.meter.cost
            run.check()
            if run.progress.pending:
                raise CallFailed(
                    f"--max-cost was reached with {run.progress.pending:,} requests of the sample "
                    "left. Run the same command again to go on, or lower --sample."
                )


async def _compare(request: _Request, finding: Finding, calls: Calls) -> None:
    """Call the cheap model and any judge, and learn from how that compares with the log."""
    logged, process, task, fields, reading = request
    last = task.stage
    assert last.rates is not None
    (reply,) = with_usage([logged.reply], logged.messages, last.rates)
    bill = reply.bill and {**reply.bill, "estimated": False}  # The log lacks it, not the model.
    calls.results[last.key(last.steps.start)] = vars(reply) | {"bill": bill}
    settings = {name: value for name, value in logged.settings.items() if name != "model"}
    full = await execute(task.for_request(settings), fields, process.full_runs.plan(), calls)
    error = full.error if isinstance(full, Failed) else getattr(full, "fell_back", None)
    is_rejected = isinstance(error, CallFailed) and error.is_rejection
    if isinstance(error, TooLong) or (is_rejected and not isinstance(error, Unusable)):
        # The gateway would go on to the last stage, with nothing saved.
        run = FullRun(
            [-1] * last.steps.start + [0],
            [0] * task.budget,
            [0] * last.steps.start + [last.paid(reply)],
        )
        finding.rejected += 1
    else:
        full.result()
        assert isinstance(full, Answered)
        run = process.studied(task, full, fields, 1)
        is_match = run.votes[0] == run.votes[-1] >= 0
        finding.matched += is_match
        if task.is_routed:
            costs = [run.first_cost or 0, real_cost(task, full), paid_for(full.items)]
            process.learned.teach_router(reading, not is_match, costs, 1)
    finding.tried += 1
    process.keep(None, replace(run, is_sampled=False), None)


@contextmanager
def _kept(path: Path) -> Iterator[Store]:
    """Open the store of the paid replies. It holds none of the log's text."""
    with locked(path), Store(path, create=True) as store:
        if store.record.kind or store.get("log"):
            raise Error(f"{path} holds another run. Choose another name for the task, with -o.")
        yield store
