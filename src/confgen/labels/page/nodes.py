"""What the page builds: a node is a text, or [tag, attributes, *children].

No tag or attribute name comes from users' or models' text, so nothing in it can run or load.
"""

import re
import unicodedata
from typing import Any

Node = str | list[Any]

_NOT_ASCII = re.compile(r"[^\n\t -~]+")
_JOINERS = "\u200c\u200d\ufe0f"
_BLANKS = re.compile("[\u034f\u115f\u1160\u2800\u3164\uffa0\ufe00-\ufe0f\U000e0100-\U000e01ef]")


def visible(text: str) -> str:
    """Spell out invisible characters, except the joiners that scripts and emoji need."""

    def spell_out(run: re.Match[str]) -> str:
        parts, in_a_row = [], 2
        for char in run[0]:
            hidden = unicodedata.category(char) in ("Cc", "Cf", "Cs") or _BLANKS.match(char)
            in_a_row = in_a_row + 1 if hidden else 0
            joins = char in _JOINERS and in_a_row <= 2
            parts.append(f"⟨U+{ord(char):04X}⟩" if hidden and not joins else char)
        return "".join(parts)

    return _NOT_ASCII.sub(spell_out, text.replace("\r\n", "\n"))


def as_written(text: str) -> Node:
    """Give each line a node, so that it can have its own direction and indentation."""
    return ["pre", {}, *(["span", {}, line] for line in visible(text).splitlines(keepends=True))]


def code(text: str, caption: str = "") -> Node:
    return ["figure", {}, ["figcaption", {}, visible(caption)], as_written(text)]


def mark_last(nodes: list[Node], answer: str) -> bool:
    """Highlight the answer where it last stands in the nodes. Returns whether it was found."""
    whole = re.compile(rf"(?<![\w.]){re.escape(answer)}(?!\w|\.\d)")
    for at, node in reversed(list(enumerate(nodes))):
        if isinstance(node, list):
            if node[0] != "math" and mark_last(children := node[2:], answer):
                node[2:] = children
                return True
        elif found := list(whole.finditer(node)):
            start, end = found[-1].span()
            nodes[at : at + 1] = node[:start], ["mark", {}, answer], node[end:]
            return True
    return False
