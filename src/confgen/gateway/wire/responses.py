"""OpenAI's Responses."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from confgen.completions import BrokenOff
from confgen.gateway.wire.wire import Json, Wire, chat_call, chat_content, named_events
from confgen.models.settings import Messages

_STATEFUL = ("previous_response_id", "conversation", "background", "prompt")
_CLIENTS_TOOLS = {"function", "custom", "namespace"}
_ECHOED = ("instructions", "max_output_tokens", "metadata", "temperature", "top_p", "text")
_LOGPROBS = "message.output_text.logprobs"
_ENDINGS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_USAGE = {
    "prompt_tokens": "input_tokens",
    "prompt_tokens_details": "input_tokens_details",
    "completion_tokens": "output_tokens",
    "completion_tokens_details": "output_tokens_details",
    "total_tokens": "total_tokens",
}


class Responses(Wire):
    path = "responses"
    conversation = ("input", "instructions", "include", "truncation", "max_tool_calls")
    places: ClassVar[Mapping[str, str | None]] = {
        "max_completion_tokens": "max_output_tokens",
        "max_tokens": "max_output_tokens",
        "reasoning_effort": "reasoning.effort",
        "verbosity": "text.verbosity",
        "response_format": "text.format",
        "stop": None,
    }

    def turns(self, body: Json) -> Messages:
        given, system = body["input"], body.get("instructions")
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        turns = [_turn(item) for item in items if item.get("type") != "reasoning"]
        return [{"role": "system", "content": system}, *turns] if system else turns

    def why_once(self, body: Json) -> str | None:
        items = body["input"] if isinstance(body.get("input"), list) else ()
        if any(map(body.get, _STATEFUL)) or any(
            one.get("type") == "item_reference" for one in items
        ):
            return "state on the server"
        kinds = {tool.get("type") for tool in body.get("tools") or ()}
        return "hosted tools" if kinds - _CLIENTS_TOOLS else None

    def why_no_student(self, body: Json) -> str | None:
        if body.get("store") is not False:  # The next request may build on its id.
            return "they do not say store = false"
        return "they ask for log-probabilities" if not self.logprobs(body) else None

    def settings(self, body: Json) -> Json:
        found = super().settings(body)
        for name in {"response_format", "tool_choice", "tools"} & set(found):
            own = found[name]
            found[name] = [*map(_nested, own)] if isinstance(own, list) else _nested(own)
        return found

    def with_settings(self, body: Json, settings: Mapping[str, Any]) -> Json:
        flat = {
            name: [*map(_flat, own)] if isinstance(own, list) else _flat(own)
            for name, own in settings.items()
        }
        return super().with_settings(body, flat)

    def logprobs(self, body: Json) -> Json:
        included = body.get("include") or []
        return {} if _LOGPROBS in included else {"include": [*included, _LOGPROBS]}

    def narrow(self, data: Json, choice: int, hides_logprobs: bool) -> bool:
        if hides_logprobs:
            items = [*data.get("response", data).get("output", ()), data.get("item", {})]
            parts = (part for item in items for part in item.get("content") or ())
            for part in (data, data.get("part", {}), *parts):
                part |= {"logprobs": []} if part.get("logprobs") else {}
        return True

    def assembled(self, events: list[Json]) -> Json:
        reply: Json = events[-1]["response"]
        return reply

    def completion(self, reply: Json) -> Json:
        if reply.get("status", "completed") not in ("completed", "incomplete"):
            raise BrokenOff(reply.get("error") or "The response did not end.")
        items = reply["output"]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        message = {
            "content": "".join(part.get("text", "") for part in parts),
            "refusal": "".join(part.get("refusal", "") for part in parts),
            "tool_calls": [_call(item) for item in items if item["type"].endswith("_call")],
        }
        reason = (reply.get("incomplete_details") or {}).get("reason")
        choice = {
            "message": message,
            "finish_reason": "length" if reason == _ENDINGS["length"] else reason,
            "logprobs": {"content": [one for part in parts for one in part.get("logprobs") or ()]},
        }
        usage = reply.get("usage") or {}
        return {
            **{name: reply.get(name) for name in ("model", "service_tier")},
            "choices": [choice],
            "usage": {ours: usage[theirs] for ours, theirs in _USAGE.items() if theirs in usage},
        }

    def written(self, completion: Json, body: Json) -> Json:
        key, usage = completion["id"].removeprefix("chatcmpl-"), completion["usage"]
        endings = (_ENDINGS.get(choice["finish_reason"]) for choice in completion["choices"])
        status = "incomplete" if (reason := next(filter(None, endings), None)) else "completed"
        items = (item for choice in completion["choices"] for item in _items(choice["message"]))
        counts: Json = {theirs: usage.get(ours) or 0 for ours, theirs in _USAGE.items()}
        for name, blank in (
            ("input_tokens_details", {"cached_tokens": 0, "cache_write_tokens": 0}),
            ("output_tokens_details", {"reasoning_tokens": 0}),
        ):
            counts[name] = blank | (counts[name] or {})
        return {
            "id": f"resp_{key}",
            "object": "response",
            "created_at": completion["created"],
            "model": completion["model"],
            "status": status,
            "error": None,
            "incomplete_details": reason and {"reason": reason},
            "output": [
                item | {"id": f"{item['id']}_{key}{place}", "status": status}
                for place, item in enumerate(items)
            ],
            **{name: body.get(name) for name in _ECHOED},
            "tools": body.get("tools") or [],
            "tool_choice": body.get("tool_choice") or "auto",
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            "store": False,
            "usage": counts,
            "confgen": completion["confgen"],
        }

    def events(self, reply: Json, body: Json) -> str:
        return named_events(
            (f"response.{name}", {"sequence_number": place, **more})
            for place, (name, more) in enumerate(_events(reply))
        )


def _turn(item: Json) -> Json:
    if "role" in item:
        return {"role": item["role"], "content": chat_content(item["content"])}
    role = "user" if "output" in item else "assistant"
    return {
        "role": role,
        "name": item["type"],
        "content": chat_content(item.get("output", str(item))),
    }


def _call(item: Json) -> Json:
    arguments = item["arguments"] if "arguments" in item else {"input": item["input"]}
    name = ".".join(filter(None, (item.get("namespace"), item["name"])))
    return chat_call(item.get("call_id"), name, arguments)


def _nested(flat: Any) -> Any:
    """Chat keeps a tool's or a schema's own fields under the name of its type."""
    if not isinstance(flat, dict) or flat.get("type") not in ("function", "json_schema"):
        return flat
    own = {name: one for name, one in flat.items() if name != "type" and one is not None}
    return {"type": flat["type"], flat["type"]: own}


def _flat(nested: Any) -> Any:
    own = nested.get(str(nested.get("type"))) if isinstance(nested, dict) else None
    return {"type": nested["type"], **own} if isinstance(own, dict) else nested


def _items(message: Json) -> Iterator[Json]:
    part: Json = {"type": "output_text", "text": message.get("content"), "annotations": []}
    if message.get("refusal"):
        part = {"type": "refusal", "refusal": message["refusal"]}
    if message.get("refusal") or message.get("content") is not None:
        yield {"id": "msg", "type": "message", "role": "assistant", "content": [part]}
    for call in message.get("tool_calls") or ():
        yield {"id": "fc", "type": "function_call", "call_id": call["id"], **call["function"]}


def _events(whole: Json) -> Iterator[tuple[str, Json]]:
    begun: Json = whole | {"status": "in_progress", "output": [], "usage": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for place, item in enumerate(whole["output"]):
        at = {"output_index": place, "item_id": item["id"]}
        blank: Json = {"content": []} if "content" in item else {"arguments": ""}
        empty = item | blank | {"status": "in_progress"}
        yield "output_item.added", {"output_index": place, "item": empty}
        if "arguments" in item:
            yield "function_call_arguments.delta", at | {"delta": item["arguments"]}
            yield "function_call_arguments.done", at | {k: item[k] for k in ("name", "arguments")}
        for part in item.get("content", ()):
            kind, name = part["type"], "text" if "text" in part else "refusal"
            at |= {"content_index": 0}
            yield "content_part.added", at | {"part": part | {name: ""}}
            yield f"{kind}.delta", at | {"delta": part[name], "logprobs": []}
            yield f"{kind}.done", at | {name: part[name], "logprobs": []}
            yield "content_part.done", at | {"part": part}
        yield "output_item.done", {"output_index": place, "item": item}
    yield whole["status"], {"response": whole}
