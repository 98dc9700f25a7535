"""OpenTelemetry's GenAI spans, as OTLP JSON or as the console exporter prints them."""

from collections.abc import Iterator
from typing import Any

from confgen.estimate.logs import request
from confgen.estimate.logs.request import LoggedRequest, Skip, parsed, text_of
from confgen.gateway.wire.wire import Json, chat_call, chat_content

_CHATS = ("chat", "generate_content", "text_completion", "completion")
_SETTINGS = {"stop": "stop_sequences", "n": "choice.count"} | {
    name: name
    for name in (
        *("model", "temperature", "top_p", "top_k", "max_tokens", "seed", "reasoning_effort"),
        *("frequency_penalty", "presence_penalty"),
    )
}
_ADVICE = (
    "Content capture was off, or went to events. Set OTEL_SEMCONV_STABILITY_OPT_IN="
    "gen_ai_latest_experimental and OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only."
)


def spans(export: Json) -> Iterator[Json]:
    for resource in export["resourceSpans"]:
        for scope in resource.get("scopeSpans") or ():
            yield from scope.get("spans") or ()


def read(span: Json) -> LoggedRequest:
    own, status = parsed(span.get("attributes")) or {}, parsed(span.get("status")) or {}
    get = (_value({"kvlistValue": {"values": own}}) if isinstance(own, list) else own).get
    operation = get("gen_ai.operation.name") or get("llm.request.type")
    if not (operation in _CHATS if operation else get("gen_ai.completion.0.role")):
        raise Skip(request.OTHER, "No span has the gen_ai.operation.name of a chat.")
    code = status.get("code", status.get("status_code"))
    if get("error.type") or code in (2, "ERROR", "STATUS_CODE_ERROR"):
        raise Skip(request.FAILED)
    given = parsed(get("gen_ai.input.messages")) or _indexed(get, "gen_ai.prompt")
    outputs = parsed(get("gen_ai.output.messages")) or _indexed(get, "gen_ai.completion")
    if not (given and outputs):
        raise Skip(request.NO_CONTENT, _ADVICE)
    if system := parsed(get("gen_ai.system_instructions")):
        given = [
            {"role": "system", "parts" if isinstance(system, list) else "content": system},
            *given,
        ]
    body = {name: get(f"gen_ai.request.{theirs}") for name, theirs in _SETTINGS.items()}
    body["messages"] = [turn for message in given for turn in _turns(message)]
    tools = parsed(get("gen_ai.tool.definitions")) or _indexed(get, "llm.request.functions")
    body["tools"] = [*map(_tool, tools)]
    if schema := parsed(get("gen_ai.request.structured_output_schema")):
        whole = {"type": "json_schema", "json_schema": {"schema": schema}}
        body["response_format"] = schema if schema.get("type") in ("json_object", "text") else whole
    elif get("gen_ai.output.type") == "json":
        body["response_format"] = {"type": "json_object"}
    choice = {"message": _turns(outputs[0])[-1], "finish_reason": outputs[0].get("finish_reason")}
    usage = request.usage_of(
        get("gen_ai.usage.input_tokens") or get("gen_ai.usage.prompt_tokens"),
        get("gen_ai.usage.output_tokens") or get("gen_ai.usage.completion_tokens"),
        get("gen_ai.usage.cache_read.input_tokens"),
        get("gen_ai.usage.cache_creation.input_tokens"),
    )
    completion = {"choices": [choice], "usage": usage, "model": get("gen_ai.response.model")}
    time = span.get("startTimeUnixNano") or span.get("start_time")
    return request.logged(body, completion, get("gen_ai.usage.cost"), time, _ADVICE)


def _value(typed: Json) -> Any:
    """Unwrap OTLP's AnyValue."""
    for kind, value in typed.items():
        if kind == "kvlistValue":
            return {pair["key"]: _value(pair.get("value", {})) for pair in value.get("values", ())}
        if kind == "arrayValue":
            return [*map(_value, value.get("values", ()))]
        return int(value) if kind == "intValue" else value
    return None


def _turns(message: Json) -> list[Json]:
    """Write a message as chat's, where each result of a tool is a message of its own."""
    results, calls, parts = [], [], []
    for part in message.get("parts") or ():
        if part["type"] == "tool_call_response":
            result = text_of(part.get("response", part.get("result")))
            results.append({"role": "tool", "tool_call_id": part.get("id"), "content": result})
        elif part["type"] == "tool_call":
            calls.append(chat_call(part.get("id"), part["name"], part.get("arguments") or {}))
        elif part["type"] != "reasoning":
            parts.append(
                {"type": "text", "text": part["content"]} if part["type"] == "text" else part
            )
    turn = {"role": message.get("role", "assistant")}
    turn["content"] = chat_content(parts) or message.get("content")
    turn |= {"tool_calls": calls} if calls else {}
    turn |= {"tool_call_id": message["tool_call_id"]} if "tool_call_id" in message else {}
    return results if results and not (parts or calls) else [*results, turn]


def _tool(tool: Json) -> Json:
    if "function" in tool or tool.get("type", "function") != "function":
        return tool
    own = {name: parsed(value) for name, value in tool.items() if value and name != "type"}
    return {"type": "function", "function": own}


def _indexed(get: Any, prefix: str) -> list[Json]:
    """Collect attributes such as gen_ai.prompt.0.role, as older OpenLLMetry writes them."""
    names = ("role", "content", "finish_reason", "tool_call_id", "id", "name", "arguments")
    found: list[Json] = []
    while one := {
        k: value
        for k in (*names, "description", "parameters")
        if (value := get(f"{prefix}.{len(found)}.{k}"))
    }:
        calls = _indexed(get, f"{prefix}.{len(found)}.tool_calls")
        found.append(one | {"parts": [call | {"type": "tool_call"} for call in calls]})
    return found
