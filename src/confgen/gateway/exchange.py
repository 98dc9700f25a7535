"""One client's request and the calls for it. The chosen reply goes back as it came."""

import json
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from urllib.parse import quote

import aiohttp
from pydantic_core import to_json

from confgen import loop
from confgen.completions import BrokenOff, Reply, is_refusal, replies_of
from confgen.credentials import shown_name
from confgen.errors import CallFailed
from confgen.gateway import requests
from confgen.gateway.client import Client, Headers, Whole
from confgen.gateway.keys import Keys
from confgen.gateway.upstreams import TimedOut, Upstreams, headers_of
from confgen.gateway.wire import wire as wires
from confgen.gateway.wire.chat import CHAT, completion_of
from confgen.gateway.wire.wire import MALFORMED, Json, Wire
from confgen.http_server import refusal
from confgen.models import failures
from confgen.models.breaker import Breaker
from confgen.models.calls import Calls
from confgen.models.model import Request
from confgen.run.answer import Answer
from confgen.run.execute import LOGGER, Answered, Failed, Outcome
from confgen.task.settings import STUDENT
from confgen.task.stage import Stage

ABSTAINED = "No answer was reliable enough to give."
_STAGE = b"x-confgen-stage"
_STREAM, _JSON = (b"content-type", b"text/event-stream"), (b"content-type", b"application/json")


@dataclass(frozen=True)
class Terms:
    """What all of a gateway's exchanges share."""

    upstreams: Upstreams
    keys: Keys
    last: Stage
    relays: bool
    """Whether the client's own request goes upstream, and not one from the task's prompt."""
    falls_back: bool
    """Whether the last stage answers if an earlier one fails."""
    fails_open: bool
    """Whether any reply of the last stage is better than an error."""
    running: loop.Background = field(default_factory=loop.Background)
    asks_for_usage: dict[str, bool] = field(default_factory=dict)
    """By stage, once one of its streams has come without. False if it refuses to be asked."""


@dataclass
class Call:
    stage: Stage
    wire: Wire
    steps: tuple[int, ...]
    hides_logprobs: bool = False
    hides_usage: bool = False
    response: Whole = field(default=Whole(0, [], b""))
    reply: Json = field(default_factory=dict)
    """The response's JSON, or that of its stream put together."""
    is_stream: bool = False


