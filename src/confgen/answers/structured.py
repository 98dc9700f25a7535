"""Answers with a structure: JSON values, tool calls and code."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, NoReturn

from confgen.answers import replies

_OPENS = re.compile(r"""[{\[]([^{}\[\]"]*+[}\]])?""")
_INSIDE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[{}\[\]]', re.DOTALL)
_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}\[\]]|[^\s,:"{}\[\]]+', re.DOTALL)
_MOST_FIELDS = 200
_HAS_CALLS = re.compile(r'"tool_calls": ?\[\s*+\{')
_LONG_STRING = re.compile(r'("""|\'\'\'|`|<<(?=-?[\'"]?[A-Z]))')
_quoted = json.JSONEncoder(ensure_ascii=False).encode


def _not_json(name: str) -> NoReturn:
    raise ValueError(name)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    return found if len(found) == len(pairs) else _not_json("a repeated key")


decode = json.JSONDecoder(
    parse_float=Decimal, parse_constant=_not_json, object_pairs_hook=_object
).decode
UNREADABLE = (ValueError, AttributeError, LookupError, TypeError, RecursionError, ArithmeticError)


def canonical(value: Any) -> str:
    """JSON that is equal exactly if the values are: 1.0 is 1, but neither is true."""
    if isinstance(value, str):
        return _quoted(value)
    if isinstance(value, Mapping):
        pairs = (f"{_quoted(str(name))}: {canonical(value[name])}" for name in sorted(value))
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(canonical, value))}]"
    if isinstance(value, Decimal | float):
        number = Decimal(str(value))
        if abs(number.adjusted()) > 400:
            return str(number)
        digits = f"{number:f}" if number else "0"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return str(value) if type(value) is int else _quoted(value)


def json_answer(reply: str, fields: Sequence[str] = ()) -> str | None:
    """The reply's last JSON value, or its `fields`, in which "a.b" is the field b of a."""
    try:
        value = json_value(reply)
        return canonical({name: _field(value, name) for name in fields} if fields else value)
    except UNREADABLE:
        return None


def json_value(reply: str) -> Any:
    """Raises one of `UNREADABLE` if the last value is broken: an earlier one is only a draft."""
    with contextlib.suppress(ValueError):
        return decode(reply)
    if blocks := replies.code_blocks(reply):
        return decode(blocks[-1])
    spans = list(_bracketed(reply))
    # In prose, square brackets are more often a citation than an answer.
    return decode(([span for span in spans if "{" in span or '"' in span] or spans)[-1])


def field_spans(reply: str) -> list[tuple[str, tuple[int, int]]]:
    """Find where each field's value stands in a reply's last JSON object, as "a" or "a.b"."""
    *_, last = "", *(span for span in _bracketed(reply if ":" in reply else "") if "{" in span)
    spans, name, start = [], None, reply.rfind(last)
    within: list[tuple[str | None, int]] = []
    for token in _TOKEN.finditer(reply, start, start + len(last)):
        if token[2]:
            name = token[1][1:-1]
            continue
        if token[0] in "{[":
            within.append((name, token.start()))
        else:
            name, begins = within.pop() if token[0] in "}]" and within else (name, token.start())
            if None not in (path := [*(outer for outer, _ in within[1:]), name]):
                spans.append((".".join(map(str, path)), (begins, token.end())))
        name = None
    return spans if len(spans) <= _MOST_FIELDS else []


def _bracketed(reply: str) -> Iterator[str]:
    end = 0
    while opening := _OPENS.search(reply, end):
        depth, end = 0, opening.end() if opening[1] else len(reply)
        for token in () if opening[1] else _INSIDE.finditer(reply, opening.start()):
            depth += (token[0] in "{[") - (token[0] in "}]")
            if not depth:
                end = token.end()
                break
        yield reply[opening.start() : end]


def _field(value: Any, name: str) -> Any:
    for part in [name] if isinstance(value, dict) and name in value else name.split("."):
        value = value[part]
    return value


def output_of(message: Mapping[str, Any]) -> str:
    """A chat message's tool calls if it has any, else its text. `reasoning_content` is left out."""
    if calls := message.get("tool_calls"):
        return json.dumps({"tool_calls": calls}, ensure_ascii=False)
    return str(message.get("content") or "").strip()


def calls_tools(reply: str) -> bool:
    return reply.lstrip().startswith("{") and bool(_HAS_CALLS.search(reply))


def tool_calls(written: str) -> str | None:
    """Names and arguments without ids: of a message's calls, a list of calls, or one call."""
    try:
        given = decode(written)
        calls = given.get("tool_calls", [given]) if isinstance(given, dict) else given
        return canonical({"tool_calls": [_call(one) for one in calls]}) if calls else None
    except UNREADABLE:
        return None


def _call(call: Any) -> dict[str, Any]:
    function = call.get("function", call)
    name, arguments = function["name"], function["arguments"]
    if isinstance(arguments, str):
        arguments = decode(arguments or "{}")
    return {"name": name, "arguments": arguments}


def code(reply: str) -> str | None:
    """All the fenced blocks, since the last may be only a usage example; else the whole reply."""
    reply = reply.replace("\r\n", "\n")
    blocks = replies.code_blocks(reply)
    if blocks is None:
        return None
    found = ("\n".join(blocks) if blocks else reply).rstrip().lstrip("\n")
    return found or None


def without_layout(source: str) -> str:
    """Without blank lines, spaces at line ends, or the width of indents, outside long strings.

    Spaces within a line stay, since they have a meaning in some languages.
    """
    lines: list[tuple[int | None, str]] = []
    inside = None
    for line in source.split("\n"):
        began, bare = inside, line.lstrip(" ")
        for mark in _LONG_STRING.findall(line):
            # Where a here-document ends is not worked out, so all the rest stays as it is.
            inside = mark if inside is None else None if mark == inside != "<<" else inside
        if began:
            lines.append((None, line if inside else line.rstrip()))
        elif bare.strip():
            lines.append((len(line) - len(bare), bare if inside else bare.rstrip()))
    widths = sorted({width for width, _ in lines if width is not None})
    depth = {None: 0} | {width: place for place, width in enumerate(widths)}
    return "\n".join(" " * depth[width] + rest for width, rest in lines)
