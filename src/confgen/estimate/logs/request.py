"""A logged request and its reply, read as the gateway would have read them."""

import json
import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from confgen.completions import Reply, replies_of
from confgen.gateway.wire.chat import CHAT
from confgen.gateway.wire.messages import AnthropicMessages
from confgen.gateway.wire.responses import Responses
from confgen.gateway.wire.wire import Json, Wire
from confgen.models.settings import Messages

Skipped = Counter[str]
"""How many records were left out, for each reason."""
FAILED, OTHER, CACHED = "failed calls", "not chat requests", "cache hits"
NO_CONTENT, UNREADABLE = "request or reply not logged", "unreadable records"
RESPONSES, ANTHROPIC = Responses(), AnthropicMessages()
_ITEMS = ("message", "function_call", "custom_tool_call", "reasoning")


@dataclass(frozen=True)
class LoggedRequest:
    messages: Messages
    settings: dict[str, Any]
    """Under chat's names, with "model" if the log names one."""
    reply: Reply
    cost: float | None
    """In US dollars, as logged."""
    time: float | None
    """In seconds since 1970."""
    why_once: str | None
    """Why the gateway could only relay it, if that is so."""


class Skip(Exception):
    """A record is no answered request."""

    def __init__(self, reason: str, advice: str = "") -> None:
        self.reason, self.advice = reason, advice


def logged(
    body: Json, completion: Json, cost: Any, time: Any, advice: str, wire: Wire | None = None
) -> LoggedRequest:
    """Read a request's body and its chat completion. `advice` says how to get content logged."""
    wire = wire or _wire_of(body)
    if not body.get(wire.conversation[0]):
        raise Skip(NO_CONTENT, advice)
    messages, reply = wire.turns(body), replies_of(completion)[0]
    if not is_conversation(messages):
        raise Skip(UNREADABLE)
    if not (reply.text or reply.tool_calls) and reply.ended == "stop":
        raise Skip(NO_CONTENT, advice)
    settings, cost = wire.settings(body), number(cost)
    return LoggedRequest(messages, settings, reply, cost, seconds(time), wire.why_once(body))


def _wire_of(body: Json) -> Wire:
    if "messages" not in body:
        return RESPONSES
    is_anthropic = "system" in body or any("input_schema" in one for one in body.get("tools") or ())
    return ANTHROPIC if is_anthropic else CHAT


def is_conversation(value: Any) -> bool:
    turns = value if isinstance(value, list) else ()
    return bool(turns) and all(isinstance(turn, dict) and "role" in turn for turn in turns)


def _is_responses_item(turn: Json) -> bool:
    parts = content if isinstance(content := turn.get("content"), list) else ()
    return "role" not in turn or any(part["type"].endswith("put_text") for part in parts)


def body_of(given: Any) -> Json:
    """Make a request from what was logged for it: a body, a list of messages, or a text."""
    match value := parsed(given):
        case {"messages": [{"role": _}, *_]} | {"input": [{"role": _}, *_]}:
            return dict(value)
        case {"input": str()} if "model" in value or "tools" in value:
            return dict(value)
        case [{"role": _}, *_]:
            return {"input" if any(map(_is_responses_item, value)) else "messages": value}
    text = text_of(given)
    return {"messages": [{"role": "user", "content": text}] if text.strip() else []}


def completion_of(given: Any) -> Json:
    """Make a chat completion from a reply in any protocol, from its message, or from a text."""
    match value := parsed(given):
        case {"choices": [{"message": dict()}, *_]}:
            return dict(value)
        case {"object": "response"}:
            return RESPONSES.completion(value)
        case {"stop_reason": _, "content": list()}:
            return ANTHROPIC.completion(value)
        case {"type": kind, "id": _} | [{"type": kind, "id": _}, *_] if kind in _ITEMS:
            return RESPONSES.completion({"output": value if isinstance(value, list) else [value]})
        case ({"role": "assistant"} as message) | [{"role": "assistant"} as message, *_]:
            return {"choices": [{"message": message}]}
    return {"choices": [{"message": {"content": text_of(given)}}]}


def usage_of(prompt: Any, completion: Any, cached: Any = None, written: Any = None) -> Json:
    """Write token counts as chat's `usage`. Those of the cache are among the prompt's."""
    usage: Json = {"prompt_tokens": int(prompt or 0), "completion_tokens": int(completion or 0)}
    if cached or written:
        cache = {"cached_tokens": int(cached or 0), "cache_write_tokens": int(written or 0)}
        usage["prompt_tokens_details"] = cache
    return usage if prompt or completion else {}


def parsed(cell: Any) -> Any:
    """Decode a text that holds a JSON list or object. Anything else stays as it is."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(cell)
    return cell


def number(cell: Any) -> float | None:
    """Read a cost or a count. What is no finite number is unknown."""
    try:
        return found if math.isfinite(found := float(cell)) else None
    except (ValueError, TypeError):
        return None


def text_of(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if cell is None or cell != cell:  # pandas writes NaN for an empty cell.
        return ""
    return json.dumps(cell, ensure_ascii=False, default=str)


def seconds(time: Any) -> float | None:
    """Read an ISO 8601 time, in UTC if it names no zone, or one since 1970 in s, ms, µs or ns."""
    if count := number(time):
        return next((count / k for k in (1, 1e3, 1e6, 1e9) if 1e9 < count / k < 1e10), None)
    with suppress(ValueError):
        moment = datetime.fromisoformat(str(time).strip().replace("/", "-"))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
