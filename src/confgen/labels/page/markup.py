"""Markdown, maths and code as a tree that the page builds, element by element.

A node is a text, or [tag, attributes, *children]. No tag or attribute comes from the text, and
there are no links or images, so nothing can run or load. What would lose a character stays raw.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.tree import SyntaxTreeNode

from confgen.labels.page.formulas import formula

Node = str | list[Any]

_LONGEST = 30_000
_MARKUP = re.compile(r"[\s*`~#>|:_+-]")
_FORMULA = re.compile(
    r"\$\$(?P<block>[^$]{1,2000})\$\$|\\\[(?P<bracket>.{1,2000}?)\\\]|\\\((?P<paren>.{1,500}?)\\\)"
    r"|(?<!\d)\$(?P<inline> ?[^\s$](?:[^$\n]{0,500}[^\s$])?"
    r"| [^$\n]{0,500}[\\^_=][^$\n]{0,500} )\$(?!\d)"
    r"|(?P<aligned>\\begin\{(?:align|equation|gather)\*?\}.{1,2000}?"
    r"\\end\{(?:align|equation|gather)\*?\})"
    r"|(?P<box>\\boxed\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\}){1,500}\})",
    re.DOTALL,
)
_DISPLAYED = ("block", "bracket", "aligned")
_LITERAL = re.compile(r"_+|(?<=[\w)\]])\*+(?=[\w(\[])")
"""In 2*3*4 and __init__ these are no emphasis."""
_BARE_FORMULA = re.compile(r"(?!.*(?:\$|\\[(\[]|(?<![\\\w{])[^\W\d]{3})).*\\[a-zA-Z].*")
_CODE = re.compile(
    r"^(?:\s*(?:def \w+\(|class \w+[(:]|#include\b|function \w*\()"
    r"|import [\w.]+$|from [\w.]+ import )"
    r"|[{;]\n {2,}\S|\A {2,}(?:return|for|if|\w+ =) |^# .*\n[a-z_]\w* = \S",
    re.MULTILINE,
)
_SUSPECT = re.compile(r"[^\n\t -~]+")
_JOINERS = "\u200c\u200d\ufe0f"
_BLANKS = re.compile("[\u034f\u115f\u1160\u2800\u3164\uffa0\ufe00-\ufe0f\U000e0100-\U000e01ef]")


def visible(text: str) -> str:
    """With invisible characters spelled out, but for joiners in scripts and emoji."""

    def spelled(run: re.Match[str]) -> str:
        parts, in_a_row = [], 2
        for one in run[0]:
            hidden = unicodedata.category(one) in ("Cc", "Cf", "Cs") or _BLANKS.match(one)
            in_a_row = in_a_row + 1 if hidden else 0
            joins = one in _JOINERS and in_a_row <= 2
            parts.append(f"⟨U+{ord(one):04X}⟩" if hidden and not joins else one)
        return "".join(parts)

    return _SUSPECT.sub(spelled, text.replace("\r\n", "\n"))


def plain(text: str) -> Node:
    return ["p", {}, visible(text)]


def code(text: str, caption: str = "") -> Node:
    return ["figure", {}, ["figcaption", {}, caption], ["pre", {}, visible(text)]]


def rendered(text: str, is_code: bool = False, is_formula: bool = False) -> list[Node]:
    if "```" not in text and (is_code or _CODE.search(text)):
        return [code(text)]
    if len(text) > _LONGEST:
        return [plain(text)]
    source = visible(text).strip("\n")
    is_bare = _BARE_FORMULA.fullmatch(re.sub(r"\\text ?\{[^{}]*\}", "", source[:500]))
    if (is_bare or is_formula) and (drawn := formula(source, False)):
        drawn[1]["displaystyle"] = "true"
        return [["p", {}, drawn]]
    # On one line, "- 5", "> 5" and "42." are answers, not lists and quotations.
    one_line = "\n" not in source.strip()
    tree = SyntaxTreeNode((_PARSER.parseInline if one_line else _PARSER.parse)(source))
    if _MARKUP.sub("", "".join(map(_written, tree.walk()))) != _MARKUP.sub("", source):
        return [plain(text)]
    return [["p", {}, *_nodes(tree)]] if one_line else list(_nodes(tree))


def marked(nodes: list[Node], answer: str) -> bool:
    """Mark the last place in the nodes where the answer stands, if there is one."""
    whole = re.compile(rf"(?<![\w.]){re.escape(answer)}(?!\w|\.\d)")
    for at, node in reversed(list(enumerate(nodes))):
        if isinstance(node, list):
            if node[0] != "math" and marked(children := node[2:], answer):
                node[2:] = children
                return True
        elif found := list(whole.finditer(node)):
            start, end = found[-1].span()
            nodes[at : at + 1] = node[:start], ["mark", {}, answer], node[end:]
            return True
    return False


def _written(node: SyntaxTreeNode) -> str:
    """What of the source this node itself will show."""
    if node.is_root or node.type == "inline":
        return ""
    return node.info + (node.markup if node.type == "list_item" else node.content)


def _nodes(parent: SyntaxTreeNode) -> Iterator[Node]:
    for node in parent.children:
        match node.type:
            case "text":
                yield node.content
            case "inline":
                yield from _nodes(node)
            case "formula":
                parts = _FORMULA.match(node.content)
                assert parts is not None
                kind = str(parts.lastgroup)
                yield formula(parts[kind], kind in _DISPLAYED) or node.content
            case "code_inline":
                yield ["code", {}, node.content]
            case "fence":
                yield code(node.content.removesuffix("\n"), node.info)
            case "list_item":
                # A list keeps the numbers that it was written with.
                marker = node.info + node.markup if node.info else "•"
                yield ["li", {"data-marker": marker}, *_nodes(node)]
            case "table":
                yield ["figure", {}, ["div", {}, ["table", {}, *_nodes(node)]]]
            case _:
                yield ["h3" if node.type == "heading" else node.tag, {}, *_nodes(node)]


def _inline(state: StateInline, silent: bool) -> bool:
    found = _FORMULA.match(state.src, state.pos) or _LITERAL.match(state.src, state.pos)
    if found and not silent:
        state.push("formula" if found.re is _FORMULA else "text", "", 0).content = found[0]
    state.pos = found.end() if found else state.pos
    return bool(found)


def _display(state: StateBlock, line: int, last: int, silent: bool) -> bool:
    """A formula on lines of its own, which may look like a list or a table."""
    found = _FORMULA.match(state.src, state.bMarks[line] + state.tShift[line])
    if not found or found.lastgroup not in _DISPLAYED:
        return False
    end = line + found[0].count("\n")
    if end >= last or state.src[found.end() : state.eMarks[end]].strip():
        return False
    if not silent:
        state.push("formula", "", 0).content, state.line = found[0], end + 1
    return True


_PARSER = MarkdownIt("zero").enable(
    ["blockquote", "fence", "heading", "hr", "list", "table", "backticks", "emphasis"]
)
_PARSER.inline.ruler.before("backticks", "formula", _inline)
_PARSER.block.ruler.before("table", "formula", _display, {"alt": ["paragraph"]})
