"""What a student or a router is shown of a request, and which requests a student may answer."""

from collections.abc import Mapping
from typing import Any

from confgen.functions import digest
from confgen.models.settings import SHAPES_THE_ANSWER, Messages
from confgen.task.base import Fields
from confgen.task.task import Task
from confgen.task.templates import column

_ALSO_DECISIVE = ("model", "stop", "reasoning_effort", "verbosity", "thinking")


def shown_prompt(task: Task, fields: Fields) -> Messages:
    """Return a request's own messages. Of a task's prompt, only the columns vary."""
    if (prompt := task.template).passthrough:
        return task.prompt(fields)
    names = [*filter(None, [prompt.history]), *prompt.columns]
    values = (column(fields, name, required=False) for name in names)
    return [{"role": "user", "content": "\n".join(str(own) for own in values if own is not None)}]


def terms_of(settings: Mapping[str, Any], caller: str) -> str:
    """Digest all but the text that makes a request another application's."""
    names = (name for name in settings if name in _ALSO_DECISIVE or SHAPES_THE_ANSWER.match(name))
    return digest(caller, {name: settings[name] for name in names if name != "prediction"})


def why_no_student(settings: Mapping[str, Any]) -> str | None:
    """Say what a request asks for that a stored reply would lack."""
    if settings.get("logprobs"):
        return "they ask for log-probabilities"
    tools = settings.get("tools")
    kinds = (tool for tool in (tools if isinstance(tools, list) else ()) if isinstance(tool, dict))
    is_plain = all(tool.get("type") == "function" or "input_schema" in tool for tool in kinds)
    return None if is_plain else "they have tools that are no plain functions"
