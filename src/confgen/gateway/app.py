"""A gateway's routes: the relay, its status, and the bare policy at /v1/select."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from fastapi import FastAPI, Response
from pydantic import BaseModel, ConfigDict

from confgen.core.policy import Policy
from confgen.errors import Error
from confgen.gateway.metrics import metrics
from confgen.gateway.relay import Relay
from confgen.http_server import add_page, new_app

_LARGEST_CONVERSATION = 32 << 20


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


def gateway_app(relay: Relay) -> FastAPI:
    model, task = relay.model, relay.task
    app = selecting_app(lambda: model.policy)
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

    async def models() -> dict[str, Any]:
        listed = {"id": task.stage.settings.name, "object": "model", "created": 0}
        own = {"owned_by": "confgen", "confgen": {"promise": model.promise}}
        return {"object": "list", "data": [listed | own]}

    if not relay.relays_others:
        app.get("/v1/models")(models)
    app.add_route("/v1/{path:path}", relay)  # type: ignore[arg-type]
    return app
