"""Policy files of earlier format versions, as the current one."""

from __future__ import annotations

from typing import Any

from confgen.answers.kinds import EXACT
from confgen.errors import Error


def upgraded(content: dict[str, Any]) -> dict[str, Any]:
    if content.get("version") != 1:
        return content
    try:
        return _from_1(content)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise Error(f"It is not a whole policy of format version 1 ({error!r}).") from None


def _from_1(old: dict[str, Any]) -> dict[str, Any]:
    new = old | {"version": 2}
    if old.get("fitted") and old["fitted"]["features"].get("answers"):
        new["answer"] = {"kind": EXACT}  # It was fitted on outputs that repeat to the letter.
    return new
