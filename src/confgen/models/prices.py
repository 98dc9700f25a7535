"""What a model's calls cost: as the task states it, or as genai-prices works it out."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from confgen.completions import Reply
from confgen.credentials import is_loopback
from confgen.errors import Error
from confgen.models.settings import Messages, ModelSettings, Price

_CHARACTERS = 4
"""About how many make a token."""
_PAGE = " " * 3000
_TOKENS = 1000
"""The length at which a list price's plain rates are read."""


class Cost(NamedTuple):
    alone: float
    """What the reply costs in a request of its own."""
    prompt: float = 0
    """The part of that which a request pays once, however many samples it draws."""


def price_of(
    settings: ModelSettings, address: str | None, served: bool, currency: str
) -> Price | None:
    """Find a model's price. A name alone has none: a server of your own may answer to any."""
    given = settings.price
    if isinstance(given, Price):
        return given
    is_listed = served and currency == "USD" and not is_loopback(urlsplit(address or "").hostname)
    if given is None and not is_listed:
        return None
    if currency != "USD":
        raise Error(f"List prices are in USD. Give the price of {settings.name!r} in {currency}.")
    from genai_prices import Usage, calc_price

    maker = "anthropic" if settings.name.startswith("claude") else "openai"
    try:
        if given or not address:
            fee = calc_price(Usage(), settings.name, provider_id=given or maker)
        else:
            fee = calc_price(Usage(), settings.name, provider_api_url=address)
    except LookupError as error:
        if given:
            raise Error(f"No price is known for {settings.name!r}: {error}.") from None
        return None
    into, out = (
        float(
            (fee.model_price.calc_price(usage)["total_price"] - fee.total_price) * 10**6 / _TOKENS
        )
        for usage in (Usage(input_tokens=_TOKENS), Usage(output_tokens=_TOKENS))
    )
    return Price(input=into, output=out, call=float(fee.total_price), provider=fee.provider.id)


def prompt_length(messages: Messages) -> float:
    """Estimate a prompt's tokens from its text. An image or a file counts as a page."""
    contents = (message.get("content") for message in messages)
    parts = (part for own in contents for part in (own if isinstance(own, list) else [own]))
    texts = (part.get("text", _PAGE) if isinstance(part, dict) else part for part in parts)
    return sum(len(str(text)) for text in texts) / _CHARACTERS + 4 * len(messages)


def text_length(text: str) -> float:
    """Estimate a text's tokens."""
    return len(text) / _CHARACTERS


def with_usage(replies: Sequence[Reply], messages: Messages, price: Price) -> list[Reply]:
    """Bill one call's replies by their text, if tokens have a price and were not counted."""
    usage = (replies[0].bill or {}).get("usage", {}) if replies else {}
    prompt = sum(reply.prompt_tokens for reply in replies)
    texts = [reply.reasoning + reply.output for reply in replies]
    has_tokens = any(reply.tokens for reply in replies) or usage.get("completion_tokens")
    if not any(texts) or ((prompt or not price.input) and (has_tokens or not price.output)):
        return list(replies)
    usage = {**usage, "prompt_tokens": prompt or round(prompt_length(messages))}
    lengths = (r.tokens or text_length(text) for r, text in zip(replies, texts, strict=True))
    bills = ({"usage": usage | {"completion_tokens": n}, "estimated": True} for n in lengths)
    return [replace(reply, bill=bill) for reply, bill in zip(replies, bills, strict=True)]


def cost_of(reply: Reply, price: Price, model: str) -> Cost:
    """Price a reply by its provider's `usage`, or by its own counts of tokens if it has none."""
    if reply.bill is None:
        return Cost(price.of(reply.prompt_tokens, reply.tokens))
    if price.provider:
        with suppress(LookupError, TypeError, ValueError, OverflowError):  # A usage of nonsense.
            return _list_cost(price.provider, model, json.dumps(reply.bill))
    usage = reply.bill["usage"]
    tokens = usage.get("prompt_tokens", 0)
    cached = min((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0, tokens)
    discount = 0 if price.cached is None else (price.input - price.cached) * cached / 1e6
    alone = price.of(tokens, usage["completion_tokens"]) - discount
    return Cost(alone, price.input * tokens / 1e6 - discount)


@lru_cache(maxsize=4096)
def _list_cost(provider_id: str, model: str, bill_json: str) -> Cost:
    from genai_prices import calc_price, extract_usage

    bill = json.loads(bill_json)
    whole = {"usage": {"prompt_tokens": 0, **bill["usage"]}}
    form = "openai" if provider_id == "anthropic" else provider_id  # Only that has cached tokens.
    try:
        usage = extract_usage(whole, provider_id=form, api_flavor="chat").usage
    except ValueError:  # The provider has no chat form of its own, and so uses OpenAI's.
        usage = extract_usage(whole, provider_id="openai", api_flavor="chat").usage
    time = datetime.fromtimestamp(bill["created"], UTC) if "created" in bill else None
    tier = {"service_tier": bill["service_tier"]} if "service_tier" in bill else None
    found = calc_price(
        usage, model, provider_id=provider_id, genai_request_timestamp=time, price_context=tier
    )
    return Cost(float(found.total_price), float(found.total_price - found.output_price))
