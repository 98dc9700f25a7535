"""References and their aliases, as files hold them."""

import ast
import contextlib
import json
import re
import warnings
from typing import Any

from confgen.answers.structured import UNREADABLE, canonical, json_answer

_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_MEMBER = re.compile(rf"{_STRING}|\bnan\b|\bNone\b|\bnull\b")
# NumPy, and so pandas, writes a list of strings with no commas.
_LIST = re.compile(
    rf"(?:array\()?[\[(]\s*+(?:(?:np\.str_\()?(?:{_MEMBER.pattern})\)??\s*+,?\s*+)*[\])]"
    r"(?:,\s*+dtype=[^()]++)?\)?"
)
_NUMBERS = re.compile(r"\[\s*+(?:-?\d++\.?\d*+(?:\s++|(?=\])))++\]")


def aliases(reference: Any, *, bars: bool = True) -> list[str]:
    """The reference's forms. An empty or NaN reference has none.

    Aliases are a list, a list of strings written out as JSON or Python, or, with `bars`, text with
    " | " between them.

    >>> aliases("['Paris', 'City of Light']"), aliases(46.0), aliases("[3, 8]"), aliases("nan")
    (['Paris', 'City of Light'], ['46'], ['[3, 8]'], [])
    """
    value = reference.tolist() if hasattr(reference, "tolist") else reference
    if isinstance(value, str):
        written = value.strip()
        if written in ("nan", "NaN"):
            return []
        if written[-1:] in "])" and _LIST.fullmatch(written):
            inside = written.rpartition("dtype=")[0] or written
            value = [_string(member) for member in _MEMBER.findall(inside) if member[0] in "'\""]
        elif _NUMBERS.fullmatch(written):
            value = [number.removesuffix(".") for number in written[1:-1].split()]
        elif bars:
            value = written.split(" | ")
    members = value if isinstance(value, list | tuple | set) else [value]
    return [written for member in members if (written := as_text(member).strip())]


def as_text(value: Any) -> str:
    """A cell as text: 46.0 is "46", and NaN is nothing."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    return canonical(value) if isinstance(value, float | dict | list) else str(value)


def as_json(reference: Any) -> str:
    """A cell as JSON, also where pandas wrote it as Python does."""
    written = as_text(reference)
    if "'" in written and json_answer(written) is None:
        with contextlib.suppress(*UNREADABLE, SyntaxError, MemoryError):
            return canonical(ast.literal_eval(written))
    return written


def _string(literal: str) -> str:
    if "\\" not in literal:
        return literal[1:-1]
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):
                return str(parse(literal))
        except (ValueError, SyntaxError):
            continue
    return literal[1:-1]
