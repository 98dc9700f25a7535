"""Anthropic's Messages."""

import json
from collections.abc import Iterator, Mapping
from typing import ClassVar

from confgen.completions import BrokenOff
from confgen.gateway.wire.wire import Json, Wire, chat_call, chat_content, named_events
from confgen.models.settings import Messages

_CLIENTS_TOOLS = ("custom", "bash", "text_editor", "computer", "memory")
_ENDINGS = {"length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}
_ROOM = 1024
_CACHE = {
    "cached_tokens": "cache_read_input_tokens",
    "cache_write_tokens": "cache_creation_input_tokens",
}


class AnthropicMessages(Wire):
    path, conversation = "messages", ("messages", "system")
    places: ClassVar[Mapping[str, str | None]] = {
        "max_completion_tokens": "max_tokens",
        "stop": "stop_sequences",
        "reasoning_effort": "output_config.effort",
        "response_format": "output_config.format",
    }

    def turns(self, body: Json) -> Messages:
        system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
        turns = system + body["messages"]
        return [{"role": one["role"], "content": chat_content(one["content"])} for one in turns]

    def why_once(self, body: Json) -> str | None:
        if body.get("container"):
            return "state on the server"
        kinds = (tool.get("type") or "custom" for tool in body.get("tools") or ())
        is_hosted = not all(kind.startswith(_CLIENTS_TOOLS) for kind in kinds)
        return "hosted tools" if is_hosted or body.get("mcp_servers") else None

    def question(self, asked: Json) -> Json | None:
        system = [turn["content"] for turn in asked["messages"] if turn["role"] == "system"]
        turns = [turn for turn in asked["messages"] if turn["role"] != "system"]
        limit = asked.get("max_tokens") or asked.get("max_completion_tokens") or _ROOM
        body = {"model": asked["model"], "messages": turns, "max_tokens": limit}
        return body | ({"system": system[0]} if system else {})

    def assembled(self, events: list[Json]) -> Json:
        reply, blocks = dict(events[0]["message"]), dict[int, Json]()
        for event in events:
            delta = event.get("delta", {})
            match event["type"]:
                case "content_block_start":
                    blocks[event["index"]] = dict(event["content_block"])
                case "content_block_delta":
                    block = blocks[event["index"]]
                    for name in {"text", "thinking", "partial_json"} & set(delta):
                        block[name] = block.get(name, "") + delta[name]
                case "message_delta":
                    counts = {name: one for name, one in event.get("usage", {}).items() if one}
                    reply |= delta | {"usage": reply.get("usage", {}) | counts}
        return reply | {"content": [*blocks.values()]}

    def completion(self, reply: Json) -> Json:
        if not (ending := reply["stop_reason"]):
            raise BrokenOff("The message did not end.")
        blocks, usage = reply["content"], reply.get("usage") or {}
        message = {
            "content": "".join(block["text"] for block in blocks if block["type"] == "text"),
            "reasoning": "".join(block.get("thinking", "") for block in blocks),
            "tool_calls": [
                chat_call(block["id"], block["name"], block.get("partial_json") or block["input"])
                for block in blocks
                if block["type"] == "tool_use"
            ],
        }
        cache = {ours: usage.get(theirs) or 0 for ours, theirs in _CACHE.items()}
        counts = {
            "prompt_tokens": usage.get("input_tokens", 0) + sum(cache.values()),
            "prompt_tokens_details": cache,
            "completion_tokens": usage.get("output_tokens", 0),
        }
        choice = {"message": message, "finish_reason": ending}
        return {"model": reply.get("model"), "choices": [choice], "usage": counts}

    def written(self, completion: Json, body: Json) -> Json:
        choices, usage = completion["choices"], completion["usage"]
        refused = choices[0]["message"].get("refusal") and "refusal"
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        return {
            "id": f"msg_{completion['id'].removeprefix('chatcmpl-')}",
            "type": "message",
            "role": "assistant",
            "model": completion["model"],
            "content": [block for choice in choices for block in _blocks(choice["message"])],
            "stop_reason": refused or _ENDINGS.get(choices[0]["finish_reason"], "end_turn"),
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.get("prompt_tokens", 0) - cached,
                "cache_read_input_tokens": cached,
                "output_tokens": usage.get("completion_tokens", 0),
            },
            "confgen": completion["confgen"],
        }

    def events(self, reply: Json, body: Json) -> str:
        return named_events(_events(reply))


def _blocks(message: Json) -> Iterator[Json]:
    if text := message.get("content") or message.get("refusal"):
        yield {"type": "text", "text": text}
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        yield {"type": "tool_use", "id": call["id"], "name": name, "input": arguments}


def _events(reply: Json) -> Iterator[tuple[str, Json]]:
    yield "message_start", {"message": reply | {"content": [], "stop_reason": None}}
    for index, block in enumerate(reply["content"]):
        blank: Json = {"text": ""} if "text" in block else {"input": {}}
        delta = {"type": "text_delta", "text": block.get("text")}
        if "input" in block:
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield "content_block_start", {"index": index, "content_block": block | blank}
        yield "content_block_delta", {"index": index, "delta": delta}
        yield "content_block_stop", {"index": index}
    ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield "message_delta", {"delta": ending, "usage": reply["usage"]}
    yield "message_stop", {}
