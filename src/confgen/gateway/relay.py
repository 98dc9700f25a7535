"""The gateway's door: it runs a request under the promise, or relays it once, as it is."""

import re
from contextlib import nullcontext

from pydantic_core import from_json, to_json
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from confgen.credentials import shown_name
from confgen.errors import CallFailed, Error
from confgen.gateway.admission import Outside, admit, check_calibrated, decisive
from confgen.gateway.client import Client, Whole
from confgen.gateway.exchange import Exchange, Terms, failure_response
from confgen.gateway.keys import Keys
from confgen.gateway.upstreams import Upstreams, headers_of
from confgen.gateway.wire.chat import CHAT
from confgen.gateway.wire.messages import AnthropicMessages
from confgen.gateway.wire.responses import Responses
from confgen.gateway.wire.wire import MALFORMED, Json, Wire
from confgen.models.failures import OfRelay, of_status, without_text
from confgen.online.fixed import FixedPolicy
from confgen.online.self_calibrating import SelfCalibrating
from confgen.run.execute import LOGGER, Failed
from confgen.task.inputs import normalized
from confgen.task.stage import Stage

WIRES = {wire.path: wire for wire in (CHAT, Responses(), AnthropicMessages())}
LARGEST_READ = 8_000_000
"""A larger request is relayed unread, since its text could take many times that in memory."""
_SEGMENTS = r"(?:/[\w:@+-][\w.:@+-]*)*"
_OPEN_TO_OUR_KEY = {
    "embeddings": re.compile("POST /embeddings"),
    "token counts": re.compile("POST /(?:messages/count_tokens|responses/input_tokens)"),
    "models": re.compile(f"GET /models{_SEGMENTS}", re.ASCII),
}
_ANY_PATH = re.compile(rf"\w+ {_SEGMENTS}", re.ASCII)


