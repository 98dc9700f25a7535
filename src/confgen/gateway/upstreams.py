"""The providers behind a gateway: where each stage's calls go, and with whose key and headers."""

import io
import os
import time
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from confgen import credentials
from confgen.errors import Error
from confgen.gateway.client import Client, Headers, Whole, end_to_end
from confgen.http_server import KEY_HEADERS, TOKEN_HEADER
from confgen.models.failures import Down
from confgen.models.settings import check_address
from confgen.task.stage import Stage

TIMEOUT, _TO_CONNECT = 600, 10
"""Seconds for which a provider may be silent, as in its own SDK."""
_LARGE, _AT_ONCE = 1 << 20, 0.5
_OF_THE_PROTOCOL = (b"anthropic-version",)
_OPENAI_HEADERS = {"OPENAI_ORG_ID": "openai-organization", "OPENAI_PROJECT_ID": "openai-project"}


class TimedOut(Down):
    """The provider was silent for too long."""


@dataclass(frozen=True)
class Upstream:
    url: str
    key: str
    headers: dict[str, str]
    secrets: list[str]
    proxy: str | None
    timeout: aiohttp.ClientTimeout
    is_set_up: bool
    """Whether it has a key, or an address that may need none."""

    @classmethod
    def of(cls, stage: Stage, is_anthropic: bool) -> "Upstream":
        """Find a stage's provider. One with no address has the maker of the request's protocol."""
        settings, key = stage.settings, stage.settings.key
        url = settings.base_url or os.environ.get("OPENAI_BASE_URL")
        theirs = os.environ.get("ANTHROPIC_BASE_URL")
        is_set_up, headers = bool(url or key), {}
        if is_anthropic and not settings.base_url and (theirs or not url):
            url = f"{(theirs or 'https://api.anthropic.com').rstrip('/')}/v1"
            if settings.api_key_env == "OPENAI_API_KEY":
                key = os.environ.get("ANTHROPIC_API_KEY", "").strip()
            is_set_up = bool(theirs or key)
        elif settings.gets_openai_headers:
            lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
            pairs = [line.split(":", 1) for line in lines if ":" in line]
            pairs += [[name, os.environ.get(own, "")] for own, name in _OPENAI_HEADERS.items()]
            headers = {name.strip().lower(): value.strip() for name, value in pairs if value}
        check_address(url := (url or "https://api.openai.com/v1").rstrip("/"), "A base URL")
        if key:
            headers |= {"x-api-key": key} if is_anthropic else {"authorization": f"Bearer {key}"}
        credentials.shown_address(url, secrets := [key])
        credentials.shown_extra(stage.sampling.extra or {}, secrets)
        parts = urlsplit(url)
        is_direct = urllib.request.proxy_bypass(parts.netloc)
        proxy = None if is_direct else urllib.request.getproxies().get(parts.scheme)
        seconds = settings.timeout or TIMEOUT
        timeout = aiohttp.ClientTimeout(sock_connect=_TO_CONNECT, sock_read=seconds)
        return cls(url, key, headers, secrets, proxy, timeout, is_set_up)

    def without_secrets(self, whole: Whole) -> Whole:
        """Take our own key out of an error, which may repeat the request."""
        text = credentials.without(self.secrets, whole.content.decode(errors="surrogateescape"))
        return whole._replace(content=text.encode(errors="surrogateescape"))


