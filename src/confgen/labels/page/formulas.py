"""LaTeX as MathML, which browsers draw. Only known tags and attributes get through."""

import html
import re
from typing import Any
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

from confgen.labels.page.nodes import visible

_TAGS = {"math", "mi", "mn", "mo", "mtext", "mrow", "mspace", "mstyle", "mtable", "mtr", "mtd"}
_TAGS |= {"mfrac", "msqrt", "mroot", "msub", "msup", "msubsup", "munder", "mover", "munderover"}
_ATTRIBUTES = {"accent", "fence", "form", "mathvariant", "movablelimits", "stretchy"}
_ALIGNED = re.compile(r"\\(begin|end)\{(?:align(?:ed)?|equation|gather)\*?\}")


def formula(latex: str, is_block: bool) -> list[Any] | None:
    """Convert a formula to a node, or return None. The page shows its source if it does not fit."""
    try:
        # An `align` would have its rows numbered, and an `equation` is not known.
        math = _node(convert_to_element(_ALIGNED.sub(r"\\\1{align*}", latex)))
    except Exception:  # The converter has a dozen errors of its own, and raises others besides.
        return None
    math[1]["displaystyle"] = str(is_block).lower()
    return ["span", {"class": "formula" + " block" * is_block}, math, ["code", {}, latex]]


def _node(element: Element) -> list[Any]:
    tag, given, text = element.tag, element.attrib, html.unescape(element.text or "")
    attributes = {name: given[name] for name in _ATTRIBUTES & set(given)}
    if tag == "menclose" and given.get("notation") == "box":
        tag, attributes = "mrow", {"class": "boxed"}
    elif tag == "mover" and html.unescape(element[-1].text or "") in ("\u2015", "\u00af"):
        # Only a maths font can stretch the bar, and a short one would mean another number.
        return ["mrow", {"class": "overlined"}, _node(element[0])]
    elif tag == "mspace":
        attributes = {} if given.get("width", "").startswith(("-", "n")) else {"width": "0.3em"}
    elif given.get("linethickness") == "0":
        attributes["linethickness"] = "0"
    if tag not in _TAGS or "\\" in text:  # A backslash is left of a command that is not known.
        raise ValueError(tag)
    return [tag, attributes, *filter(None, [visible(text)]), *map(_node, element)]
