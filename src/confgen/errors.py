"""The errors that confgen raises about its input."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class Error(ValueError):
    """Input that confgen cannot use. The message says what was expected and what to do next."""


class Unreachable(Error):
    """No threshold reaches the target, so no policy was made.

    `examples_needed` is set when more examples could reach it. `highest_gamma` is the highest
    target that these examples do reach, if there is one.
    """

    def __init__(
        self, message: str, examples_needed: int | None = None, highest_gamma: float | None = None
    ) -> None:
        super().__init__(message)
        self.examples_needed = examples_needed
        self.highest_gamma = highest_gamma


class CallFailed(Error):
    """A call to a model failed, even after its retries. Nothing was made up in its place."""


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Turn a failed import into advice on the extra to install."""
    try:
        yield
    except ImportError as error:
        raise Error(
            f"This needs the extra {extra!r} ({error}). In confgen's folder, run: "
            f'pip install ".[{extra}]"'
        ) from None


def check_choice(what: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a name that is not among `choices`."""
    names = list(choices)
    if value not in names:
        raise Error(f"Unknown {what} {value!r}. Choose one of: {', '.join(names)}.")
