"""Which keys the last stage's provider has lately accepted, and for which models."""

import hashlib
import re
import time

from confgen.gateway.client import Client
from confgen.http_server import KEY_HEADERS

_TRUSTED_FOR, _MOST_KEYS = 600, 10_000
_OF_THE_ACCOUNT = (b"openai-organization", b"openai-project")
_NO_MONEY = re.compile(rb"insufficient_quota|credit balance")


class Keys:
    """A stage that is not at that provider cannot check a key, so it answers only these."""

    def __init__(self, are_clients: bool) -> None:
        self._are_clients = are_clients
        self._accepted: dict[str, dict[object, float]] = {}

    def of(self, client: Client) -> str:
        """Tell a client's key from others, without keeping it. The gateway's own is ""."""
        if not self._are_clients:
            return ""
        given = [client.headers.get(name, b"") for name in (*KEY_HEADERS, *_OF_THE_ACCOUNT)]
        return hashlib.sha256(b"\n".join(given)).hexdigest()

    def is_good(self, client: Client, model: object) -> bool:
        return self._accepted.get(self.of(client), {}).get(str(model), 0) > time.monotonic()

    def note(self, client: Client, model: object, status: int, error: bytes = b"") -> None:
        if status in (401, 402, 403, 404) or _NO_MONEY.search(error):
            self._accepted.pop(self.of(client), None)
        elif status == 200:
            if len(self._accepted) >= _MOST_KEYS:
                self._accepted.clear()
            models = self._accepted.setdefault(self.of(client), {})
            if len(models) >= _MOST_KEYS // 100:
                models.clear()
            models[str(model)] = time.monotonic() + _TRUSTED_FOR
