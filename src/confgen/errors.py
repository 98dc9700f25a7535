"""The errors that confgen raises about its input."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from fractions import Fraction
from typing import Any

_LONGEST = 1500
DEEPEST = 50
"""Levels of lists and objects within each other."""


class Error(ValueError):
    """Input that confgen cannot use. The message says what was expected and what to do next.

    >>> confgen.read("nothing.csv")
    Traceback (most recent call last):
    confgen.errors.Error: Cannot read nothing.csv: there is no such file.
    """

    def __init__(self, message: str = "") -> None:
        # The place comes first and the advice last, so a huge value is cut out of the middle.
        too_long = len(message) > _LONGEST
        super().__init__(f"{message[:600]} … {message[-500:]}" if too_long else message)


class Unreachable(Error):
    """No threshold reaches the target, so no policy was made.

    `examples_needed` is set when more examples could reach it. `highest_gamma` is the highest
    target that these examples do reach, if there is one.

    >>> try:
    ...     confgen.calibrate(confgen.Samples([[0.5]] * 5, [[1]] * 5), 0.9)
    ... except confgen.Unreachable as error:
    ...     print(error.examples_needed)
    9
    """

    def __init__(
        self, message: str, examples_needed: int | None = None, highest_gamma: float | None = None
    ) -> None:
        super().__init__(message)
        self.examples_needed = examples_needed
        self.highest_gamma = highest_gamma


class NoLabels(Error):
    """The table lacks the usual column of labels."""


class CallFailed(Error):
    """A call to a model failed, even after its retries. Nothing was made up in its place.

    >>> def down(messages):
    ...     raise ConnectionError
    >>> task = confgen.Task({"function": down, "retries": 0}, scorer="agreement")
    >>> try:
    ...     confgen.collect(task, ["The capital of France?"], "failed.db")
    ... except confgen.CallFailed as error:
    ...     print(error.progress.pending)
    1
    """

    progress: Any = None
    """From `collect` and `Runner.run_all`: how far the run had come."""
    is_rejection = False
    """Whether the provider found fault with the request itself."""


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
        guess = "".join(
            f" Did you mean {one!r}?" for one in get_close_matches(str(value), names, 1)
        )
        raise Error(f"Unknown {what} {value!r}.{guess} Choose one of: {', '.join(names)}.")


def check_depth(value: Any, what: str) -> None:
    """Refuse a value that is nested too deeply to be stored and read again."""
    level = [value]
    for _ in range(DEEPEST):
        members = (one.values() if isinstance(one, dict) else one for one in level)
        level = [one for some in members for one in some if isinstance(one, dict | list | tuple)]
        if not level:
            return
    raise Error(f"{what} is nested more than {DEEPEST} levels deep.")


def typed(value: float | str | Fraction, what: str) -> Fraction:
    """The decimal that the user typed, rather than the float that is nearest to it."""
    try:
        return Fraction(str(value))
    except (ValueError, ZeroDivisionError):
        raise Error(f"{what} must be a finite number, not {value!r}.") from None
