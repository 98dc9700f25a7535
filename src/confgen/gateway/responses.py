"""OpenAI's Responses API: a request as a chat request, and a chat completion as a response."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from confgen.gateway.admission import Outside

_STATEFUL = ("previous_response_id", "conversation", "background", "prompt")
_OF_NO_USE = ("include", "truncation", "max_tool_calls", "stream_options")
"""They concern only stored state and built-in tools."""
_ECHOED = ("instructions", "max_output_tokens", "metadata", "temperature", "top_p", "text")

Json = dict[str, Any]


def as_chat(body: Mapping[str, Any]) -> Json:
    for name in filter(body.get, _STATEFUL):
        raise Outside(f"Nothing is stored here for `{name}`. Send the whole conversation.", name)
    try:
        return _as_chat({k: v for k, v in body.items() if v is not None and k not in _OF_NO_USE})
    except (AttributeError, LookupError, TypeError) as error:
        raise Outside(
            f"The request does not have the Responses form: {error!r}.", "input"
        ) from None


def _as_chat(body: Json) -> Json:
    given, system = body.pop("input"), body.pop("instructions", None)
    messages = [{"role": "system", "content": system}] if system else []
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
        _add(item, messages)
    text, choice = body.pop("text", {}), body.get("tool_choice")
    form = text.get("format") or {}
    changed = {
        "max_completion_tokens": body.pop("max_output_tokens", None),
        "reasoning_effort": body.pop("reasoning", {}).get("effort"),
        "verbosity": text.get("verbosity"),
        "response_format": _nested(form) if form.get("type") == "json_schema" else form,
        "tools": [*map(_function, body.get("tools", ()))],
        "tool_choice": _function(choice) if isinstance(choice, dict) else choice,
    }
    return body | changed | {"messages": messages}


def _add(item: Json, messages: list[Json]) -> None:
    match item.get("type", "message"):
        case "message":
            messages.append({"role": item["role"], "content": _content(item["content"])})
        case "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            function = {"name": item["name"], "arguments": item["arguments"]}
            call = {"id": item["call_id"], "type": "function", "function": function}
            messages[-1].setdefault("tool_calls", []).append(call)
        case "function_call_output":
            content = _content(item["output"])
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": content})
        case "reasoning":
            pass  # A chat request has no place for it.
        case kind:
            raise Outside(f"An input of type {kind!r} cannot be passed on.", "input")


def _content(content: Any) -> Any:
    parts = [] if isinstance(content, str) else [*map(_part, content)]
    return parts[0]["text"] if [part["type"] for part in parts] == ["text"] else parts or content


def _part(part: Json) -> Json:
    rest = {name: one for name, one in part.items() if name != "type" and one is not None}
    match part["type"]:
        case "input_text" | "output_text" | "refusal":
            return {"type": "text", "text": rest.get("text", rest.get("refusal"))}
        case "input_image":
            detail = {"detail": rest["detail"]} if "detail" in rest else {}
            return {"type": "image_url", "image_url": {"url": rest["image_url"], **detail}}
        case "input_file":
            return {"type": "file", "file": rest}
    raise Outside(f"A part of type {part['type']!r} cannot be passed on.", "input")


def _function(tool: Json) -> Json:
    if tool["type"] != "function":
        raise Outside(f"Only functions can be passed on, not {tool['type']!r}.", "tools")
    return _nested(tool)


def _nested(flat: Json) -> Json:
    own = {name: one for name, one in flat.items() if name != "type" and one is not None}
    return {"type": flat["type"], flat["type"]: own}


def response(chat: Json, body: Mapping[str, Any]) -> Json:
    key, usage = chat["id"].removeprefix("chatcmpl-"), chat["usage"]
    cut = any(choice["finish_reason"] == "length" for choice in chat["choices"])
    status = "incomplete" if cut else "completed"
    items = (item for choice in chat["choices"] for item in _items(choice["message"]))
    return {
        "id": f"resp_{key}",
        "object": "response",
        "created_at": chat["created"],
        "model": chat["model"],
        "status": status,
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "output": [
            item | {"id": f"{item['id']}_{key}{place}", "status": status}
            for place, item in enumerate(items)
        ],
        **{name: body.get(name) for name in _ECHOED},
        "tools": body.get("tools") or [],
        "tool_choice": body.get("tool_choice") or "auto",
        "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
        "store": False,
        "usage": {
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage["total_tokens"],
        },
        "confgen": chat["confgen"],
    }


def _items(message: Json) -> Iterator[Json]:
    part: Json = {"type": "output_text", "text": message["content"], "annotations": []}
    if message["refusal"]:
        part = {"type": "refusal", "refusal": message["refusal"]}
    if message["refusal"] or message["content"] is not None:
        yield {"id": "msg", "type": "message", "role": "assistant", "content": [part]}
    for call in message.get("tool_calls", ()):
        yield {"id": "fc", "type": "function_call", "call_id": call["id"], **call["function"]}


def as_events(whole: Json) -> str:
    return "".join(
        f"event: response.{name}\n"
        f"data: {json.dumps({'type': f'response.{name}', 'sequence_number': place, **more})}\n\n"
        for place, (name, more) in enumerate(_events(whole))
    )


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