class Exchange:
    def __init__(self, terms: Terms, client: Client, wire: Wire, body: Json, given: Json) -> None:
        """`given` is the request as it came, and `body` that without our own field."""
        self.terms, self.client, self.wire, self.body = terms, client, wire, body
        self.takes_n = wire.takes_n or not terms.relays
        self.streams, self.caller = bool(body.get("stream")), terms.keys.of(client)
        self.why_no_student = wire.why_no_student(body) if terms.relays else None
        is_served = terms.last.provider.served
        self.has_good_key = not is_served or terms.keys.is_good(client, body.get("model"))
        self._calls: list[Call] = []
        self._errors: dict[BaseException, Whole] = {}
        self._encoded, self._streaming = (given, client.content), ""

    @property
    def has_begun(self) -> bool:
        return self.client.has_begun

    async def guarded(
        self, stage: Stage, work: Callable[[], Awaitable[list[Reply]]], calls: Calls
    ) -> list[Reply]:
        if stage.role == self.terms.last.role or not (stage.steps and self.terms.falls_back):
            return await work()
        breakers, key = calls.account.breakers, (stage.role, self.wire.path)
        if key not in breakers:
            breakers[key] = Breaker(str(stage.name), stage.settings.timeout, self.terms.running)
        return await breakers[key].call(work, lambda: self._streaming == stage.role)

    async def generate(self, stage: Stage, request: Request, calls: Calls) -> list[Reply]:
        call = Call(stage, CHAT, tuple(request.steps or ()))
        if not stage.provider.served:
            replies = await stage.model.generate(request)
            for step, reply in zip(call.steps, replies, strict=False):
                made = completion_of(stage.settings.name, [reply])
                self._calls.append(replace(call, steps=(step,), reply=made))
            return replies
        if self.terms.relays and request.steps is not None:
            return await self._relay(replace(call, wire=self.wire), request, calls)
        # A judge with no address of its own is with the client's provider.
        is_near = stage.steps or stage.settings.base_url in (
            None,
            self.terms.last.settings.base_url,
        )
        if self.terms.relays and is_near and (asked := self.wire.question(request.body())):
            return await self._metered(replace(call, wire=self.wire), asked, None, request, calls)
        # Only a call that is not scored may stream, since calibration saw no streams.
        streams = self.wire is CHAT and calls.certain in call.steps and not self.has_begun
        names = {"stream", "stream_options"} & set(self.body) if streams else ()
        body = request.body() | {name: self.body[name] for name in names}
        return await self._metered(call, body, None, request, calls)

    async def deliver(self, outcome: Outcome) -> None:
        if self.has_begun:
            return
        if isinstance(outcome, Answered):
            await self.client.respond(self._answer(outcome.answer))
        elif isinstance(outcome, Failed) and (whole := self._after_failure(outcome)):
            await self.client.respond(whole)

    async def _relay(self, call: Call, request: Request, calls: Calls) -> list[Reply]:
        """Send the client's request to a stage. If it refuses log-probabilities, go without."""
        stage, is_last = call.stage, call.stage.role == self.terms.last.role
        body = requests.for_stage(self.wire, self.body, stage, request, is_last)
        kind = stage.role, self.wire.path, bool(body.get("stream"))
        is_wanted = request.logprobs and kind not in calls.account.without_logprobs
        more = self.wire.logprobs(body) if is_wanted else {}
        call.hides_logprobs, sent = bool(more), body | more
        is_own_call = is_last and stage.steps.start in call.steps
        try:
            left_out = () if is_own_call else (b"idempotency-key",)
            replies = await self._metered(call, sent, left_out, request, calls)
        except CallFailed:
            if not (more and call.response.status in (400, 403, 422, 500, 501)):
                raise
            if b"logprob" not in call.response.content.lower():
                raise
            calls.account.without_logprobs.add(kind)
            return await self._relay(call, request, calls)
        is_cut = not is_last and any(reply.ended == "length" for reply in replies)
        if is_cut and requests.has_lower_limit(self.wire, self.body, body):
            # The client would have had more of it, so it is no answer.
            return [replace(one, text="") if one.ended == "length" else one for one in replies]
        return replies

    async def _metered(
        self,
        call: Call,
        body: Json,
        left_out: tuple[bytes, ...] | None,
        request: Request,
        calls: Calls,
    ) -> list[Reply]:
        """Make a call, and ask for its usage if need be: its text hides what reasoning costs."""
        asks, role = self.terms.asks_for_usage, call.stage.role
        wanted = call.wire.usage(body)
        call.hides_usage = bool(wanted and asks.get(role))
        if (sent := body | wanted if call.hides_usage else body) != self._encoded[0]:
            self._encoded = sent, to_json(sent) if self.terms.relays else wires.compact(sent)
        try:
            replies = await self._call(call, self._encoded[1], left_out, request, calls)
        except CallFailed:
            is_refused = call.response.status > 200 and b"stream_options" in call.response.content
            if not (call.hides_usage and is_refused and "stream_options" not in body):
                raise
            asks[role] = False
            return await self._metered(call, body, left_out, request, calls)
        if wanted and not call.reply.get("usage"):
            asks.setdefault(role, True)
        return replies

    async def _call(
        self,
        call: Call,
        content: bytes,
        left_out: tuple[bytes, ...] | None,
        request: Request,
        calls: Calls,
    ) -> list[Reply]:
        upstreams, is_anthropic = self.terms.upstreams, call.wire.path == "messages"
        sending = call.stage, call.wire.path, content, self.client, is_anthropic, left_out
        async with upstreams.open(*sending) as response:
            if call.stage.role == self.terms.last.role and call.steps:
                keys, model = self.terms.keys, self.body.get("model")
                error = b"" if response.ok else await response.read()
                keys.note(self.client, model, response.status, error)
                self.has_good_key = keys.is_good(self.client, model)
            call.is_stream = response.status == 200 and response.content_type == "text/event-stream"
            call.response = Whole(response.status, headers_of(response), b"")
            is_live = call.is_stream and calls.certain in call.steps and not self.has_begun
            if is_live:
                calls.account.health.heard(call.stage.role)
            content = await (self._stream(call, response) if is_live else response.read())
        call.response = call.response._replace(content=content)
        if response.status != 200:
            call.response = upstreams.of(call.stage, is_anthropic).without_secrets(call.response)
            if self.terms.relays or not _is_refusal(call.response):
                raise self._failure(call, request)
            replies = [Reply("", ended="refusal")] * len(request.seeds)  # As in calibration.
        else:
            try:
                whole = call.wire.assembled(wires.events_in(content)) if call.is_stream else None
                call.reply = whole or json.loads(content)
                replies = replies_of(call.wire.completion(call.reply))
            except (BrokenOff, *MALFORMED):
                raise self._failure(call, request) from None
        call.steps = call.steps[: len(replies)]  # A server may ignore `n`.
        self._calls.append(call)
        return [replace(one, model=one.model and shown_name(one.model)) for one in replies]

    async def _stream(self, call: Call, response: aiohttp.ClientResponse) -> bytes:
        """Pass a stream on as it comes, and return all of it."""
        self._streaming, edit = call.stage.role, self._edit(call, 0)
        await self.client.begin(200, call.response.headers + _own_headers(call))
        content, sent = bytearray(), 0
        async for chunk in response.content.iter_any():
            content += chunk
            if edit:
                ends = [sent, *(found.end() for found in wires.EVENT_END.finditer(content, sent))]
                chunk, sent = wires.edited_events(bytes(content[sent : ends[-1]]), edit), ends[-1]
            await self.client.write(chunk)
        await self.client.write(bytes(content[sent:]) if edit else b"", is_last=True)
        return bytes(content)

    def _failure(self, call: Call, request: Request) -> CallFailed:
        status, name = call.response.status, shown_name(call.stage.settings.name)
        text = call.response.content[:2000].decode(errors="replace")
        error: CallFailed = failures.of_status(name, status)
        if status == 200:
            error = failures.BrokenReply(f"{name} sent no whole reply.")
        elif len(request.seeds) > 1 and failures.may_be_about_n(status, text):
            error = failures.MaybeTooMany(str(error))
        self._errors[error] = call.response
        return error

    def _answer(self, answer: Answer) -> Whole:
        picked = answer.selection.indices if answer.replies else ()
        ours = {"picked": answer.selection.indices, **answer.described()}
        if answer.stage == STUDENT and not answer.calls:
            made = completion_of(STUDENT, answer.replies) | {"confgen": ours}
            return self._written(made, [(_STAGE, STUDENT.encode())])
        drawn = [call for call in self._calls if call.steps]
        if not any(answer.outputs) and drawn and not picked:
            # If no sample ended well, it is the model that refused or ran out of tokens.
            endings = [item.columns.get("ended") for item in answer.items]
            picked = (
                drawn[-1].steps[:1] if endings and set(endings) <= {"refusal", "length"} else ()
            )
        if len(picked) == 1:
            return self._reply(picked[0], ours)
        # A set, joined claims or an abstention, which only a task's own prompt gives.
        text = " ".join(answer.outputs) if not picked and any(answer.outputs) else None
        source = drawn[-1] if drawn else Call(self.terms.last, CHAT, ())
        made = completion_of(source.stage.settings.name, [Reply(text)] if text else [], ABSTAINED)
        found = [(own, step) for step in picked for own in drawn if step in own.steps]
        choices = [
            (own.reply or made)["choices"][own.steps.index(step) * bool(own.reply)] | {"index": at}
            for at, (own, step) in enumerate(found)
        ]
        made |= {"model": source.reply.get("model", made["model"])}
        made |= {"choices": choices or made["choices"], "confgen": ours}
        for usage in self._usages(source, None):
            made["usage"] = wires.summed(made["usage"], usage)
        return self._written(made, [])

    def _after_failure(self, failed: Failed) -> Whole | None:
        """Choose what the client gets in place of an answer. None if it is to be relayed once."""
        error, last = failed.error, self.terms.last.steps
        drawn = [step for call in self._calls for step in call.steps if step in last]
        if self.terms.fails_open and drawn:
            answers = [item.columns["answer"] for item in failed.items[last.start :]]
            (leader, _), *_ = Counter(filter(None, answers)).most_common(1) or [(None, 0)]
            step = last.start + answers.index(leader) if leader else min(drawn)
            return self._reply(step, {"calls": failed.calls.meter.calls, "promise": ""})
        may_be_ours = error not in self._errors or (
            isinstance(error, failures.MaybeTooMany)
            and failures.mentions_n(self._errors[error].content[:2000].decode(errors="replace"))
        )
        if self.terms.fails_open and may_be_ours and not isinstance(error, failures.Down):
            return None
        return self._errors.get(error) or failure_response(error)

    def _reply(self, step: int, ours: Json) -> Whole:
        """Return the reply that has this step, as its provider sent it."""
        call = next(call for call in self._calls if step in call.steps)
        response, edit = call.response, self._edit(call, call.steps.index(step))
        response = response._replace(headers=response.headers + _own_headers(call))
        if call.is_stream:
            content = wires.edited_events(response.content, edit) if edit else response.content
            return response._replace(content=content)
        if not call.reply:
            return response
        reply = json.loads(response.content) if response.status else dict(call.reply)
        if edit:
            edit(reply)
        reply["confgen"] = ours
        if not response.status or call.wire is not self.wire or self._wants_own_stream:
            return self._written(completion_of("", []) | reply, response.headers)
        return response._replace(content=wires.compact(reply))

    @property
    def _wants_own_stream(self) -> bool:
        return bool(self.body.get("stream")) and not self.terms.relays

    def _written(self, completion: Json, headers: Headers) -> Whole:
        reply = self.wire.written(completion, self.body)
        headers = [header for header in headers if header[0] != _JSON[0]]
        if self.body.get("stream"):
            return Whole(200, [*headers, _STREAM], self.wire.events(reply, self.body).encode())
        return Whole(200, [*headers, _JSON], wires.compact(reply))

    def _edit(self, call: Call, choice: int) -> Callable[[Json], bool] | None:
        """Make what turns a call's reply into the client's, unless that is nothing."""
        usages = self._usages(call, call)
        is_as_asked = not (usages or call.hides_logprobs or call.hides_usage or len(call.steps) > 1)
        if is_as_asked and self.terms.relays:
            return None
        return partial(_edited, call, choice, call.hides_logprobs or not self.terms.relays, usages)

    def _usages(self, like: Call, apart_from: Call | None) -> list[Json]:
        """List the usage of the calls to one call's model."""
        model = like.stage.settings.name
        calls = (call for call in self._calls if call.stage.settings.name == model)
        usages = (call.reply.get("usage") for call in calls if call is not apart_from)
        return [usage for usage in usages if isinstance(usage, dict)]


def failure_response(error: BaseException) -> Whole:
    """Say that there is no reply, where the provider has not said why."""
    LOGGER.warning("A request failed: %s", why := failures.without_text(error))
    return Whole.of(refusal(504 if isinstance(error, TimedOut) else 502, why))


def _edited(call: Call, choice: int, hides_logprobs: bool, usages: list[Json], data: Json) -> bool:
    if call.hides_usage and data.pop("usage", None) and not data.get("choices"):
        return False
    wires.add_usage(data, usages)
    return call.wire.narrow(data, choice, hides_logprobs)


def _own_headers(call: Call) -> Headers:
    return [(_STAGE, quote(name, " ,()/:").encode())] if (name := call.stage.name) else []


def _is_refusal(response: Whole) -> bool:
    try:
        return is_refusal(json.loads(response.content)["error"], response.status)
    except MALFORMED:
        return False
