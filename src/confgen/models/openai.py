"""Any OpenAI-compatible endpoint, through the `openai` SDK and its retries."""

import json
import os
import re
from typing import Any

import anyio
import httpx2
import openai

from confgen import credentials
from confgen.completions import BrokenOff, Reply, is_refusal, replies_of
from confgen.errors import CallFailed
from confgen.models.failures import MaybeTooMany, TooLong, Unusable, may_be_about_n
from confgen.models.model import WITHOUT_LOGPROBS, Request
from confgen.models.settings import ModelSettings, check_address

TIMEOUT = 120.0
_PLAIN_HEADERS = (
    "host",
    "accept",
    "accept-encoding",
    "content-type",
    "content-length",
    "user-agent",
)
_NO_QUOTA = re.compile(r"(?i)insufficient.(?:quota|balance|credits)|billing_\w+|credit balance is")
_TOO_LONG = re.compile(r"(?i)context.(?:length|size|window)|prompt is too long")
_UNSUPPORTED = re.compile(r"(?i)(?:unsupported|unknown|unrecognized).(?:param|value|request arg)")


class _Connection(openai.DefaultAioHttpClient):
    """Puts each response into the form by which the SDK decides whether to try again."""

    seconds: float
    own_headers: dict[str, str] | None = None
    """If given, these are sent in place of all that the SDK takes from the environment."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if self.own_headers is not None:
            kept = {
                name: request.headers[name] for name in _PLAIN_HEADERS if name in request.headers
            }
            request.headers = httpx2.Headers(kept | self.own_headers)
        try:
            # The SDK's own limit is on each read, so a reply that drips would never meet it.
            with anyio.fail_after(self.seconds):
                response = await super().send(request, **options)
                await response.aread()
        except TimeoutError:
            raise httpx2.ReadTimeout("The reply took too long.", request=request) from None
        if response.is_success:
            response = _checked(response)
        if response.status_code == 429 and _is_spent(response.text):
            response.headers["x-should-retry"] = "false"
        return response


class OpenAIModel:
    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self._url, self._key = settings.base_url or os.environ.get("OPENAI_BASE_URL"), settings.key
        if not (self._key or self._url):
            raise Unusable(f"Set {settings.api_key_env} to your key, or name a server in base_url.")
        if self._url:
            check_address(self._url, "OPENAI_BASE_URL")
        self._client: openai.AsyncOpenAI | None = None

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

    async def generate(self, request: Request) -> list[Reply]:
        try:
            # The typed method would spend more time on its models than a fast server on the call.
            response = await self._connected().post(
                "/chat/completions", body=request.body(), cast_to=httpx2.Response
            )
        except openai.APIError as error:
            if is_refusal(error.body, getattr(error, "status_code", None)):
                return [Reply("", ended="refusal")] * len(request.seeds)
            raise self._failure(error, request) from None
        replies: list[Reply] = response.extensions["replies"]
        return replies

    def _connected(self) -> openai.AsyncOpenAI:
        if self._client is None:
            connection = _Connection()
            connection.seconds = self.settings.timeout or TIMEOUT
            if not self.settings.gets_openai_headers:
                connection.own_headers = {"authorization": f"Bearer {self._key or 'none'}"}
            self._client = openai.AsyncOpenAI(
                api_key=self._key or "none",
                base_url=self._url,
                max_retries=self.settings.retries,
                timeout=connection.seconds,
                http_client=connection,
            )
        return self._client

    def _failure(self, error: openai.APIError, request: Request) -> CallFailed:
        secrets: list[str] = []
        address = credentials.shown_address(self._url or "https://api.openai.com/v1", secrets)
        credentials.shown_extra(request.sampling.extra or {}, secrets)
        named = dict.fromkeys(str(name) for name in (error.code, error.type) if name)
        text = f"{error} ({', '.join(named)})" if named else str(error)
        if isinstance(error, openai.APIStatusError) and error.response.extensions.get("ours"):
            text = re.sub(r"^Error code: \d+ - ", "", text)

        status = getattr(error, "status_code", None)
        text = credentials.without(secrets, text.replace(self._key, "[key]") if self._key else text)
        message = f"The call to {request.model} at {address} failed: {text[:500]}"
        failure = _classified(message, status, text, request)
        failure.is_rejection = status in (400, 404, 413, 422) and isinstance(error.body, dict)
        return failure


def _classified(message: str, status: int | None, text: str, request: Request) -> CallFailed:
    if status in (400, 413) and _TOO_LONG.search(text):
        return TooLong(message)
    if status == 400 and request.logprobs and "logprob" in text.lower():
        return Unusable(f"{message} {WITHOUT_LOGPROBS}")
    if may_be_about_n(status, text) and len(request.seeds) > 1 and not _is_spent(text):
        return MaybeTooMany(f"{message} If the server limits `n`, lower batch under [model].")
    lasting = status in (401, 402, 403, 404) or (status == 400 and _UNSUPPORTED.search(text))
    return (Unusable if lasting or _is_spent(text) else CallFailed)(message)


def _is_spent(text: str) -> bool:
    return bool(_NO_QUOTA.search(text))


def _checked(response: httpx2.Response) -> httpx2.Response:
    """Attach the replies to the response. One that has none becomes the error that it really is."""
    error: Any = {"message": "The reply is not a chat completion."}
    try:
        response.extensions["replies"] = replies_of(json.loads(response.content))
        return response
    except BrokenOff as broken:
        error = broken.error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    status = error["code"] if error.get("code") in range(400, 600) else 502
    status = 400 if is_refusal(error) else 429 if _is_spent(str(error)) else status
    return httpx2.Response(
        status, json={"error": error}, request=response.request, extensions={"ours": True}
    )
