"""A provider on loopback that speaks Chat Completions, Responses and Anthropic Messages.

Its replies are simulated. One function, `script`, maps each `Request` to a `Reply`, which belongs
to no protocol. The provider writes it in the protocol of the request, whole or streamed:

    with Provider(lambda request: Reply(f"I am {request.model}")).running() as provider:
        ...  # send requests to provider.url, which ends in /v1
        assert [request.model for request in provider.requests] == ["large", "small"]

    Reply(None, tool_calls=[("add", {"a": 2})], reasoning="Add them.")
    Reply("It i", ended="length", logprob=None)
    failure(429, code="rate_limit_exceeded", headers={"retry-after": "1"})
    Reply("One two", pause=(resume := threading.Event()))  # streams "One", then waits

The script is called once for each of chat's `n` choices. It also sees the requests to
/v1/embeddings, /v1/models and /v1/messages/count_tokens, where only a reply's `status`, `body`,
`headers` and `delay` count. Any other path is recorded and gets a 404.

Every id in a reply, and its `x-request-id` header, ends in one serial number that matches `SERIAL`.
Nothing else differs between two replies to the same request.

Run as a script, it prints its address and serves until its input closes; see `benchmark_reply`.
"""

import asyncio
import contextlib
import itertools
import json
import re
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from aiohttp import web

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
SERIAL = re.compile(r"fake\d{8}")
CREATED = 1_700_000_000


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict[str, str]
    """With names in lower case."""
    body: dict
    query: str = ""

    @property
    def model(self):
        return self.body.get("model")

    @property
    def wants_logprobs(self):
        included = self.body.get("include") or ()
        return bool(self.body.get("logprobs")) or "message.output_text.logprobs" in included


@dataclass(frozen=True)
class Reply:
    text: str | None = "Lima"
    tool_calls: Sequence[tuple[str, dict]] = ()
    """Each call's name and arguments."""
    reasoning: str | None = None
    """It comes with `signature`, except in chat, which has no place for one."""
    signature: str = "c2lnbmVk"
    refusal: str | None = None
    ended: str = "stop"
    """Or "length", or "content_filter". Tool calls and refusals change "stop" as needed."""
    logprob: float | None = -0.01
    """That of each word of `text`, sent only when asked for. With None, never sent."""
    input_tokens: int = 10
    """Including `cached_tokens`."""
    cached_tokens: int = 0
    output_tokens: int = 2
    """Including `reasoning_tokens`."""
    reasoning_tokens: int = 0
    usage: dict | None = None
    """Sent as it is, in place of the counts above."""
    status: int = 200
    body: dict | None = None
    """Sent as it is, in place of a reply that is built, and never streamed."""
    headers: dict[str, str] = field(default_factory=dict)
    delay: float = 0.0
    """Seconds before anything is sent."""
    pause: threading.Event | None = None
    """A stream waits after its first delta until this is set. A whole reply waits before it."""


def failure(status, message="It failed.", code=None, **more):
    """An error that both SDKs can read."""
    error = {"message": message, "type": "invalid_request_error", "param": None, "code": code}
    return Reply(status=status, body={"type": "error", "error": error}, **more)


def words(text):
    return re.findall(r"\s*\S+|\s+", text or "")


def logprobs(request, reply, text):
    if not request.wants_logprobs or reply.logprob is None:
        return []
    return [
        {"token": word, "logprob": reply.logprob, "bytes": list(word.encode()), "top_logprobs": []}
        for word in words(text)
    ]


