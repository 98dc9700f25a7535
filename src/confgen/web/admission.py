"""Whether a chat request stays within the calibrated process, and its input if it does."""

from collections.abc import Mapping
from typing import Any

from confgen.core.policy import Policy
from confgen.errors import Error
from confgen.live.settings import Prompt
from confgen.live.task import Task
from confgen.live.templates import PLACEHOLDER, fill, placeholders

_HARMLESS = ("messages", "stream", "stream_options", "user", "metadata", "n", "confgen")


class Outside(Error):
    """A request that the promise would not cover."""

    def __init__(self, message: str, param: str) -> None:
        super().__init__(message)
        self.param = param


def admit(body: Mapping[str, Any], policy: Policy, task: Task) -> dict[str, Any]:
    """The columns of the input that the request stands for."""
    sampling = task.stage.sampling
    calibrated = {"model": task.stage.settings.name, **sampling.sent()}
    shown = calibrated | sampling.described().get("extra", {})
    for name, value in body.items():
        same = calibrated.get(name) in (value, [value])
        if not (same or name in _HARMLESS or value is None or value is False or value == []):
            was = f"with {name} = {shown[name]!r}" if name in calibrated else f"without {name!r}"
            raise Outside(
                f"The policy was calibrated {was}, and promises nothing otherwise.", name[:100]
            )
    own = body.get("confgen") or {}
    if not isinstance(own, dict) or not isinstance(own.get("columns", {}), dict):
        raise Outside('`confgen` takes "set": true, and "columns": an object.', "confgen")
    _check_count(body.get("n"), own.get("set") is True, policy, task)
    return dict(own.get("columns", {})) | _fields(_turns(body.get("messages")), task)


def _check_count(n: Any, asks_for_set: bool, policy: Policy, task: Task) -> None:
    if policy.selector.returns_one or task.kind == "claims":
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