class Upstreams:
    def __init__(
        self, stages: Sequence[Stage], client_keys: bool, judges: Sequence[Stage] = ()
    ) -> None:
        self.client_keys, self._last = client_keys, stages[-1]
        stages = [*stages, *judges]
        self._all = {
            (stage.role, is_anthropic): Upstream.of(stage, is_anthropic)
            for stage in stages
            for is_anthropic in (False, True)
            if stage.provider.served
        }
        self._sessions: dict[bool, aiohttp.ClientSession] = {}
        for stage in (stage for stage in stages if stage.provider.served and not client_keys):
            if not (self.of(stage, False).is_set_up or self.of(stage, True).is_set_up):
                raise Error(
                    f"Set {stage.settings.api_key_env} (or ANTHROPIC_API_KEY) to your key, name a "
                    "server in base_url, or let clients bring their own with --client-keys."
                )

    def of(self, stage: Stage, is_anthropic: bool) -> Upstream:
        return self._all[stage.role, is_anthropic]

    def refuse_own(self, address: str) -> None:
        """Refuse to be our own provider, as in a shell that is set up for the clients."""
        for parts in (urlsplit(upstream.url) for upstream in self._all.values()):
            if credentials.is_loopback(parts.hostname) and parts.port == urlsplit(address).port:
                raise Error(
                    "The gateway would call itself. Here, OPENAI_BASE_URL and ANTHROPIC_BASE_URL "
                    "name the provider: point only the clients at the gateway."
                )

    def is_with_last(self, stage: Stage, is_anthropic: bool) -> bool:
        """Say whether a stage is where the last one is: at its address, and on its account."""
        own, last = (self._all.get((one.role, is_anthropic)) for one in (stage, self._last))
        return bool(
            own and last and own.url == last.url and (self.client_keys or own.key == last.key)
        )

    @asynccontextmanager
    async def open(
        self,
        stage: Stage,
        path: str,
        content: bytes,
        client: Client,
        is_anthropic: bool,
        left_out: Sequence[bytes] | None = (),
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send a request once. It has the client's headers but those `left_out`; None for all."""
        upstream, scope = self.of(stage, is_anthropic), client.scope
        is_with_last = self.is_with_last(stage, is_anthropic)
        if is_with_last and not stage.steps:  # A judge may speak another protocol than the client.
            is_with_last = (
                upstream.url == self.of(self._last, scope["path"].endswith("/messages")).url
            )
        has_clients_key = is_with_last and self.client_keys
        headers = {"content-type": "application/json"} if content else {}
        headers |= {} if has_clients_key else upstream.headers
        names = [*_OF_THE_PROTOCOL * is_anthropic, *KEY_HEADERS * has_clients_key]
        passed: Headers = [(name, client.headers[name]) for name in names if name in client.headers]
        if is_with_last and left_out is not None:
            passed += end_to_end(scope["headers"], TOKEN_HEADER, *KEY_HEADERS, *left_out, *names)
            path += f"?{scope['query_string'].decode()}" if scope["query_string"] else ""
        pairs = [(name.decode(), value.decode(errors="replace")) for name, value in passed]
        pairs += [pair for pair in headers.items() if pair[0] not in dict(pairs)]
        name, began = credentials.shown_name(stage.settings.name), time.monotonic()

        def sent(is_pooled: bool) -> Awaitable[aiohttp.ClientResponse]:
            return self._session(is_pooled).request(
                scope["method"],
                URL(f"{upstream.url}/{path}", encoded=True),
                data=io.BytesIO(content) if len(content) > _LARGE else content or None,
                headers=pairs,
                proxy=upstream.proxy,
                timeout=upstream.timeout,
                allow_redirects=False,
            )

        try:
            try:
                response = await sent(is_pooled=True)
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                # So soon, it is a kept connection that its server had closed, and no call was made.
                if time.monotonic() - began > _AT_ONCE:
                    raise
                response = await sent(is_pooled=False)
            async with response:
                yield response
        except TimeoutError:
            raise TimedOut(f"{name} did not answer in time.") from None
        except aiohttp.ClientError as error:
            raise Down(f"The connection to {name} failed ({type(error).__name__}).") from None

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    def _session(self, is_pooled: bool) -> aiohttp.ClientSession:
        if is_pooled not in self._sessions:
            connector = aiohttp.TCPConnector(limit=0, force_close=not is_pooled)
            jar = aiohttp.DummyCookieJar()
            self._sessions[is_pooled] = aiohttp.ClientSession(connector=connector, cookie_jar=jar)
        return self._sessions[is_pooled]


def headers_of(response: aiohttp.ClientResponse) -> Headers:
    """The provider's own, for a body that has been decompressed."""
    return end_to_end(response.raw_headers, b"content-encoding")
