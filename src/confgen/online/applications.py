"""Which application a request comes from. Each learns on its own, which only saves more."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from confgen.credentials import shown_name
from confgen.functions import digest
from confgen.models.settings import Messages
from confgen.online.learned.templates import without_passing

_HEAD = 200
"""So much of a system prompt tells it from others. Its end often varies."""
_RECURS, _MOST_RECURS, _MOST_COUNTED = 10, 500, 5000
_VARIED = "varied"


def traits(settings: Mapping[str, Any]) -> list[str]:
    """Name what a request's settings show of its application: tools, format and effort."""
    tools, form = settings.get("tools"), settings.get("response_format")
    names = sorted(map(_name, tools)) if isinstance(tools, list) else []
    found = [f"tools: {' '.join(names)}"] if names else []
    found += [f"format: {_name(form)}"] if form and _name(form) != "text" else []
    effort = settings.get("reasoning_effort")
    return found + ([f"reasoning_effort {shown_name(effort)}"] if effort else [])


def asks_for_json(settings: Mapping[str, Any]) -> bool:
    form = settings.get("response_format")
    return isinstance(form, dict) and str(form.get("type")).startswith("json")


class SystemPrompts:
    """Tells apart the system prompts that recur, by a digest. All others are one more kind."""

    def __init__(self) -> None:
        self._counts = Counter[tuple[str, str]]()

    def kind(
        self, key: str, messages: Messages, is_known: Callable[[str], bool], processes: int
    ) -> str | None:
        """Count a request among those with this key. None until its kind has recurred.

        Each process must pay for its own examples. So the more there are, the more a new one needs.
        """
        often = min(_RECURS * 2 ** max(processes - 2, 0), _MOST_RECURS)
        if len(self._counts) > _MOST_COUNTED:
            self._counts = Counter(dict(self._counts.most_common(_MOST_COUNTED // 10)))
        for kind, least in ((system_prompt_of(messages), often), (_VARIED, 5 * often)):
            self._counts[key, kind] += 1
            if self._counts[key, kind] >= least or is_known(kind):
                return kind
        return None


def system_prompt_of(messages: Messages) -> str:
    """Digest the start of a request's system prompt, without any date."""
    if messages[0]["role"] not in ("system", "developer"):
        return "none"
    content = messages[0].get("content")
    part = content[0] if isinstance(content, list) and content else content
    text = str(part.get("text") if isinstance(part, dict) else part)
    return _digest_of(text[: 2 * _HEAD])


@lru_cache(1000)
def _digest_of(start: str) -> str:
    return digest(without_passing(start)[:_HEAD])[:6]


def _name(declared: Any) -> str:
    """Find the name of a tool or a response format."""
    if not isinstance(declared, dict):
        return shown_name(None)
    own = declared.get(kind := str(declared.get("type")))
    return shown_name((own if isinstance(own, dict) else declared).get("name", kind))