def chat_choice(request, reply, serial, index):
    message = {"role": "assistant", "content": reply.text, "refusal": reply.refusal}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.tool_calls:
        message["tool_calls"] = [
            {
                "id": f"call_{index}_{number}_{serial}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for number, (name, arguments) in enumerate(reply.tool_calls)
        ]
    tokens = logprobs(request, reply, reply.text)
    ended = "tool_calls" if reply.tool_calls and reply.ended == "stop" else reply.ended
    return {
        "index": index,
        "message": message,
        "logprobs": {"content": tokens, "refusal": None} if tokens else None,
        "finish_reason": ended,
    }


def chat(request, replies, serial):
    first, output = replies[0], sum(reply.output_tokens for reply in replies)
    reasoning = sum(reply.reasoning_tokens for reply in replies)
    usage = first.usage or {
        "prompt_tokens": first.input_tokens,
        "completion_tokens": output,
        "total_tokens": first.input_tokens + output,
        "prompt_tokens_details": {"cached_tokens": first.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": reasoning},
    }
    return {
        "id": f"chatcmpl-{serial}",
        "object": "chat.completion",
        "created": CREATED,
        "model": request.model,
        "system_fingerprint": "fp_1",
        "choices": [chat_choice(request, reply, serial, k) for k, reply in enumerate(replies)],
        "usage": usage,
    }


def chat_deltas(choice):
    """Each delta, with its log-probabilities."""
    message, tokens = choice["message"], (choice["logprobs"] or {}).get("content")
    content = None if message["content"] is None else ""
    yield {"role": "assistant", "content": content, "refusal": None}, None
    for name in ("reasoning_content", "refusal"):
        yield from (({name: word}, None) for word in words(message.get(name)))
    for k, word in enumerate(words(message["content"])):
        yield {"content": word}, tokens and {"content": [tokens[k]], "refusal": None}
    for k, call in enumerate(message.get("tool_calls", ())):
        opened = call | {"index": k, "function": call["function"] | {"arguments": ""}}
        yield {"tool_calls": [opened]}, None
        for word in words(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": k, "function": {"arguments": word}}]}, None


def chat_events(request, whole):
    counted = (request.body.get("stream_options") or {}).get("include_usage")
    head = whole | {"object": "chat.completion.chunk", "usage": None}
    if not counted:
        del head["usage"]
    for choice in whole["choices"]:
        part = {"index": choice["index"], "delta": {}, "logprobs": None, "finish_reason": None}
        for delta, tokens in chat_deltas(choice):
            yield head | {"choices": [part | {"delta": delta, "logprobs": tokens}]}
        yield head | {"choices": [part | {"finish_reason": choice["finish_reason"]}]}
    if counted:
        yield head | {"choices": [], "usage": whole["usage"]}


def response(request, replies, serial):
    reply, output, content = replies[0], [], []
    status = "completed" if reply.ended == "stop" else "incomplete"
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        item = {"id": f"rs_{serial}", "type": "reasoning", "summary": summary}
        output.append(item | {"encrypted_content": reply.signature})
    if reply.text:
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        content.append(part | {"logprobs": logprobs(request, reply, reply.text)})
    if reply.refusal:
        content.append({"type": "refusal", "refusal": reply.refusal})
    if content:
        item = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "status": status}
        output.append(item | {"content": content})
    for number, (name, arguments) in enumerate(reply.tool_calls):
        item = {"id": f"fc_{number}_{serial}", "type": "function_call", "status": status}
        call = {"call_id": f"call_{number}_{serial}", "name": name}
        output.append(item | call | {"arguments": json.dumps(arguments)})
    usage = reply.usage or {
        "input_tokens": reply.input_tokens,
        "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": reply.output_tokens,
        "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
        "total_tokens": reply.input_tokens + reply.output_tokens,
    }
    reason = "max_output_tokens" if reply.ended == "length" else reply.ended
    return {
        "id": f"resp_{serial}",
        "object": "response",
        "created_at": CREATED,
        "model": request.model,
        "status": status,
        "error": None,
        "incomplete_details": None if status == "completed" else {"reason": reason},
        "output": output,
        "parallel_tool_calls": True,
        "previous_response_id": request.body.get("previous_response_id"),
        "tool_choice": request.body.get("tool_choice", "auto"),
        "tools": request.body.get("tools", []),
        "usage": usage,
    }


def part_events(part, place):
    kind, name = part["type"], "refusal" if part["type"] == "refusal" else "text"
    owner, stem = "content_part", kind
    if kind == "summary_text":
        owner, stem = "reasoning_summary_part", "reasoning_summary_text"
    tokens = part.get("logprobs")

    def scores(start, end):
        return {} if tokens is None else {"logprobs": tokens[start:end]}

    yield f"{owner}.added", place | {"part": part | {name: ""} | scores(0, 0)}
    for k, word in enumerate(words(part[name])):
        yield f"{stem}.delta", place | {"delta": word} | scores(k, k + 1)
    yield f"{stem}.done", place | {name: part[name]} | scores(0, None)
    yield f"{owner}.done", place | {"part": part}


def item_events(item, index):
    place = {"item_id": item["id"], "output_index": index}
    empty = {"content": [], "summary": [], "arguments": "", "status": "in_progress"}
    opened = item | {name: value for name, value in empty.items() if name in item}
    yield "output_item.added", {"output_index": index, "item": opened}
    for name in ("summary", "content"):
        for k, part in enumerate(item.get(name, ())):
            yield from part_events(part, place | {f"{name}_index": k})
    if "arguments" in item:
        for word in words(item["arguments"]):
            yield "function_call_arguments.delta", place | {"delta": word}
        yield "function_call_arguments.done", place | {"arguments": item["arguments"]}
    yield "output_item.done", {"output_index": index, "item": item}


def response_events(request, whole):
    empty = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    events = [(kind, {"response": whole | empty}) for kind in ("created", "in_progress")]
    for index, item in enumerate(whole["output"]):
        events += item_events(item, index)
    events.append((whole["status"], {"response": whole}))
    for number, (kind, fields) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def message(request, replies, serial):
    reply, content = replies[0], []
    if reply.reasoning:
        thinking = {"type": "thinking", "thinking": reply.reasoning}
        content.append(thinking | {"signature": reply.signature})
    if reply.text or reply.refusal:
        content.append({"type": "text", "text": reply.text or reply.refusal})
    for number, (name, arguments) in enumerate(reply.tool_calls):
        call = {"type": "tool_use", "id": f"toolu_{number}_{serial}", "name": name}
        content.append(call | {"input": arguments})
    stop = "refusal" if reply.refusal else "tool_use" if reply.tool_calls else "end_turn"
    ended = {"stop": stop, "length": "max_tokens", "content_filter": "refusal"}[reply.ended]
    usage = reply.usage or {
        "input_tokens": reply.input_tokens - reply.cached_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": reply.cached_tokens,
        "output_tokens": reply.output_tokens,
    }
    return {
        "id": f"msg_{serial}",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": content,
        "stop_reason": ended,
        "stop_sequence": None,
        "usage": usage,
    }


def block_deltas(block):
    """A block as it opens, and its deltas."""
    kind = block["type"]
    if kind == "tool_use":
        pieces = ["", *words(json.dumps(block["input"]))]
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        return block | {"input": {}}, deltas
    deltas = [{"type": f"{kind}_delta", kind: word} for word in words(block[kind])]
    if kind == "thinking":
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
        block = block | {"signature": ""}
    return block | {kind: ""}, deltas


def message_events(request, whole):
    empty = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    yield {"type": "message_start", "message": whole | empty}
    yield {"type": "ping"}
    for index, block in enumerate(whole["content"]):
        opened, deltas = block_deltas(block)
        yield {"type": "content_block_start", "index": index, "content_block": opened}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ended = {name: whole[name] for name in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": ended, "usage": whole["usage"]}
    yield {"type": "message_stop"}


def embeddings(request, replies, serial):
    data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
    usage = {"prompt_tokens": 1, "total_tokens": 1}
    return {"object": "list", "model": request.model, "data": data, "usage": usage}


def models(request, replies, serial):
    model = {"object": "model", "created": CREATED, "owned_by": "nobody"}
    return {"object": "list", "data": [model | {"id": name} for name in ("small", "large")]}


WHOLE = {
    CHAT: chat,
    RESPONSES: response,
    MESSAGES: message,
    "/v1/embeddings": embeddings,
    "/v1/models": models,
    "/v1/messages/count_tokens": lambda *_: {"input_tokens": 10},
}
EVENTS = {CHAT: chat_events, RESPONSES: response_events, MESSAGES: message_events}


def is_delta(event):
    """Whether an event of any protocol carries a piece of the reply."""
    if "choices" in event:
        deltas = [choice["delta"] for choice in event["choices"]]
        return any(value for delta in deltas for name, value in delta.items() if name != "role")
    return event["type"].endswith((".delta", "block_delta"))


async def wait_for(pause):
    while pause and not pause.is_set():
        await asyncio.sleep(0.005)


@dataclass
class Provider:
    script: Callable[[Request], Reply] = lambda request: Reply()
    """May be replaced while the provider runs."""
    record: bool = True
    ignores_n: bool = False
    """As many providers do, which then send one choice."""
    url: str = ""
    requests: list[Request] = field(default_factory=list)
    """In the order of their arrival."""
    serials: itertools.count = field(default_factory=itertools.count)

    async def answer(self, incoming):
        headers = {name.lower(): value for name, value in incoming.headers.items()}
        try:
            body = json.loads(await incoming.read() or "{}")
        except ValueError:
            return web.json_response(failure(400, "The body is not JSON.").body, status=400)
        request = Request(incoming.path, headers, body, incoming.query_string)
        if self.record:
            self.requests.append(request)
        if request.path not in WHOLE:
            return web.json_response(failure(404, "No such path.").body, status=404)
        count = (body.get("n") or 1) if request.path == CHAT and not self.ignores_n else 1
        replies = [self.script(request) for _ in range(count)]
        first, serial = replies[0], f"fake{next(self.serials):08}"
        headers = {"x-request-id": f"req_{serial}", "x-ratelimit-remaining-requests": "99"}
        headers |= first.headers
        await asyncio.sleep(first.delay)
        whole = first.body or WHOLE[request.path](request, replies, serial)
        if first.body or not body.get("stream") or request.path not in EVENTS:
            await wait_for(first.pause)
            return web.json_response(whole, status=first.status, headers=headers)
        stream = web.StreamResponse(headers={"content-type": "text/event-stream"} | headers)
        with contextlib.suppress(ConnectionError):
            await stream.prepare(incoming)
            for event in EVENTS[request.path](request, whole):
                name = f"event: {event['type']}\n" if "type" in event else ""
                await stream.write(f"{name}data: {json.dumps(event)}\n\n".encode())
                if first.pause and is_delta(event):
                    await wait_for(first.pause)
            await stream.write_eof(b"data: [DONE]\n\n" if request.path == CHAT else b"")
        return stream

    async def serve(self, listener, stop):
        app = web.Application(client_max_size=2**30)
        app.router.add_route("*", "/{path:.*}", self.answer)
        runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True
        )
        await runner.setup()
        await web.SockSite(runner, listener, backlog=1024).start()
        await asyncio.to_thread(stop.wait)
        await runner.cleanup()

    @contextlib.contextmanager
    def running(self):
        stop = threading.Event()
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
            thread = threading.Thread(target=lambda: asyncio.run(self.serve(listener, stop)))
            thread.start()
            try:
                yield self
            finally:
                stop.set()
                thread.join()


def benchmark_reply(request):
    """All models agree, except that "small" is wrong where the text starts with "Hard".

    Where it starts with "Slow", the reply takes 0.1 s.
    """
    text = request.body["messages"][-1]["content"] if request.path == CHAT else ""
    if request.model == "small" and text.startswith("Hard"):
        return Reply("It is Quito", logprob=-2.0)
    return Reply("It is Lima", delay=0.1 if text.startswith("Slow") else 0.0)


if __name__ == "__main__":
    with Provider(benchmark_reply, record=False).running() as provider:
        print(provider.url, flush=True)
        sys.stdin.read()
