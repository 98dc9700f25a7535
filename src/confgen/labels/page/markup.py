"""The formatted view: Markdown and maths as nodes. HTML, links and images stay text."""

import re
from collections.abc import Iterator
from contextlib import suppress

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.tree import SyntaxTreeNode

from confgen.labels.page.formulas import formula
from confgen.labels.page.nodes import Node, as_written, code, visible

_LONGEST = 30_000
_FORMULA = re.compile(
    r"\$\$(?P<block>[^$]{1,2000})\$\$|\\\[(?P<bracket>.{1,2000}?)\\\]|\\\((?P<paren>.{1,500}?)\\\)"
    r"|(?<!\d)\$(?P<inline> ?[^\s$](?:[^$\n]{0,500}[^\s$])?"
    r"| [^$\n]{0,500}[\\^_=][^$\n]{0,500} )\$(?!\d)"
    r"|(?P<aligned>\\begin\{(?:align|equation|gather)\*?\}.{1,2000}?"
    r"\\end\{(?:align|equation|gather)\*?\})"
    r"|(?P<box>\\boxed\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\}){1,500}\})",
    re.DOTALL,
)
_BARE_FORMULA = re.compile(r"[^a-zA-Z$\\\n]{0,20}\\[a-zA-Z][^$\n]{0,500}")
_CODE_OR_FORMULA = re.compile(f"(```.*?```)|{_FORMULA.pattern}", re.DOTALL)


def formatted(text: str) -> list[Node]:
    """Format the text. One that is too long, or nested too deeply, stays as it was written."""
    if _BARE_FORMULA.fullmatch(source := visible(text)) and (drawn := formula(source, False)):
        return [["p", {}, drawn]]
    with suppress(RecursionError):
        if len(text) <= _LONGEST:
            # A formula's own lines could be taken for a list or a table.
            source = _CODE_OR_FORMULA.sub(lambda m: m[1] or m[0].replace("\n", " "), source)
            return list(_nodes(SyntaxTreeNode(_PARSER.parse(source))))
    return [as_written(text)]


def _nodes(parent: SyntaxTreeNode) -> Iterator[Node]:
    for node in parent.children:
        match node.type:
            case "text":
                yield node.content
            case "inline":
                yield from _nodes(node)
            case "formula":
                is_block = node.info in ("block", "bracket", "aligned")
                yield formula(node.content, is_block) or node.markup
            case "code_inline":
                yield ["code", {}, node.content]
            case "fence":
                yield code(node.content.removesuffix("\n"), node.info)
            case "list_item":
                yield ["li", {"data-marker": node.info + node.markup}, *_nodes(node)]
            case _:
                yield ["h3" if node.type == "heading" else node.tag, {}, *_nodes(node)]


def _parse_formula(state: StateInline, silent: bool) -> bool:
    if found := _FORMULA.match(state.src, state.pos):
        if not silent:
            token, kind = state.push("formula", "", 0), str(found.lastgroup)
            token.info, token.content, token.markup = kind, found[kind], found[0]
        state.pos = found.end()
    return bool(found)


_PARSER = MarkdownIt("zero").enable(
    ["blockquote", "fence", "heading", "hr", "list", "table", "backticks", "emphasis"]
)
_PARSER.inline.ruler.before("backticks", "formula", _parse_formula)