class Relay:
    """An ASGI application for all that is under /v1."""

    def __init__(self, model: FixedPolicy | SelfCalibrating, client_keys: bool) -> None:
        self.model, self.task = model, model.task
        task, fixed = model.task, model.runner if isinstance(model, FixedPolicy) else None
        self._returns_one = fixed is None or fixed.policy.selector.returns_one
        relays = bool(task.template.passthrough) and self._returns_one and task.kind == "answers"
        self.relays_others = bool(task.template.passthrough) and task.stage.provider.served
        is_of_full_run = not fixed or fixed.policy.rule.requirement.against_full_run
        fails_open = relays and self.relays_others and is_of_full_run
        judges = (
            task.all_stages[len(task.stages) :] if not fixed and task.is_judged_in_pairs else []
        )
        self.upstreams = Upstreams(task.stages, client_keys, judges)
        model.health.of_clients = (401, 403, 429) if client_keys else ()
        falls_back = fixed is None or fixed.falls_back
        keys = Keys(client_keys)
        self.terms = Terms(self.upstreams, keys, task.stage, relays, falls_back, fails_open)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        client = Client(scope, (await receive())["body"], receive, send)
        try:
            await client.unless_it_leaves(self._serve(client, scope["path"].removeprefix("/v1/")))
        except CallFailed as error:
            response = failure_response(error)
            if not client.has_begun:
                await client.respond(response)

    async def close(self) -> None:
        await self.terms.running.wind_up(0)
        await self.upstreams.close()

    async def _serve(self, client: Client, path: str) -> None:
        asked, keys = f"{client.scope['method']} /{path}", self.upstreams.client_keys
        paths = _OPEN_TO_OUR_KEY | ({"other paths": _ANY_PATH} if keys else {})
        if path in WIRES and client.scope["method"] == "POST":
            await self._generate(client, WIRES[path])
        elif self.relays_others and (
            found := [why for why in paths if paths[why].fullmatch(asked)]
        ):
            await self._once(client, path, found[0])
        else:
            hint = " With --client-keys, it relays any." if self.relays_others and not keys else ""
            raise HTTPException(404, f"The gateway does not serve this path.{hint}")

    async def _generate(self, client: Client, wire: Wire) -> None:
        if len(client.content) > LARGEST_READ and self.terms.fails_open:
            await self._once(client, wire.path, "too large")
            return
        given: Json = {}
        try:
            given = {**from_json(client.content, allow_inf_nan=False)}
            why = self._why_once(client, wire, given) if self.terms.fails_open else None
            admitted = None if why else self._admitted(wire, given)
        except MALFORMED as error:
            if not self.terms.fails_open:
                unreadable = Error("The request does not have its protocol's form.")
                raise error if isinstance(error, Error) else unreadable from None
            why = "outside the policy" if isinstance(error, Outside) else "unreadable"
            admitted = None
        body = {name: value for name, value in given.items() if name != "confgen"}
        if admitted:
            await self._answer(Exchange(self.terms, client, wire, body, given), *admitted)
        if not client.has_begun:
            if "confgen" in given or (body and "model" not in body):
                client.content = to_json({"model": self.task.stage.settings.name} | body)
            stage = self.task.stage_of(body.get("model"))
            await self._once(
                client, wire.path, why or "a fault of the gateway", stage, body.get("model")
            )

    async def _answer(self, exchange: Exchange, fields: Json, settings: Json) -> None:
        """Run a request under the promise. If our own code fails, it may stay unanswered."""
        try:
            await exchange.deliver(outcome := await self.model.answer(fields, settings, exchange))
            if not (exchange.has_begun and isinstance(outcome, Failed)):
                outcome.result()
        except Exception as error:
            if isinstance(error, Error) and not self.terms.fails_open:
                raise
            LOGGER.warning("The gateway failed on a request: %s", without_text(error))
            if not (self.terms.fails_open or exchange.has_begun):
                await exchange.client.respond(failure_response(error))

    def _why_once(self, client: Client, wire: Wire, body: Json) -> str | None:
        upstreams, is_anthropic = self.upstreams, wire.path == "messages"
        if self.task.stage_of(body.get("model")) is not self.task.stage:
            return "the cheap model"
        if not all(upstreams.is_with_last(stage, is_anthropic) for stage in self.task.stages):
            # The last stage could not go on from a response that is stored elsewhere.
            if wire.path == "responses" and body.get("store") is not False:
                return "store is not false"
            if upstreams.client_keys and not self.terms.keys.is_good(client, body.get("model")):
                return "a new key"
        return wire.why_once(body)

    def _admitted(self, wire: Wire, body: Json) -> tuple[Json, Json]:
        """Find a request's input and settings. Raises `Outside` if the promise has no such."""
        task, settings = self.task, wire.settings(body)
        if not self.terms.fails_open and wire.why_once(body) == "state on the server":
            raise Outside("Nothing is stored here. Send the whole conversation.", "input")
        fields = normalized(admit(body, wire.turns(body), task, self._returns_one), task)
        task.prompt(fields)
        if isinstance(self.model, SelfCalibrating) and self.terms.relays:
            if not isinstance(settings.get("model", ""), str):
                raise Outside("`model` must be a name.", "model")
            return fields, settings
        if wire.path == "messages" and not task.stage.sampling.limit:
            settings.pop("max_completion_tokens", None)  # That protocol always has one.
        check_calibrated(decisive(settings) if self.terms.fails_open else settings, task)
        return fields, {}

    async def _once(
        self, client: Client, path: str, why: str, stage: Stage | None = None, model: object = None
    ) -> None:
        """Pass a request on, and its response back as it comes."""
        self.model.ledger.new.relayed[why] += 1
        stage = stage if stage and stage.provider.served else self.task.stage
        is_anthropic = path.startswith("messages") or b"anthropic-version" in client.headers
        watching = self.model.health.watching(stage.role, name := stage.settings.name)
        # An error's status has gone to the client, and is raised only to be noted.
        try:
            with watching if path in WIRES else nullcontext():
                status = await self._pass_on(client, path, why, stage, is_anthropic)
                if path in WIRES and stage is self.task.stage:
                    self.terms.keys.note(client, model, status)
                if status >= 400:
                    raise of_status(shown_name(name), status)
        except OfRelay as error:
            if error.status is None:
                raise

    async def _pass_on(
        self, client: Client, path: str, why: str, stage: Stage, is_anthropic: bool
    ) -> int:
        async with self.upstreams.open(stage, path, client.content, client, is_anthropic) as reply:
            headers = [*headers_of(reply), (b"x-confgen-relayed", why.encode())]
            if reply.content_type != "text/event-stream" and (reply.content_length or 0) < 1 << 20:
                whole = Whole(reply.status, headers, await reply.read())
                own = self.upstreams.of(stage, is_anthropic)
                await client.respond(whole if reply.ok else own.without_secrets(whole))
            else:
                self.model.health.heard(stage.role)
                await client.begin(reply.status, headers)
                async for chunk in reply.content.iter_any():
                    await client.write(chunk)
                await client.write(b"", is_last=True)
        return reply.status
