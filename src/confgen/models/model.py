"""What every back end offers: one method, from a request to its replies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import anyio

from confgen import loop
from confgen.completions import Reply
from confgen.errors import CallFailed
from confgen.models.failures import Suspect
from confgen.models.settings import Messages, Sampling

BRIEF = 16
"""Tokens for a reply of a word or two. Azure takes no lower limit."""
LOCAL_LIMIT = 256
"""Tokens that a local model writes unless it is told otherwise."""
WITHOUT_LOGPROBS = "The scorers 'agreement' and 'stated-confidence' work without them."


@dataclass(frozen=True)
class Request:
    messages: Messages
    sampling: Sampling
    seeds: Sequence[int]
    """One for each reply that is wanted."""
    logprobs: bool = False
    first_tokens: int = 0
    """How many of the answer's likeliest first tokens are wanted; then nothing more of it is."""
    model: str = ""
    """The name to ask a server for."""
    steps: Sequence[int] | None = None
    """The items that it draws: none for a scorer's second sample, and None for a question."""

    def body(self) -> dict[str, Any]:
        """Write it as a chat request."""
        optional = {
            "seed": None if self.sampling.seed is None else self.seeds[0],
            "n": len(self.seeds) if len(self.seeds) > 1 else None,
            "logprobs": self.logprobs or None,
            "top_logprobs": self.first_tokens or None,
        }
        given = {name: value for name, value in optional.items() if value is not None}
        return self.sampling.sent() | given | {"model": self.model, "messages": self.messages}


class Model(Protocol):
    async def generate(self, request: Request) -> list[Reply]: ...


@dataclass(frozen=True)
class FunctionModel:
    """A function, blocking or not, from chat messages to a text, a `Reply` or None (a refusal)."""

    function: Callable[[Messages], Any]
    timeout: float | None = None

    async def generate(self, request: Request) -> list[Reply]:
        with anyio.move_on_after(self.timeout) as limit:
            result = await loop.call(self.function, [dict(turn) for turn in request.messages])
        if limit.cancelled_caught:
            raise CallFailed(f"The model took longer than {self.timeout:g} seconds.")
        if result is None:
            return [Reply("", ended="refusal")]
        if not isinstance(result, str | Reply):
            raise Suspect(f"A model must return a string or a confgen.Reply, not {result!r}.")
        return [Reply(result) if isinstance(result, str) else result]
