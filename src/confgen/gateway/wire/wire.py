"""What the gateway knows of a protocol: where a request's text is, and a reply's answer.

Requests and replies pass through as they are. They are only read as chat messages and as a chat
completion, and a reply is written only where no provider sent one in the client's protocol.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

from confgen.models.settings import Messages

Json = dict[str, Any]
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
EVENT_END = re.compile(rb"\r?\n\r?\n")
_DATA = re.compile(rb"(?m)^data: ?(\{[^\r\n]*)")
_UNSET: tuple[Any, ...] = (None, "", [], {})
_BOOKKEEPING = (
    *("stream", "stream_options", "n", "confgen", "store", "user", "metadata"),
    *("safety_identifier", "prompt_cache_key", "prompt_cache_retention"),
)


class Wire(ABC):
    path: str
    takes_n = False
    conversation: tuple[str, ...]
    """The fields of a request that are no settings."""
    places: ClassVar[Mapping[str, str | None]] = {}
    """Where it has those settings that a chat request names otherwise; None if nowhere."""

    @abstractmethod
    def turns(self, body: Json) -> Messages:
        """Find a request's text, as chat messages."""

    @abstractmethod
    def why_once(self, body: Json) -> str | None:
        """Say why a request cannot be sampled twice or compared, if that is so."""

    @abstractmethod
    def assembled(self, events: list[Json]) -> Json:
        """Put a stream together into the whole reply."""

    @abstractmethod
    def completion(self, reply: Json) -> Json:
        """Read a reply as a chat completion."""

    @abstractmethod
    def written(self, completion: Json, body: Json) -> Json:
        """Write a chat completion as the reply to a request."""

    @abstractmethod
    def events(self, reply: Json, body: Json) -> str:
        """Write a whole reply as a stream."""

    def why_no_student(self, body: Json) -> str | None:
        """Say why only a provider can answer a request, if that is so."""
        return None

    def question(self, asked: Json) -> Json | None:
        """Rewrite a chat request of our own, if this protocol's providers may lack chat."""
        return None

    def logprobs(self, body: Json) -> Json:
        """Return the fields that ask for log-probabilities, unless the request does already."""
        return {}

    def usage(self, body: Json) -> Json:
        """Return the fields that ask for a reply's usage, unless it comes anyway."""
        return {}

    def narrow(self, data: Json, choice: int, hides_logprobs: bool) -> bool:
        """Take what the client did not ask for out of a reply or event. False if that is all."""
        return True

    def settings(self, body: Json) -> Json:
        """Find what bears on the answer, apart from the text, under chat's names."""
        left_out = (*self.conversation, *_BOOKKEEPING)
        found = {name: value for name, value in body.items() if name not in left_out}
        for name, place in self.places.items():
            outer, _, inner = (place or "").partition(".")
            if inner and isinstance(own := found.get(outer), dict):
                found[name], found[outer] = own.get(inner), {k: own[k] for k in own if k != inner}
            elif outer in found:
                found[name] = found.pop(outer)
        return {name: value for name, value in found.items() if value not in _UNSET}

    def with_settings(self, body: Json, settings: Mapping[str, Any]) -> Json:
        """Copy a request with these of chat's settings."""
        body = dict(body)
        for name, value in settings.items():
            outer, _, inner = (self.places.get(name, name) or "").partition(".")
            if outer:
                body[outer] = {**(body.get(outer) or {}), inner: value} if inner else value
        return body


def events_in(stream: bytes) -> list[Json]:
    return [json.loads(data) for data in _DATA.findall(stream)]


def edited_events(stream: bytes, edit: Any) -> bytes:
    """Apply `edit` to each event's data, in place. Those for which it is false are left out."""

    def edited(event: bytes) -> bytes:
        if not (found := _DATA.search(event)):
            return event + b"\n\n" * bool(event)
        if not edit(data := json.loads(found[1])):
            return b""
        return event[: found.start(1)] + compact(data) + event[found.end(1) :] + b"\n\n"

    return b"".join(map(edited, EVENT_END.split(stream)))


def compact(value: Any) -> bytes:
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return text.encode(errors="backslashreplace")  # Half of a surrogate pair stays an escape.


def named_events(events: Iterable[tuple[str, Json]]) -> str:
    lines = (f"event: {name}\ndata: {json.dumps({'type': name, **data})}" for name, data in events)
    return "".join(f"{line}\n\n" for line in lines)


def add_usage(data: Json, others: Iterable[Json]) -> None:
    """Add other calls' usage to that in a reply or an event, in place."""
    for holder in (data, data.get("response"), data.get("message")):
        if isinstance(holder, dict) and isinstance(holder.get("usage"), dict):
            for other in others:
                holder["usage"] = summed(holder["usage"], other)


def summed(usage: Json, other: Json) -> Json:
    def pairs() -> Iterator[tuple[str, Any]]:
        for name, more in other.items():
            own = usage.get(name)
            if isinstance(more, dict):
                yield name, summed(own, more) if isinstance(own, dict) else more
            elif {type(own), type(more)} <= {int, float}:
                yield name, own + more

    return usage | dict(pairs())


def chat_content(content: Any) -> Any:
    """Read a message's parts as chat's. What a tool was given or gave back counts as text."""

    def part(own: Json) -> Json:
        is_text = "text" in own or "tool" in own["type"] or "thinking" in own["type"]
        return {"type": "text", "text": own.get("text", str(own))} if is_text else own

    parts = [*map(part, content)] if isinstance(content, list) else []
    return parts[0]["text"] if [own["type"] for own in parts] == ["text"] else parts or content


def chat_call(id: Any, name: str, arguments: Any) -> Json:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}}
