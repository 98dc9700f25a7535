"""Listening, and the checks that every request passes first."""

import asyncio
import contextlib
import hmac
import os
import signal
import socket
from collections.abc import Callable, Collection
from dataclasses import dataclass
from importlib.resources import files

import anyio
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers, State
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from confgen import loop
from confgen.credentials import is_loopback
from confgen.errors import Error

TOKEN_VARIABLE = "CONFGEN_TOKEN"
TOKEN_HEADER, KEY_HEADERS = b"x-confgen-token", (b"authorization", b"x-api-key", b"api-key")
LARGEST_BODY = 1_000_000
MOST_IN_FLIGHT = 256 << 20
"""Bytes of request bodies."""
_PAGE = {
    "/": ("html", "text/html"),
    "/page.css": ("css", "text/css"),
    "/page.js": ("js", "text/javascript"),
}
_PROBES = "/health", "/ready"
"""A load balancer asks for these, under any Host."""
OPEN_PATHS = (*_PAGE, *_PROBES)
"""These hold no data, so they need no token."""
_NOTICE, _LONGEST_STREAM = 5, 600
"""Seconds after SIGTERM: for a load balancer to see that /ready fails, and for replies to end."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def refusal(
    status: int, message: str, param: str | None = None, code: str | None = None
) -> JSONResponse:
    """An error in a form that both OpenAI's and Anthropic's clients read."""
    kind = "invalid_request_error" if status < 500 else "upstream_error"
    printable = message.encode(errors="replace").decode()
    error = {"message": printable, "type": kind, "param": param, "code": code}
    return JSONResponse({"type": "error", "error": error}, status)


def new_app() -> FastAPI:
    """An app with no pages of its own, whose errors all have OpenAI's form."""
    app = FastAPI(openapi_url=None, docs_url=None, redoc_url=None)
    app.state.largest_body, app.state.is_stopping, app.state.is_watched = LARGEST_BODY, False, False

    @app.exception_handler(Error)
    async def bad_input(_: Request, error: Error) -> JSONResponse:
        return refusal(400, str(error), getattr(error, "param", None))

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        problem = error.errors()[0]
        return refusal(400, f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}")

    @app.exception_handler(HTTPException)
    async def unknown(_: Request, error: HTTPException) -> JSONResponse:
        return refusal(error.status_code, error.detail)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/ready")
    async def ready() -> Response:
        app.state.is_watched = True
        if app.state.is_stopping:
            return JSONResponse({"status": "stopping"}, 503)
        return JSONResponse({"status": "ready"})

    return app


def add_page(app: FastAPI, package: str, name: str) -> None:
    """Serve a package's page at /, with its style and its script, and let it load nothing else."""
    for path, (suffix, kind) in _PAGE.items():
        content = (files(package) / f"{name}.{suffix}").read_bytes()
        app.add_route(path, Response(content, media_type=kind, headers=_HEADERS))  # type: ignore[arg-type]


@dataclass
class Guard:
    """Keeps out other sites' pages, names that merely resolve here, strangers, and huge bodies."""

    app: ASGIApp
    hosts: Collection[str]
    token: str | None
    largest: int
    in_flight: int = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        if problem := self._problem(scope):
            return await problem(scope, receive, send)
        chunks, size, more = list[bytes](), 0, True
        try:
            while more:
                if (message := await receive())["type"] == "http.disconnect":
                    return None
                chunks.append(message.get("body", b""))
                more, size = message.get("more_body", False), size + len(chunks[-1])
                self.in_flight += len(chunks[-1])
                if problem := self._too_much(size):
                    return await problem(scope, receive, send)
            waiting: list[Message] = [{"type": "http.request", "body": b"".join(chunks)}]
            chunks.clear()

            async def replay() -> Message:
                return waiting.pop() if waiting else await receive()

            return await self.app(scope, replay, send)
        finally:
            self.in_flight -= size

    def _too_much(self, size: int) -> JSONResponse | None:
        if size > self.largest:
            return refusal(413, f"The body is larger than {self.largest:,} bytes.")
        if self.in_flight <= MOST_IN_FLIGHT or not size:
            return None
        busy = refusal(503, f"Requests of {MOST_IN_FLIGHT:,} bytes are in flight. Try again.")
        busy.headers["retry-after"] = "1"
        return busy

    def _problem(self, scope: Scope) -> JSONResponse | None:
        if scope["path"] in _PROBES and scope["method"] == "GET":
            return None
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not (is_loopback(name) or name in self.hosts or name == scope["server"][0]):
            return refusal(403, "This Host is not allowed. Start the server with --allow-host.")
        if headers.get("origin", f"http://{host}").lower() not in (
            f"http://{host}",
            f"https://{host}",
        ):
            return refusal(403, "Requests from another site's pages are not allowed.")
        if self.token and scope["path"] not in OPEN_PATHS:
            given, wanted = scope["headers"], self.token.encode()
            # The token is ours alone, so it is never passed on as a key.
            scope["headers"] = [
                (name, value)
                for name, value in given
                if name not in (TOKEN_HEADER, *KEY_HEADERS)
                or not hmac.compare_digest(value.removeprefix(b"Bearer "), wanted)
            ]
            if len(scope["headers"]) == len(given):
                why = "This server needs its token, as the API key or in x-confgen-token."
                return refusal(401, why)
        return None


def listen(
    app: FastAPI, host: str, port: int, hosts: Collection[str], ready: Callable[[str], None]
) -> None:
    """Serve until Ctrl-C or SIGTERM. `ready` is told the address once it accepts connections."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if not is_loopback(host) and len(token or "") < 16:
        raise Error(
            f"Others could reach {host!r}, so it needs a token. Set {TOKEN_VARIABLE} to a secret "
            "of 16 characters or more."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise Error(f"Cannot listen on {host}, port {port}: {error}. Try another --port.") from None
    # Accepted connections inherit this. Without it, each reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    guarded = Guard(app, {name.lower() for name in (host, *hosts)}, token, app.state.largest_body)
    config = uvicorn.Config(
        guarded,
        log_level="warning",
        ws="none",
        lifespan="off",
        timeout_keep_alive=75,
        # A relayed response has its provider's.
        server_header=False,
        date_header=False,
    )

    def stop(*_: object) -> None:
        app.state.is_stopping = True
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # A second one is as Ctrl-C.

    with listener, contextlib.suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, stop)
        ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        loop.blocking(_serve(uvicorn.Server(config), listener, app.state))


async def _serve(server: uvicorn.Server, listener: socket.socket, state: State) -> None:
    """Serve on confgen's loop. When cancelled, give the requests in flight a few seconds."""
    serving = asyncio.create_task(server.serve([listener]))
    try:
        while not (state.is_stopping or serving.done()):
            await asyncio.wait([serving], timeout=0.1)
        # Clients then leave their kept connections, and none is closed just as it is used.
        server.config.encoded_headers.append((b"connection", b"close"))
        await asyncio.wait([serving], timeout=_NOTICE * state.is_watched)
        server.should_exit = True
        await asyncio.wait([serving], timeout=_LONGEST_STREAM)
    finally:
        server.should_exit = True
        with anyio.CancelScope(shield=True):
            await asyncio.wait([serving], timeout=2 * loop.GRACE - 1)
            for connection in [*server.server_state.connections]:
                connection.transport.abort()  # Its request ends as if the client had left.
            await asyncio.wait([serving], timeout=1)
            for request in server.server_state.tasks:
                request.cancel()
            server.force_exit = True
            await serving
