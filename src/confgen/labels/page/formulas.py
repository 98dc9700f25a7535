"""LaTeX as MathML, which browsers draw. A formula that could hide anything is left as written."""

import html
import re
import unicodedata
from collections import Counter
from typing import Any
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

_SHRINKS = {"mfrac", "mroot", "msub", "msup", "msubsup", "munder", "mover", "munderover"}
_TOKENS = {"mi", "mn", "mo", "mtext"}
_TAGS = {"math", "mrow", "mspace", "msqrt", "mstyle", "mtable", "mtr", "mtd"} | _SHRINKS | _TOKENS
_ATTRIBUTES = {"accent", "display", "fence", "form", "mathvariant", "movablelimits", "stretchy"}
_MARKUP = re.compile(r"\\begin\{array\}\{[lcr| ]*\}|\\(?:begin|end)\{[a-z*]+\}|\\[a-zA-Z]+")
_CONTENT = re.compile(r"[^\W_]|[-+=<>/!%]")
_LONGEST, _SMALLEST = 2000, 4


def formula(latex: str, display: bool) -> list[Any] | None:
    """The formula as a node; None if it cannot be drawn whole."""
    if len(latex) > _LONGEST:
        return None
    try:
        # An `align` would have its rows numbered, and an `equation` is not known.
        plain = re.sub(
            r"\\(begin|end)\{(?:align(?:ed)?|equation|gather)\*?\}", r"\\\1{align*}", latex
        )
        root = convert_to_element(plain, display="block" if display else "inline")
        node = _node(root, 0)
    except Exception:  # The converter has a dozen errors of its own, and raises others besides.
        return None
    drawn = unicodedata.normalize("NFKC", html.unescape("".join(root.itertext())))
    written = unicodedata.normalize("NFKC", _MARKUP.sub("", latex))
    lost = Counter(_CONTENT.findall(written)) - Counter(drawn.replace("−", "-"))
    return None if lost else node


def _node(element: Element, shrunk: int) -> list[Any]:
    tag, given = element.tag, element.attrib
    attributes = {name: given[name] for name in _ATTRIBUTES & set(given)}
    if tag == "menclose" and given.get("notation") == "box":
        tag, attributes = "mrow", {"class": "boxed"}
    elif tag == "mover" and html.unescape(element[-1].text or "") in ("\u2015", "\u00af"):
        # Only a maths font can stretch the bar, and a short one would mean another number.
        return ["mrow", {"class": "overlined"}, _node(element[0], shrunk)]
    elif tag == "mspace":
        attributes = {} if given.get("width", "").startswith(("-", "n")) else {"width": "0.3em"}
    elif given.get("linethickness") == "0":
        attributes["linethickness"] = "0"
    text = html.unescape(element.text or "")
    if tag not in _TAGS or shrunk > _SMALLEST or "\\" in text or (text and tag not in _TOKENS):
        raise ValueError(tag)
    children = (_node(child, shrunk + (tag in _SHRINKS)) for child in element)
    return [tag, attributes, *filter(None, [text]), *children]
