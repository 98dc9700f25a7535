"""Keeping what may be a secret out of stores, policies and messages.

A secret cannot be told by its looks, so only what is known to be harmless is shown.
"""

import ipaddress
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from confgen.functions import digest

HIDDEN = "[hidden"
"""Begins what stands in for a value that is not shown."""
SECRET_NAME = re.compile(
    r"(?i)api.?key|(?:access|private|subscription)[-_]?key|secret|passw|credential|authorization"
    r"|(?:access|auth|api|bearer|session|hf).?token|headers|cookie"
)

_SCHEMAS = re.compile(r"tools|response_format|structured_outputs|json_schema|grammar|guided_\w+")
_HARMLESS = re.compile(
    r"reasoning(?:_\w+)?|thinking|verbosity|service_tier|tool_choice|chat_template_kwargs"
    r"|provider|models|route|transforms|samplers|modalities|logit_bias|bad_words"
)
_PLAIN_SEGMENT = re.compile(r"[a-z]{0,7}|v\d\w{0,6}|inference|compatible-mode|deployments")
_NAME = re.compile(r"[\w./:@+-]{1,120}")
_FIXED_WORDS = (
    *("none", "minimal", "low", "medium", "high", "xhigh", "max", "auto", "default", "flex"),
    *("priority", "text", "json_object", "enabled", "disabled", "adaptive"),
)
_SHORTEST_SECRET = 4


def shown_extra(extra: Mapping[str, Any], found: list[str] | None = None) -> dict[str, Any]:
    """A request's further fields as files hold them. What is left out is added to `found`.

    A credential may change without changing the process. Any other text leaves its digest.
    """

    def shown(value: Any, harmless: bool, secret: bool) -> Any:
        if isinstance(value, Mapping):
            return {
                name: shown(one, harmless, secret or bool(SECRET_NAME.search(name)))
                for name, one in value.items()
            }
        if isinstance(value, list):
            return [shown(one, harmless, secret) for one in value]
        if not isinstance(value, str) or value.startswith(HIDDEN) or (harmless and not secret):
            return value
        if found is not None:
            found.append(value)
        return f"{HIDDEN}]" if secret else f"{HIDDEN} {digest(value)[:8]}]"

    return {
        name: value
        if _SCHEMAS.fullmatch(name)
        else shown(value, bool(_HARMLESS.fullmatch(name)), bool(SECRET_NAME.search(name)))
        for name, value in extra.items()
    }


def shown_address(url: str, found: list[str] | None = None) -> str:
    """The scheme, the host, and the ordinary words of the path."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    segments = parts.path.split("/")
    hidden = [one for one in segments if not _PLAIN_SEGMENT.fullmatch(one)]
    if found is not None:
        found += hidden
    path = "/".join(f"{HIDDEN}]" if one in hidden else one for one in segments)
    return f"{parts.scheme}://{host}{path}"


def shown_name(name: object) -> str:
    """A client's name for a model, a tool or a field, unless it is more like a text."""
    return name if isinstance(name, str) and _NAME.fullmatch(name) else f"{HIDDEN}]"


def shown_setting(value: Any) -> Any:
    """A client's setting, with a digest for all but numbers and the words that providers fix."""
    parts = value.values() if isinstance(value, dict) else [value]
    is_plain = all(isinstance(part, int | float) or part in _FIXED_WORDS for part in parts)
    names = value if isinstance(value, dict) else ()
    return value if is_plain and all(map(_NAME.fullmatch, names)) else f"{HIDDEN} {digest(value)}]"


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def without(secrets: Iterable[str], text: str) -> str:
    """A server's message, which may well repeat the request."""
    forms = {form for one in secrets for form in (one, unquote(one), one.split(" ")[-1])}
    for secret in sorted(forms, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, f"{HIDDEN}]")
    return text
