"""Lays out conversations, tool calls and their images. Every field is shown, in either view."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from confgen.answers.structured import UNREADABLE, decode
from confgen.labels.images import Images
from confgen.labels.page.nodes import Node, code, visible

_SPEAKER = re.compile(r"\n?^(User|Assistant|System): ", re.MULTILINE)
_ROLES = ("system", "user", "assistant", "tool")
_TEXT_PARTS = ("text", "input_text", "output_text")
_IMAGE_PARTS = ("image", "image_url", "input_image")
_PAYLOADS = {"text", "image", "image_url", "source"}
_to_json = partial(json.dumps, ensure_ascii=False)


@dataclass(frozen=True)
class Layout:
    images: Images
    render: Callable[[str], list[Node]]
    """Turns a plain text into nodes: as written, or formatted."""

    def cell(self, text: str) -> list[Node]:
        """Lay out a cell as a conversation if it is one. Any other JSON is plain text."""
        if _SPEAKER.match(text):
            parts = _SPEAKER.split(text)
            return list(map(_turn, map(str.lower, parts[1::2]), map(self.render, parts[2::2])))
        with suppress(*UNREADABLE):
            if _is_conversation(value := _parse(text)):
                return list(self._content(value))
        return self.render(text)

    def _content(self, value: Any) -> Iterator[Node]:
        if isinstance(value, str):
            yield from self.render(value)
        elif not _is_conversation(value):
            yield code(_to_json(value, indent=2))
        else:
            for member in value if isinstance(value, list) else [value]:
                yield from self._fields(member)

    def _fields(self, rest: dict[str, Any]) -> Iterator[Node]:
        """Lay out the fields that have a meaning, and list the rest as JSON."""
        if isinstance(rest.get("role"), str):
            yield _turn(rest.pop("role"), list(self._fields(rest)))
            return
        if rest.get("type") in _TEXT_PARTS and rest.get("text"):
            del rest["type"]
            yield from self._content(rest.pop("text"))
        elif rest.get("type") in _IMAGE_PARTS:
            yield from self._images(rest)
        elif rest.get("name") and (field := next(filter(rest.get, ("arguments", "input")), None)):
            arguments = rest.pop(field)
            with suppress(*UNREADABLE):
                value = _parse(arguments) if isinstance(arguments, str) else arguments
                arguments = _to_json(value, indent=2)
            yield code(str(arguments), f"Calls {rest.pop('name')}")
        for name in filter(rest.get, ("reasoning_content", "reasoning", "thinking")):
            yield ["div", {"class": "reasoning"}, *self._content(rest.pop(name))]
        for name in filter(rest.get, ("messages", "content", "tool_calls", "function")):
            yield from self._content(rest.pop(name))
        if rest:
            yield ["small", {}, visible(_to_json(rest)[1:-1])]

    def _images(self, part: dict[str, Any]) -> Iterator[Node]:
        """Take each image that can be shown out of the part, at any depth."""
        for name, value in list(part.items()):
            prefix = f"data:{part.get('media_type')};base64," * (name == "data")
            if isinstance(value, dict):
                yield from self._images(value)
            elif source := self.images.source(f"{prefix}{value}"):
                part[name] = "(shown)" if source == f"{prefix}{value}" else value
                yield ["img", {"src": source, "alt": "An image"}]


def _parse(text: str) -> Any:
    """Read JSON. Raises if writing it again would change it: a repeated key, or 1.10 as 1.1."""
    decode(text)
    value = json.loads(text, parse_float=lambda digits: {repr(n := float(digits)): n}[digits])
    with suppress(*UNREADABLE):  # A table holds a list of messages as a list of JSON texts.
        if isinstance(value, list) and _is_conversation(messages := list(map(_parse, value))):
            return messages
    return value


def _is_conversation(value: Any) -> bool:
    """Tell messages, content parts and tool calls from other JSON."""
    if isinstance(value, list):
        return all(isinstance(member, dict) for member in value) and any(
            _is_conversation(member) or (member.get("role") and member.get("content"))
            for member in value
        )
    return isinstance(value, dict) and (
        (value.get("role") in _ROLES and "content" in value)
        or (value.get("type") in _TEXT_PARTS + _IMAGE_PARTS and bool(_PAYLOADS & set(value)))
        or value.get("type") in ("tool_use", "tool_result")
        or {"name", "arguments"} <= set(value)
        or any(_is_conversation(value.get(name)) for name in ("messages", "tool_calls", "function"))
    )


def _turn(speaker: str, nodes: list[Node]) -> Node:
    return ["div", {"class": "turn", "data-who": visible(speaker)}, *nodes]
