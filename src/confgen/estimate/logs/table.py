"""Any table of inputs and outputs."""

import ast
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from confgen.errors import Error
from confgen.estimate.logs import request
from confgen.estimate.logs.request import LoggedRequest, Skip
from confgen.gateway.wire.wire import Json
from confgen.tables.frames import fold

ROLES = {
    "input": ("input", "prompt", "question", "messages", "request"),
    "output": ("output", "response", "completion", "reply"),
    "system": ("system", "system_prompt"),
    "model": ("model", "model_name"),
    "cost": ("cost", "cost_usd", "cost_(usd)", "total_cost", "spend"),
    "tokens_in": ("tokens_in", "prompt_tokens", "input_tokens"),
    "tokens_out": ("tokens_out", "completion_tokens", "output_tokens"),
    "time": ("timestamp", "created_at", "time", "date"),
}


class Table:
    def __init__(self, path: Path, columns: Mapping[str, str]) -> None:
        self._path, self._columns = path, columns
        self._usual = ROLES | {role: (fold(name),) for role, name in columns.items()}
        self._found: dict[tuple[str, ...], dict[str, str]] = {}
        self._has_warned = False
        self.names = {name for names in self._usual.values() for name in names}
        self.numbers = {*self._usual["cost"], *self._usual["tokens_in"], *self._usual["tokens_out"]}

    def read(self, row: Json) -> LoggedRequest:
        if not (roles := self._found.get(header := tuple(row))):
            roles = self._found[header] = self._roles(header)
        get = {role: row[name] for role, name in roles.items()}.get
        body = request.body_of(_conversation(get("input")))
        turns = body.get("messages")
        if turns and (system := get("system")) and turns[0]["role"] != "system":
            body["messages"] = [{"role": "system", "content": str(system)}, *turns]
        completion = request.completion_of(get("output"))
        if model := request.text_of(get("model")).strip():
            body["model"], completion["model"] = model, completion.get("model") or model
        if not completion.get("usage"):
            counts = [request.number(get(role)) or 0 for role in ("tokens_in", "tokens_out")]
            if part := next((count for count in counts if count % 1), None):
                raise Error(
                    f"{self._path} has a count of {part} tokens. Write whole numbers, with no "
                    "thousands separators."
                )
            completion["usage"] = request.usage_of(*counts)
        advice = f"Each row needs a text in {roles['input']!r} and in {roles['output']!r}."
        found = request.logged(body, completion, get("cost"), get("time"), advice)
        if get("time") and found.time is None and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{self._path}: times such as {get('time')!r} in {roles['time']!r} are left out. "
                "Write them as 2025-01-31 14:05, or as seconds since 1970.",
                stacklevel=1,
            )
        return found

    def _roles(self, header: tuple[str, ...]) -> dict[str, str]:
        """Find the column for each role."""
        found, taken = {}, set(map(fold, self._columns.values()))
        for role, usual in self._usual.items():
            free = usual if role in self._columns else [one for one in usual if one not in taken]
            names = [name for one in free for name in header if fold(name) == one]
            advice = f"Say which it is with --column {role}=COL."
            if names[1:] and (role in ("input", "output") or fold(names[0]) == fold(names[1])):
                both = " or ".join(map(repr, names))
                raise Error(f"In {self._path}, the {role} could be {both}. {advice}")
            if names:
                found[role] = names[0]
            elif role in ("input", "output", *self._columns):
                wanted, given = " or ".join(map(repr, usual)), ", ".join(map(repr, header))
                raise Skip(
                    f"no column for the {role}", f"Expected {wanted} among {given}. {advice}"
                )
        return found


def _conversation(cell: Any) -> Any:
    """Undo what tables do to a list of messages: Python's quotes, and nulls for absent fields."""
    value = request.parsed(cell)
    if isinstance(value, str) and value.startswith("[{'"):
        with suppress(ValueError, SyntaxError, MemoryError):
            value = ast.literal_eval(value)
    if not request.is_conversation(value):
        return cell
    return [
        {k: one for k, one in turn.items() if one is not None or k == "content"} for turn in value
    ]
