"""The client's side of one HTTP request, and which headers pass through the gateway."""

import asyncio
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

Headers = list[tuple[bytes, bytes]]
_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"te"),
    *(b"trailer", b"transfer-encoding", b"upgrade", b"proxy-connection", b"expect", b"host"),
    *(b"content-length", b"accept-encoding", b"alt-svc"),
}
_LAST_BYTES = 0.1
"""Seconds for a stream to end upstream, once a client that has read it all has hung up."""


class Whole(NamedTuple):
    """A response that has been read to its end."""

    status: int
    headers: Headers
    content: bytes

    @classmethod
    def of(cls, response: Response) -> "Whole":
        return cls(response.status_code, end_to_end(response.raw_headers), bytes(response.body))


def end_to_end(headers: Iterable[tuple[bytes, bytes]], *left_out: bytes) -> Headers:
    """Keep the headers that are about the message, and not about one connection."""
    lowered = [(name.lower(), value) for name, value in headers]
    listed = (value.lower().split(b",") for name, value in lowered if name == b"connection")
    dropped = _HOP_BY_HOP.union(left_out, (name.strip() for some in listed for name in some))
    return [(name, value) for name, value in lowered if name not in dropped]


@dataclass
class Client:
    scope: Scope
    content: bytes
    receive: Receive
    send: Send
    has_begun: bool = False
    """Whether its response has begun."""
    has_ended: bool = False
    headers: dict[bytes, bytes] = field(init=False)

    def __post_init__(self) -> None:
        self.headers = dict(self.scope["headers"])

    async def begin(self, status: int, headers: Headers) -> None:
        self.has_begun = True
        await self.send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, content: bytes, *, is_last: bool = False) -> None:
        self.has_ended = is_last
        await self.send({"type": "http.response.body", "body": content, "more_body": not is_last})

    async def respond(self, whole: Whole) -> None:
        length = b"content-length", b"%d" % len(whole.content)
        await self.begin(whole.status, [*whole.headers, length])
        await self.write(whole.content, is_last=True)

    async def unless_it_leaves(self, work: Awaitable[None]) -> None:
        """Await the work. If the client hangs up before its response has ended, cancel that."""

        def cancel() -> None:
            if not self.has_ended:
                scope.cancel()

        def hung_up(_: object) -> None:
            if not (self.has_ended or leaving.cancelled()):
                asyncio.get_running_loop().call_later(_LAST_BYTES * self.has_begun, cancel)

        with anyio.CancelScope() as scope:
            (leaving := asyncio.ensure_future(self.receive())).add_done_callback(hung_up)
            try:
                await work
            finally:
                leaving.cancel()
