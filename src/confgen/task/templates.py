"""An input's columns, and templates that are filled with them."""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from confgen.errors import Error
from confgen.tables.frames import fold

PLACEHOLDER = re.compile(r"\{\{\w+\}\}|\{([^\W\d]\w*)\}")


def placeholders(template: str) -> list[str]:
    return list(dict.fromkeys(name for name in PLACEHOLDER.findall(template) if name))


def fill(template: str, fields: Mapping[str, Any]) -> str:
    """Fill in the placeholders, in one pass, so that braces in the inputs stay text."""

    def value(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0][1:-1]
        found = column(fields, match[1])
        return "\n".join(map(str, found)) if isinstance(found, list) else str(found)

    for spaced in re.findall(r"(?<!\{)\{(\w+[ -][\w -]*)\}", template):
        if fold(spaced) in map(fold, fields):
            raise Error(f"Write {{{spaced}}} in the prompt as {{{fold(spaced)}}}.")
    return PLACEHOLDER.sub(value, template)


def column(fields: Mapping[str, Any], name: str, *, required: bool = True) -> Any:
    """Look up an input's column, whatever the case of its name."""
    found = fields.get(name)
    if found is None:
        found = next((value for key, value in fields.items() if fold(key) == fold(name)), None)
    if found is None and required:
        given = ", ".join(repr(key) for key, value in fields.items() if value is not None)
        is_role = name in ("input", "reference")
        advice = f' Say which it is in the task: [columns] {name} = "…".' * is_role
        raise Error(f"The task needs a column {name!r}, but the input has: {given}.{advice}")
    return found


def listed(fields: Mapping[str, Any], name: str, *, required: bool = True) -> list[Any]:
    """Look up a column that holds a list, which a CSV file writes as JSON."""
    found = column(fields, name, required=required) or []
    with contextlib.suppress(ValueError, RecursionError):
        found = json.loads(found) if isinstance(found, str) else found
    if not isinstance(found, list | tuple):
        raise Error(f"The column {name!r} must hold a list, not {str(found)[:60]!r}.")
    return list(found)
