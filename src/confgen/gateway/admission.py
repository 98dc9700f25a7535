"""Whether a request stays within the calibrated process, and its input if it does."""

from collections.abc import Mapping
from typing import Any

from confgen.errors import Error
from confgen.models.settings import LIMITS, Sampling
from confgen.task.settings import Prompt
from confgen.task.task import Task
from confgen.task.templates import PLACEHOLDER, fill, placeholders

_NEUTRAL: dict[str, list[Any]] = {
    "temperature": [1],
    "top_p": [1],
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "top_logprobs": [0],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "parallel_tool_calls": [True],
    "tool_choice": ["auto"],
    "service_tier": ["auto", "default"],
}
"""OpenAI's defaults: a client that spells one out asks for no change."""


class Outside(Error):
    """A request that the promise would not cover."""

    def __init__(self, message: str, param: str) -> None:
        super().__init__(message)
        self.param = param


def admit(body: Mapping[str, Any], messages: Any, task: Task, returns_one: bool) -> dict[str, Any]:
    """Return the columns of the input that a request with these messages stands for."""
    own = body.get("confgen") or {}
    if not isinstance(own, dict) or not isinstance(own.get("columns", {}), dict):
        raise Outside('`confgen` takes "set": true, and "columns": an object.', "confgen")
    _check_count(body.get("n"), own.get("set") is True, returns_one, task)
    fields = dict(own.get("columns", {}))
    if not task.template.passthrough:
        return fields | _fields(_turns(messages), task)
    if not isinstance(messages, list) or not messages:
        raise Error("A request needs a list of messages.")
    return fields | {"messages": messages}


def decisive(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the settings that tell applications apart. The rest vary within one."""
    names = {"model", *Sampling.model_fields} - {"seed", *LIMITS}
    return {name: value for name, value in settings.items() if name in names}


def check_calibrated(settings: Mapping[str, Any], task: Task) -> None:
    sampling = task.stage.sampling
    calibrated = {"model": task.stage.settings.name, **sampling.sent()}
    calibrated |= dict.fromkeys(LIMITS, sampling.limit) if sampling.limit else {}
    shown = calibrated | sampling.described().get("extra", {})
    for name, value in settings.items():
        if name in calibrated and calibrated[name] not in (value, [value]):
            was = f"with {name} = {shown[name]!r}"
        elif name not in calibrated and value is not False and value not in _NEUTRAL.get(name, ()):
            was = f"without {name!r}"
        else:
            continue
        raise Outside(
            f"The policy was calibrated {was}, and promises nothing otherwise.", name[:100]
        )


def _check_count(n: Any, asks_for_set: bool, returns_one: bool, task: Task) -> None:
    if returns_one or task.kind == "claims":
        if n not in (None, 1):
            raise Outside("This policy returns one output. Leave `n` out.", "n")
    elif not (asks_for_set or (isinstance(n, int) and n >= task.budget)):
        raise Outside(
            "This policy returns a set, and its promise is about the whole set, not about "
            f'choices[0]. To read all the choices, send n = {task.budget} or "confgen": {{"set": '
            "true}. For one answer, serve a policy with the selector `first`.",
            "n",
        )


def _turns(messages: Any) -> list[tuple[str, str]]:
    turns = []
    for message in messages if isinstance(messages, list) else []:
        given = (
            {key: value for key, value in message.items() if value}
            if isinstance(message, dict)
            else {}
        )
        role, content = given.pop("role", None), given.pop("content", "")
        if isinstance(content, list) and len(content) == 1 and isinstance(content[0], dict):
            content = content[0].get("text")
        if (
            given
            or role not in ("system", "developer", "user", "assistant")
            or not isinstance(content, str)
        ):
            raise Outside("Each message must have just a role and one text.", "messages")
        turns.append(("system" if role == "developer" else role, content))
    if not turns or turns[-1][0] != "user":
        raise Outside("The messages must end with one from the user.", "messages")
    return turns


def _fields(turns: list[tuple[str, str]], task: Task) -> dict[str, Any]:
    """The fixed messages may be sent as the task has them, or be left out."""
    prompt: Prompt = task.template
    *earlier, (_, last) = turns
    fields: dict[str, Any] | None = _unfilled(prompt.user, last)
    if fields is None:
        if len(names := placeholders(prompt.user)) != 1:
            raise Outside(
                "The last message does not fit the calibrated prompt's template.", "messages"
            )
        fields = {names[0]: last}
    if earlier and earlier[0][0] == "system":
        found = None if prompt.system is None else _unfilled(prompt.system, earlier.pop(0)[1])
        if found is None or any(fields.get(name, value) != value for name, value in found.items()):
            raise Outside(
                "The policy was calibrated with another system prompt, or none.", "messages"
            )
        fields |= found
    examples = [
        turn
        for pair in prompt.examples or ()
        for turn in zip(("user", "assistant"), pair, strict=True)
    ]
    if earlier[: len(examples)] == examples:
        del earlier[: len(examples)]
    if prompt.history:
        fields[prompt.history] = [{"role": role, "content": content} for role, content in earlier]
    elif earlier:
        raise Outside(
            "The policy was calibrated on single questions, without earlier turns.", "messages"
        )
    return fields


def _unfilled(template: str, message: str) -> dict[str, str] | None:
    """Values that fill the template to give exactly this message, found in one pass."""
    slots = [match for match in PLACEHOLDER.finditer(template) if match[1]]
    edges = [0, *(edge for slot in slots for edge in slot.span()), len(template)]
    first, *literals = (
        fill(template[a:b], {}) for a, b in zip(edges[::2], edges[1::2], strict=True)
    )
    fields, rest = {}, message.removeprefix(first)
    for slot, literal in zip(slots, literals, strict=True):
        if slot is slots[-1]:
            fields[slot[1]] = rest.removesuffix(literal)
        else:
            fields[slot[1]], _, rest = rest.partition(literal) if literal else ("", "", rest)
    return fields if fill(template, fields) == message else None
