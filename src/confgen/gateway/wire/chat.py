"""OpenAI's Chat Completions."""

import json
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any

from confgen.completions import BrokenOff, Reply
from confgen.gateway.wire.wire import Json, Wire, chat_call
from confgen.models.settings import Messages

_TEXTS = ("content", "refusal", "reasoning_content", "reasoning")


class Chat(Wire):
    path, takes_n, conversation = "chat/completions", True, ("messages",)

    def turns(self, body: Json) -> Messages:
        messages: Messages = body["messages"]
        return messages

    def why_once(self, body: Json) -> str | None:
        if body.get("n") not in (None, 1):
            return "several choices"
        if body.get("audio") or set(body.get("modalities") or ()) - {"text"}:
            return "audio or images"
        kinds = {tool.get("type") for tool in body.get("tools") or ()} - {"function", "custom"}
        return "hosted tools" if kinds or "web_search_options" in body else None

    def logprobs(self, body: Json) -> Json:
        return {} if body.get("logprobs") else {"logprobs": True}

    def usage(self, body: Json) -> Json:
        options = body.get("stream_options") or {}
        if not body.get("stream") or not isinstance(options, dict) or "include_usage" in options:
            return {}
        return {"stream_options": options | {"include_usage": True}}

    def narrow(self, data: Json, choice: int, hides_logprobs: bool) -> bool:
        if not (choices := data.get("choices")):
            return True
        own = [one for place, one in enumerate(choices) if one.get("index", place) == choice]
        for one in own:
            one |= {"index": 0} if choice else {}
            one |= {"logprobs": None} if hides_logprobs and "logprobs" in one else {}
        data["choices"] = own
        return bool(own or data.get("usage"))

    def assembled(self, events: list[Json]) -> Json:
        whole, parts = dict[str, Any](), dict[int, list[Json]]()
        for event in events:
            whole |= {name: value for name, value in event.items() if value}
            for part in event.get("choices") or ():
                parts.setdefault(part.get("index", 0), []).append(part)
        return whole | {"choices": [_joined(parts[index]) for index in sorted(parts)]}

    def completion(self, reply: Json) -> Json:
        return reply

    def written(self, completion: Json, body: Json) -> Json:
        return completion

    def events(self, reply: Json, body: Json) -> str:
        head = {name: reply[name] for name in reply if name not in ("choices", "usage", "confgen")}
        chunks: list[Json] = []
        for index, choice in enumerate(reply["choices"]):
            message = {"role": "assistant"} | choice.get("message", {})
            if calls := message.get("tool_calls"):
                message["tool_calls"] = [call | {"index": at} for at, call in enumerate(calls)]
            for delta, ending in ((message, None), ({}, choice["finish_reason"])):
                chunks += [{"choices": [{"index": index, "delta": delta, "finish_reason": ending}]}]
        chunks[-1] |= {"confgen": reply["confgen"]}
        if isinstance(options := body.get("stream_options"), dict) and options.get("include_usage"):
            chunks.append({"choices": [], "usage": reply.get("usage")})
        head["object"] = "chat.completion.chunk"
        return "".join(f"data: {json.dumps(head | one)}\n\n" for one in chunks) + "data: [DONE]\n\n"


CHAT = Chat()


def _joined(parts: list[Json]) -> Json:
    """Put one choice together from its chunks."""
    if not (ending := next(filter(None, (one.get("finish_reason") for one in parts[::-1])), None)):
        raise BrokenOff("The stream ended early.")
    deltas, calls = [one.get("delta") or {} for one in parts], dict[int, Json]()
    message: Json = {name: "".join(one.get(name) or "" for one in deltas) for name in _TEXTS}
    for call in (call for delta in deltas for call in delta.get("tool_calls") or ()):
        own = calls.setdefault(call.get("index", len(calls)), chat_call(call.get("id"), "", ""))
        for name in ("name", "arguments"):
            own["function"][name] += call["function"].get(name) or ""
    tokens = [token for one in parts for token in (one.get("logprobs") or {}).get("content") or ()]
    message["tool_calls"] = [*calls.values()]
    return {"message": message, "finish_reason": ending, "logprobs": {"content": tokens}}


def completion_of(model: str, replies: Sequence[Reply], refusal: str | None = None) -> Json:
    """Write replies that no provider sent as they are. With none, it is that refusal."""
    choices = [_choice(reply) for reply in replies] or [_choice(Reply(""), refusal)]
    prompt = sum(reply.prompt_tokens for reply in replies)
    tokens = sum(reply.tokens for reply in replies)
    usage = {"prompt_tokens": prompt, "completion_tokens": tokens, "total_tokens": prompt + tokens}
    head = {"object": "chat.completion", "created": int(time.time()), "model": model}
    return {"id": f"chatcmpl-{secrets.token_hex(12)}", **head, "choices": choices, "usage": usage}


def _choice(reply: Reply, refusal: str | None = None) -> Json:
    message: Json = {"role": "assistant", "content": reply.text or None, "refusal": refusal}
    ending = {"length": "length", "refusal": "content_filter"}.get(reply.ended, "stop")
    if reply.tool_calls:
        message["tool_calls"] = [*map(_call, reply.tool_calls)]
        ending = "tool_calls" if ending == "stop" else ending
    return {"index": 0, "message": message, "finish_reason": ending, "logprobs": None}


def _call(call: Mapping[str, Any]) -> Json:
    """A function of the user's may give just a name and arguments."""
    whole = chat_call(f"call_{secrets.token_hex(12)}", call.get("name", ""), call.get("arguments"))
    return whole if "arguments" in call else whole | dict(call)
