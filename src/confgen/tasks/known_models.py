"""What the well-known hosted models accept, so that a starter file works as it is written."""

import re
from dataclasses import dataclass
from typing import Any

SMALL, LARGE = "gpt-6-luna", "gpt-6-sol"
_ROOM_TO_REASON = 8000


@dataclass(frozen=True)
class Family:
    effort: str | None = None
    """The least `reasoning_effort`, for OpenAI's models that have one."""
    reasons: bool = False
    logprobs: bool = True
    base_url: str | None = None
    api_key_env: str | None = None

    def sampling(self, temperature: float, tokens: int) -> dict[str, Any]:
        limit = _ROOM_TO_REASON if self.reasons else tokens
        if self.effort is None:
            return {"temperature": temperature, "max_tokens": limit}
        own = {} if self.reasons else {"temperature": temperature}
        return {"reasoning_effort": self.effort, **own, "max_completion_tokens": limit}


_GEMINI = "https://generativelanguage.googleapis.com/v1beta/openai/"
_FAMILIES = {
    r"gpt-6-(luna|sol)|gpt-5\.\d(?!.*(pro|codex|chat))": Family("none"),
    r"gpt-([5-9]|\d\d)|o\d": Family("low", reasons=True, logprobs=False),
    r"claude-": Family(None, True, False, "https://api.anthropic.com/v1/", "ANTHROPIC_API_KEY"),
    r"gemini-": Family(None, True, False, _GEMINI, "GEMINI_API_KEY"),
    r"deepseek-(r|v\d)|qwen3|gpt-oss|qwq": Family(reasons=True, logprobs=False),
}


def family_of(model: str) -> Family:
    name = model.lower().rpartition("/")[2]
    return next((kind for names, kind in _FAMILIES.items() if re.match(names, name)), Family())
