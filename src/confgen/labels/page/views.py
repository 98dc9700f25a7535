"""An item as the page shows it: conversations, content parts, tool calls, images and text."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from confgen.answers.kinds import AnswerKind
from confgen.answers.replies import without_reasoning
from confgen.answers.structured import UNREADABLE, calls_tools, decode
from confgen.core.data import Samples
from confgen.labels.images import Images
from confgen.labels.items import Items
from confgen.labels.page.markup import Node, code, marked, plain, rendered, visible

_SPEAKER = re.compile(r"^(User|Assistant|System): ", re.MULTILINE)
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal", "thinking")
_LONGEST_ANSWER = 300


@dataclass(frozen=True)
class Views:
    items: Items
    samples: Samples
    images: Images

    def panels(self, item: int) -> list[dict[str, Any]]:
        """Each part rendered, and raw. One that cannot be shown has a `problem`."""
        shown = self.items.shown([item]).row(0, named=True)
        if "output" in shown:
            shown["output"] = shown["output"] or ""
        panels = [self._panel(role, text) for role, text in shown.items() if text is not None]
        if panels and panels[-1]["role"] == "output" and not panels[-1]["is_image"]:
            self._mark_answer(panels[-1], item, shown["output"])
        return panels

    def _panel(self, role: str, text: str) -> dict[str, Any]:
        image, problem = self.images.source(text), self.images.problem(role, text)
        is_code = role in ("output", "reference") and self.samples.kind.kind == "code"
        nodes = [_image(image)] if image else list(self._value(text, is_code))
        raw = nodes if image else [plain(text)]
        return {
            "role": role,
            "nodes": nodes,
            "raw": raw,
            "is_image": bool(image),
            "problem": problem,
        }

    def _mark_answer(self, panel: dict[str, Any], item: int, output: str) -> None:
        kind: AnswerKind = self.samples.kind
        if (kind.kind in ("text", "code") and not kind.in_column) or calls_tools(output):
            return
        answer = self.samples.cell("answer", item) if kind.needs_column else kind.read(output)
        said = "" if answer is None else visible(str(answer).strip())
        if said == output.strip() or len(said) > _LONGEST_ANSWER:
            return
        panel["answer"] = rendered(said, is_formula=kind.kind == "math") if said else []
        if said:
            marked(panel["nodes"], said)

    def _value(self, text: str, is_code: bool = False) -> Iterator[Node]:
        if _SPEAKER.match(text):
            parts = _SPEAKER.split(text)[1:]
            for who, said in zip(parts[::2], parts[1::2], strict=True):
                yield _turn(who.lower(), *_text(said.strip()))
            return
        nodes = None
        if text.lstrip()[:1] in ("[", "{"):
            with suppress(*UNREADABLE):
                value = decode(text)
                nodes = list(self._structure(value)) if _is_talk(_unpacked(value)) else None
                nodes = nodes or ([_json(value)] if isinstance(value, dict) else None)
        yield from nodes or _text(text, is_code)

    def _structure(self, value: Any) -> Iterator[Node]:
        """Whatever has no meaning here is shown as JSON, so that no field is lost."""
        value = _unpacked(value)
        if isinstance(value, str):
            yield from _text(value)
        elif isinstance(value, list):
            for member in value:
                yield from self._structure(member)
        elif isinstance(value, Mapping):
            yield from self._record({k: v for k, v in value.items() if v is not None})
        elif value is not None:
            yield _json(value)

    def _record(self, rest: dict[str, Any]) -> Iterator[Node]:
        if "role" in rest:
            yield _turn(str(rest.pop("role")), *self._record(rest))
            return
        kind = rest.get("type")
        if kind in _TEXT_PARTS and (name := next(iter({"text", kind} & set(rest)), None)):
            nodes = list(self._structure(rest.pop(name)))
            yield from [_reasoning(*nodes)] if rest.pop("type") == "thinking" else nodes
        elif kind in ("image", "image_url", "input_image") and (image := self._image_in(rest)):
            yield _image(image)
            return
        elif {"name", "arguments"} <= set(rest) or kind == "tool_use":
            arguments = rest.pop("arguments" if "arguments" in rest else "input", {})
            with suppress(*UNREADABLE):
                arguments = decode(arguments)
            yield _json(arguments, visible(f"Calls {rest.pop('name', '')}"))
        for name in ("reasoning_content", "reasoning"):
            if name in rest:
                yield _reasoning(*self._structure(rest.pop(name)))
        for name in ("messages", "content", "tool_calls", "function"):
            yield from self._structure(rest.pop(name, None))
        if rest.get("type") in ("function", "function_call", "tool_use", "message"):
            del rest["type"]
        if rest:
            yield ["small", {}, visible(_dumps(rest, None)[1:-1])]

    def _image_in(self, part: dict[str, Any]) -> str | None:
        place = part.get("image_url") or part.get("source") or part.get("image")
        if isinstance(place, Mapping):
            place = place.get("url") or f"data:{place.get('media_type')};base64,{place.get('data')}"
        return self.images.source(str(place)) if len(part) == 2 else None


def _unpacked(value: Any) -> Any:
    """A table holds a list of messages as a list of JSON texts."""
    if isinstance(value, list) and all(isinstance(one, str) and one[:1] == "{" for one in value):
        with suppress(*UNREADABLE):
            return [decode(one) for one in value]
    return value


def _is_talk(value: Any) -> bool:
    """Whether it is made of messages, content parts or tool calls, and is no JSON answer."""
    if isinstance(value, list):
        return bool(value) and all(
            isinstance(one, dict) and (_is_talk(one) or "type" in one) for one in value
        )
    names = set(value)
    return bool(names & {"messages", "tool_calls"}) or {"role", "content"} <= names


def _text(text: str, is_code: bool = False) -> list[Node]:
    said = without_reasoning(text)
    if said == text or not text.endswith(said):
        return rendered(text, is_code)
    return [_reasoning(plain(text.removesuffix(said).strip())), *rendered(said, is_code)]


def _turn(who: str, *nodes: Node) -> Node:
    return ["div", {"class": "turn", "data-who": visible(who)}, *nodes]


def _reasoning(*nodes: Node) -> Node:
    return ["div", {"class": "reasoning"}, *nodes]


def _image(source: str) -> Node:
    return ["img", {"src": source, "alt": "An image"}]


def _json(value: Any, caption: str = "") -> Node:
    return code(_dumps(value, 2), caption)


def _dumps(value: Any, indent: int | None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent, default=_number)


def _number(decimal: Any) -> Any:
    """Digits that a float would lose are kept, as text."""
    return number if type(decimal)(repr(number := float(decimal))) == decimal else str(decimal)
