"""The calls that 0.1.0 stored, as far as they still answer today's."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice, product
from typing import Any

from confgen.completions import Reply
from confgen.functions import digest
from confgen.live.settings import Messages, ModelSettings, Sampling


def has_reasonings_likelihood(result: Mapping[str, Any]) -> bool:
    """Whether a sample's log-probability covers its reasoning too."""
    return "reasoning_tokens" not in result and Reply(**result).has_reasoning


def follow_up(
    results: Mapping[str, Any],
    model: ModelSettings,
    sampling: Sampling,
    messages: Messages,
    first_tokens: int,
    todays_temperature: float | None,
) -> Reply | None:
    """A reply to this question that was stored under the short token limits of 0.1.0."""
    if not any(key.startswith("ask ") for key in results):
        return None
    identity = {"provider": model.provider, "name": model.name}
    for tokens, temperature in product((1, 4, 12), (None, 0)):
        brief = Sampling(
            temperature=temperature,
            max_tokens=None if sampling.max_completion_tokens else tokens,
            max_completion_tokens=sampling.max_completion_tokens,
            extra=sampling.extra,
        ).model_dump(mode="json", exclude_none=True)
        if found := results.get(f"ask {digest(identity, messages, brief, bool(first_tokens))}"):
            reply = Reply(**found[0])
            # A stated confidence is a score, so it must have come about as production's will.
            differs = reply.ended == "length" or temperature != todays_temperature
            if not reply.said or (tokens == 12 and differs):
                return None
            top = dict(islice((reply.first_tokens or {}).items(), first_tokens))
            return replace(reply, first_tokens=top) if model.provider == "openai" else reply
    return None
