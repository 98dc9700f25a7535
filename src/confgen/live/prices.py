"""What a model's calls cost: as the task states it, or its list price by genai-prices."""

from urllib.parse import urlsplit

from confgen.credentials import is_loopback
from confgen.errors import Error
from confgen.live.settings import ModelSettings, Price

_TOKENS = 1000
"""Rates are read at this length, so a surcharge for very long prompts is left out."""


def price_of(
    settings: ModelSettings, address: str | None, served: bool, currency: str
) -> Price | None:
    """A name alone has no price: a server of your own may answer to any."""
    given = settings.price
    if isinstance(given, Price):
        return given
    is_listed = served and currency == "USD" and not is_loopback(urlsplit(address or "").hostname)
    if given is None and not is_listed:
        return None
    if currency != "USD":
        raise Error(f"List prices are in USD. Give the price of {settings.name!r} in {currency}.")
    import genai_prices

    provider = given or (None if address else "openai")
    try:
        rates = [
            genai_prices.calc_price(usage, settings.name, provider_id=provider)
            if provider
            else genai_prices.calc_price(usage, settings.name, provider_api_url=address)
            for usage in (
                genai_prices.Usage(input_tokens=_TOKENS),
                genai_prices.Usage(output_tokens=_TOKENS),
            )
        ]
    except LookupError as error:
        if given:
            raise Error(f"No price is known for {settings.name!r}: {error}.") from None
        return None
    into, out = (float(rate.total_price * 1_000_000 / _TOKENS) for rate in rates)
    return Price(input=into, output=out)
