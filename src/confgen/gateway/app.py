"""A calibrated model behind OpenAI's two APIs, its status, and the bare policy at /v1/select."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import Any

import anyio
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, ConfigDict

from confgen.core.policy import Policy
from confgen.errors import CallFailed, Error
from confgen.gateway import completions, responses
from confgen.gateway.admission import admit, check_calibrated, passed_on
from confgen.gateway.metrics import metrics
from confgen.http_server import add_page, new_app, refusal
from confgen.models.failures import ModelReplaced, TooLong
from confgen.online.fixed import FixedPolicy
from confgen.online.self_calibrating import SelfCalibrating
from confgen.run.answer import Answer

_LOGGER = logging.getLogger("confgen")
_CLIENT_LEFT = 499
_LARGEST_CONVERSATION = 32_000_000


class Scores(BaseModel):
    model_config = ConfigDict(extra="forbid")

    scores: list[float] | list[dict[str, float | str | None]] = []
    outputs: list[str | None] | None = None
    complete: bool = False
    group: str | int | None = None
    weight: float | None = None
    key: str | int | None = None


def selecting_app(current: Callable[[], Policy | None]) -> FastAPI:
    app = new_app()

    @app.post("/v1/select")
    async def select(given: Scores) -> dict[str, Any]:
        if (policy := current()) is None:
            raise Error("There is no fixed policy yet: the gateway has too few full runs.")
        whole = given.complete or policy.selector.stop_score is None
        picked = (policy.select if whole else policy.step)(
            given.scores, given.outputs, group=given.group, weight=given.weight, key=given.key
        )
        if picked is None:
            return {"go_on": True}
        return {"go_on": False, **asdict(picked), "promise": policy.promise}

    return app


def gateway_app(model: FixedPolicy | SelfCalibrating) -> FastAPI:
    app, task = selecting_app(lambda: model.policy), model.task
    for stage in task.stages:
        stage.prepare_to_serve()
    if task.template.passthrough:
        app.state.largest_body = _LARGEST_CONVERSATION
    add_page(app, "confgen.gateway", "status")

    @app.get("/status")
    async def status() -> dict[str, Any]:
        return model.status()

    @app.get("/metrics")
    async def measured() -> Response:
        return Response(metrics(model.status()), media_type="text/plain; version=0.0.4")

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        listed = {"id": task.stage.settings.name, "object": "model", "created": 0}
        own = {"owned_by": "confgen", "confgen": {"promise": model.promise}}
        return {"object": "list", "data": [listed | own]}

    @app.post("/v1/chat/completions")
    async def complete(body: dict[str, Any], request: Request) -> Response:
        if isinstance(whole := await _completed(model, body, request), Response):
            return whole
        options = body.get("stream_options")
        with_usage = isinstance(options, dict) and bool(options.get("include_usage"))
        return _sent(whole, body.get("stream") and completions.as_events(whole, with_usage))

    @app.post("/v1/responses")
    async def respond(body: dict[str, Any], request: Request) -> Response:
        if isinstance(whole := await _completed(model, responses.as_chat(body), request), Response):
            return whole
        whole = responses.response(whole, body)
        return _sent(whole, body.get("stream") and responses.as_events(whole))

    return app


async def _completed(
    model: FixedPolicy | SelfCalibrating, body: dict[str, Any], request: Request
) -> dict[str, Any] | Response:
    """The chat completion, or the response that says why there is none."""
    task = model.task
    returns_one = isinstance(model, SelfCalibrating) or model.runner.policy.selector.returns_one
    fields, settings = admit(body, task, returns_one)
    if isinstance(model, SelfCalibrating) and task.template.passthrough:
        work = model.acall(fields, **passed_on(settings))
    else:
        check_calibrated(settings, task)
        work = model.acall(fields)
    try:
        answer = await _unless_client_leaves(request, work)
    except Exception as error:
        if isinstance(error, Error) and not isinstance(error, CallFailed):
            raise
        return _failure(error, bool(task.template.passthrough))
    if answer is None:
        return Response(status_code=_CLIENT_LEFT)
    return completions.completion(settings.get("model", task.stage.settings.name), answer)


def _failure(error: Exception, passed_through: bool) -> Response:
    """What is wrong with the request itself keeps its status, so that clients do not retry it."""
    rejection = error.rejection if isinstance(error, CallFailed) else None
    if isinstance(error, TooLong):
        message = rejection[1] if rejection else "The prompt is too long for the model."
        return refusal(400, message, "messages", "context_length_exceeded")
    if rejection and passed_through:
        return refusal(rejection[0], rejection[1], code=rejection[2])
    _LOGGER.warning("A request failed: %r", error)
    why = "A call to the model failed, so there is no answer that the promise covers."
    return refusal(502, str(error) if isinstance(error, ModelReplaced) else why)


def _sent(whole: dict[str, Any], events: Any) -> Response:
    if events:
        return Response(events, media_type="text/event-stream")
    return Response(json.dumps(whole), media_type="application/json")


async def _unless_client_leaves(request: Request, work: Awaitable[Answer]) -> Answer | None:
    """Await the answer. If the client disconnects first, cancel that and return None."""
    with anyio.CancelScope() as scope:
        left = asyncio.ensure_future(request.receive())
        left.add_done_callback(lambda _: scope.cancel())
        try:
            return await work
        finally:
            left.cancel()
    return None
