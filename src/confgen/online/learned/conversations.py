"""Which model each conversation is with, since a switch loses the provider's prompt cache."""

from dataclasses import replace

from confgen.completions import Reply
from confgen.models.settings import Messages
from confgen.online.learned.templates import text_of
from confgen.task.stage import Stage

_MOST, _MEMORY = 20_000, 0.98


class Conversations:
    def __init__(self) -> None:
        self._with_cheap: dict[int, bool] = {}
        self._cached = self._tokens = 0.0
        """Of the prompts of recent turns that stayed with the last stage."""

    def was_cheap(self, messages: Messages) -> bool | None:
        """Say whether the turn before this one went to the cheap stage. None if there was none."""
        replies = [place for place, turn in enumerate(messages) if turn["role"] == "assistant"]
        while len(replies) > 1 and replies[-2] == replies[-1] - 1:  # Several tool calls are one.
            replies.pop()
        return self._with_cheap.get(_key(messages[: replies[-1]])) if replies else None

    def note(self, messages: Messages, is_cheap: bool) -> None:
        self._with_cheap[_key(messages)] = is_cheap
        if len(self._with_cheap) > _MOST:
            self._with_cheap = dict([*self._with_cheap.items()][_MOST // 10 :])

    def lost_cache(self, last: Stage, reply: Reply, was_cheap: bool) -> float:
        """Price what the last stage's reply cost more than if the conversation had stayed."""
        if not (reply.bill and (tokens := reply.bill["usage"].get("prompt_tokens"))):
            return 0
        usage = reply.bill["usage"]
        details = usage.get("prompt_tokens_details") or {}
        cached = details.get("cached_tokens") or 0
        if not was_cheap:
            self._cached = _MEMORY * self._cached + cached
            self._tokens = _MEMORY * self._tokens + tokens
            return 0
        usual = round(tokens * self._cached / (self._tokens or 1))
        written = max((details.get("cache_write_tokens") or 0) - max(usual - cached, 0), 0)
        details = details | {"cached_tokens": max(cached, usual), "cache_write_tokens": written}
        warm = {**reply.bill, "usage": usage | {"prompt_tokens_details": details}}
        return max(last.cost(reply).alone - last.cost(replace(reply, bill=warm)).alone, 0)


def _key(messages: Messages) -> int:
    return hash(tuple(map(text_of, messages)))
