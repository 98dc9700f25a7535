"""Terminal output. Text from files and models is shown as text, never obeyed."""

import json
import math
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Mapping
from typing import Any

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def plain(text: object) -> str:
    """The text with its control characters spelled out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(text: object = "") -> None:
    print(plain(text))


def paragraph(text: str, indent: str = "") -> None:
    width = min(100, shutil.get_terminal_size((100, 24)).columns)
    say(textwrap.fill(text, width, initial_indent=indent, subsequent_indent=indent))


def show_promise(promise: str, indent: str = "") -> None:
    """Print a promise, with its conditions in a paragraph of their own."""
    from confgen.core.wording import paragraphs

    opening, *conditions = paragraphs(promise)
    paragraph(opening, indent)
    for text in conditions:
        say()
        paragraph(text, indent)


def facts(rows: Mapping[str, object]) -> None:
    width = max(map(len, rows))
    for name, value in rows.items():
        say(f"  {name:<{width}}  {value}")


def complain(text: str) -> None:
    print(plain(text), file=sys.stderr)


def as_json(content: Mapping[str, Any]) -> None:
    """Print one strict JSON object."""
    print(json.dumps(_strict(content), allow_nan=False, default=str))


def _strict(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def page_link(address: str) -> str:
    """With a place for the token, if the server asks for one."""
    return f"{address}/{'#token=YOUR-TOKEN' if os.environ.get('CONFGEN_TOKEN') else ''}"
