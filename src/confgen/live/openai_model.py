"""Any OpenAI-compatible endpoint, through the `openai` SDK and its retries."""

from __future__ import annotations

import asyncio
import json
import os
from typing import Any

import openai

from confgen.answers.structured import output_of
from confgen.errors import CallFailed
from confgen.live.models import WITHOUT_LOGPROBS, Reply, Request, Unusable
from confgen.live.settings import ModelSettings

_FILTERED = ("content_filter", "content_policy_violation")
_TOP_LOGPROBS = 20


class OpenAIModel:
    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self._key = os.environ.get(settings.api_key_env or "", "").strip()
        if not (self._key or settings.base_url or os.environ.get("OPENAI_BASE_URL")):
            raise Unusable(f"Set {settings.api_key_env} to your key, or name a server in base_url.")
        self._loop: asyncio.AbstractEventLoop | None = None

    async def close(self) -> None:
        if self._loop is asyncio.get_running_loop():
            self._loop = None
            await self._client.close()

    async def generate(self, request: Request) -> list[Reply]:
        try:
            # The typed method would spend more time on its models than a fast server on the call.
            raw = await self._connected().post(
                "/chat/completions", body=self._body(request), cast_to=bytes
            )
        except openai.APIError as error:
            if error.code in _FILTERED:
                return [Reply("", ended="refusal")] * len(request.seeds)
            raise self._failure(error, request) from None
        try:
            return _replies(json.loads(raw))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise CallFailed(
                f"{self.settings.name} did not reply with a chat completion."
            ) from None

    def _connected(self) -> openai.AsyncOpenAI:
        """Connections belong to the event loop that made them."""
        if self._loop is not asyncio.get_running_loop():
            self._loop = asyncio.get_running_loop()
            self._client = openai.AsyncOpenAI(
                api_key=self._key or "none",
                base_url=self.settings.base_url,
                max_retries=self.settings.retries,
                timeout=self.settings.timeout,
                http_client=openai.DefaultAioHttpClient(),
            )
        return self._client

    def _body(self, request: Request) -> dict[str, Any]:
        sampling = request.sampling
        body = {"model": self.settings.name, "messages": request.messages}
        optional = {
            "seed": None if sampling.seed is None else request.seeds[0],
            "n": len(request.seeds) if len(request.seeds) > 1 else None,
            "logprobs": request.logprobs or None,
            "top_logprobs": _TOP_LOGPROBS if request.first_tokens else None,
        }
        given = {name: value for name, value in optional.items() if value is not None}
        return (sampling.extra or {}) | sampling.described("extra", "seed") | given | body

    def _failure(self, error: openai.APIError, request: Request) -> CallFailed:
        text = str(error).replace(self._key, "[key]") if self._key else str(error)
        message = (
            f"The call to {self.settings.name} at {self._client.base_url} failed: {text[:500]}"
        )
        status = getattr(error, "status_code", None)
        if status == 400 and request.logprobs and "logprob" in text.lower():
            return Unusable(f"{message} {WITHOUT_LOGPROBS}")
        if status == 400 and len(request.seeds) > 1:
            message += " If the server limits `n`, lower batch under [model]."
        return Unusable(message) if status in (401, 403, 404) else CallFailed(message)


def _replies(completion: dict[str, Any]) -> list[Reply]:
    usage, choices = completion.get("usage") or {}, completion["choices"]
    if not choices:
        raise ValueError
    replies: list[Reply] = []
    for choice in choices:
        message, reason = choice["message"], choice.get("finish_reason")
        refused = bool(message.get("refusal")) or reason == "content_filter"
        tokens = (choice.get("logprobs") or {}).get("content") or []
        top = tokens[0].get("top_logprobs") if tokens else None
        replies.append(
            Reply(
                "" if refused else output_of(message),
                sum(token["logprob"] for token in tokens) if tokens else None,
                # Some servers' usage counts only one of several choices.
                len(tokens) or (usage.get("completion_tokens") or 0) // len(choices),
                "refusal" if refused else "length" if reason == "length" else "stop",
                {one["token"]: one["logprob"] for one in reversed(top)} if top else None,
                0 if replies else usage.get("prompt_tokens") or 0,
                not tokens and len(choices) > 1,
            )
        )
    return replies
