"""Policy files of earlier format versions, as the current one."""

from typing import Any

from confgen.answers.kinds import EXACT
from confgen.core.guarantees import interval
from confgen.errors import Error


def upgraded(content: dict[str, Any]) -> dict[str, Any]:
    if content.get("version") != 1:
        return content
    try:
        return _from_1(content)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise Error(f"It is not a whole policy of format version 1 ({error!r}).") from None


def _from_1(old: dict[str, Any]) -> dict[str, Any]:
    new = old | {"version": 2, "cutoffs": [_cutoff(one, old) for one in old["cutoffs"]]}
    if old.get("fitted") and old["fitted"]["features"].get("answers"):
        new["answer"] = {"kind": EXACT}  # It was fitted on outputs that repeat to the letter.
    return new


def _cutoff(cutoff: dict[str, Any], policy: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had a flag for being near the ceiling, in place of the ceiling's interval."""
    new = {name: value for name, value in cutoff.items() if name != "near_ceiling"}
    if cutoff["level"] is None or policy["rule"]["floor"]:
        return new | {"ceiling_interval": None}  # The file does not hold all that it takes.
    binary = cutoff["binary"] and not policy["columns"].get("cluster")
    total = round(cutoff["ceiling"] * cutoff["n"], 6)
    return new | {"ceiling_interval": interval(total, total, cutoff["n"], binary=binary)}
