"""A calibrated model behind OpenAI's chat API, and the bare policy behind /v1/select."""

import asyncio
import json
import logging
import random
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict
from starlette.background import BackgroundTask

from confgen.core.policy import Policy
from confgen.errors import Error
from confgen.formats.store import Item, Store
from confgen.formats.store_file import Unwritable
from confgen.live import threads
from confgen.live.calls import Calls, Replaced
from confgen.live.running import Answer, Runner
from confgen.live.task import Task
from confgen.web.admission import admit
from confgen.web.completions import as_events, completion
from confgen.web.server import new_app, refusal

_LOGGER = logging.getLogger("confgen")
_CLIENT_LEFT = 499


class Scores(BaseModel):
    model_config = ConfigDict(extra="forbid")

    scores: list[float] | list[dict[str, float | str | None]] = []
    outputs: list[str | None] | None = None
    complete: bool = False
    group: str | int | None = None
    weight: float | None = None
    key: str | int | None = None


def gateway_app(
    policy: Policy, runner: Runner | None, log: Store | None = None, log_share: float = 1
) -> FastAPI:
    """Without a runner there is no model to sample from, and only /v1/select is served."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        threads.lasts()
        yield
        if runner:
            await runner.task.close()

    app, promise = new_app(), policy.promise
    app.router.lifespan_context = lifespan

    @app.post("/v1/select")
    async def select(given: Scores) -> dict[str, Any]:
        whole = given.complete or policy.selector.stop_score is None
        picked = (policy.select if whole else policy.step)(
            given.scores, given.outputs, group=given.group, weight=given.weight, key=given.key
        )
        return (
            {"go_on": True}
            if picked is None
            else {"go_on": False, **asdict(picked), "promise": promise}
        )

    if runner is None:
        return app
    task = runner.task
    if not isinstance(task, Task) or task.kind == "clarify":
        raise Error(f"A task of kind {task.kind!r} cannot be served as a chat model.")
    model = task.stage.settings.name

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        listed = {"id": model, "object": "model", "created": 0, "owned_by": "confgen"}
        return {"object": "list", "data": [listed | {"confgen": {"promise": promise}}]}

    @app.post("/v1/chat/completions")
    async def complete(body: dict[str, Any], request: Request) -> Response:
        fields = runner.fields_of(admit(body, policy, task))
        task.prompt(fields)
        runner.needs(fields)
        calls = Calls(runner.meter, secrets.token_hex(16))
        try:
            answer = await _unless_client_leaves(
                request, asyncio.create_task(runner.arun(fields, calls))
            )
        except Exception as error:
            _LOGGER.warning("A request failed: %r", error)
            why = "A call to the model failed, so there is no answer that the promise covers."
            return refusal(502, str(error) if isinstance(error, Replaced) else why)
        if answer is None:
            return Response(status_code=_CLIENT_LEFT)
        id = f"chatcmpl-{secrets.token_hex(12)}"
        logged, afterwards = bool(log and answer.items) and random.random() < log_share, None
        if logged and policy.rule.requirement.against_full_run:
            afterwards = BackgroundTask(keep_full_run, id, fields, calls)
        elif logged:
            keep(id, fields, answer.logged())
        whole = completion(id, model, answer, promise, joined=task.kind == "claims")
        if not body.get("stream"):
            return Response(json.dumps(whole), media_type="application/json", background=afterwards)
        options = body.get("stream_options")
        events = as_events(
            whole, with_usage=isinstance(options, dict) and bool(options.get("include_usage"))
        )
        return Response(events, media_type="text/event-stream", background=afterwards)

    async def keep_full_run(id: str, fields: dict[str, Any], calls: Calls) -> None:
        """Only the full run can show whether the answer was its answer."""
        keep(id, fields, await runner.in_full(fields, calls))

    def keep(id: str, fields: dict[str, Any], items: list[Item]) -> None:
        assert log is not None
        try:
            with log.together():
                log.finish(log.add(id, fields, ""), items, "", {})
        except Unwritable as error:  # The answer is paid for, and the promise covers it.
            _LOGGER.warning("An answer was given but not logged. %s", error)

    return app


async def _unless_client_leaves(request: Request, work: asyncio.Task[Answer]) -> Answer | None:
    left = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([work, left], return_when=asyncio.FIRST_COMPLETED)
        return work.result() if work.done() else None
    finally:
        work.cancel()
        left.cancel()
