"""A policy's answer in the form of a chat completion, whole or as a stream."""

import json
import secrets
import time
from collections.abc import Mapping
from itertools import count
from typing import Any

from confgen.completions import Reply
from confgen.run.answer import Answer

REFUSAL = "No answer was reliable enough to give."


def completion(model: str, answer: Answer) -> dict[str, Any]:
    """A choice for each picked reply, or one for all the claims, or else a refusal."""
    replies = answer.replies or (Reply(" ".join(answer.outputs)),)
    return {
        "id": f"chatcmpl-{answer.key.removeprefix('chatcmpl-')}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [*map(_choice, count(), replies if any(answer.outputs) else [None])],
        "usage": {
            "prompt_tokens": answer.prompt_tokens,
            "completion_tokens": answer.completion_tokens,
            "total_tokens": answer.prompt_tokens + answer.completion_tokens,
        },
        "confgen": {"picked": answer.selection.indices, **answer.described()},
    }


def _choice(index: int, reply: Reply | None) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": reply and reply.text}
    message["refusal"], ending = None if reply else REFUSAL, "stop"
    if reply and reply.tool_calls:
        message |= {"content": reply.text or None, "tool_calls": [*map(_call, reply.tool_calls)]}
        ending = "tool_calls"
    ending = "length" if reply and reply.ended == "length" else ending
    return {"index": index, "message": message, "finish_reason": ending, "logprobs": None}


def _call(call: Mapping[str, Any]) -> dict[str, Any]:
    """A provider's as it stands. A function of the user's may give just a name and arguments."""
    whole = {"id": f"call_{secrets.token_hex(12)}", "type": "function"}
    if "arguments" not in call:
        return whole | dict(call)
    given = call["arguments"]
    arguments = given if isinstance(given, str) else json.dumps(given)
    return whole | {"function": {"name": call.get("name"), "arguments": arguments}}


def as_events(whole: dict[str, Any], with_usage: bool) -> str:
    """Nothing is known to be picked until sampling stops, so each choice comes in one piece."""
    head = {name: whole[name] for name in ("id", "created", "model")} | {
        "object": "chat.completion.chunk"
    }
    chunks = []
    for choice in whole["choices"]:
        message = dict(choice["message"])
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [call | {"index": place} for place, call in enumerate(calls)]
        for delta, ending in ((message, None), ({}, choice["finish_reason"])):
            chunks.append(
                {"choices": [{"index": choice["index"], "delta": delta, "finish_reason": ending}]}
            )
    chunks[-1] |= {"confgen": whole["confgen"]}
    if with_usage:
        chunks.append({"choices": [], "usage": whole["usage"]})
    return "".join(f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
