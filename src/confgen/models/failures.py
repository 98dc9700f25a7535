"""The ways in which a call can fail, by what should happen next."""

import re

from confgen.errors import CallFailed

_ABOUT_N = re.compile(r"""(?i)(?<![\w\\])n\b|choices?\b.*allowed""")


class LimitReached(Exception):
    """No further call may start."""


class Unusable(CallFailed):
    """The task cannot go on as it is, so trying other examples is of no use."""


class ModelReplaced(Unusable):
    """Another model answers under the same name."""


class Suspect(CallFailed):
    """Probably a lasting fault, unless the same task has worked before."""


class TooLong(CallFailed):
    """This one input does not fit the model."""


class MaybeTooMany(CallFailed):
    """A request for several samples was rejected, and one for fewer may work."""


class NoLogprobs(Suspect):
    """A reply lacks the log-probabilities that were asked for."""


class OfRelay(CallFailed):
    """A failure in a gateway's call. Its message has no client's text."""

    status: int | None = None


class Down(OfRelay):
    """The stage is failing, whatever the request."""


class Skipped(Down):
    """The stage was not called, since it has been failing."""


class Rejected(OfRelay):
    """The stage found fault with this request."""


class BrokenReply(Rejected):
    """It began well, and ended in something that is no whole reply."""


def of_status(name: str, status: int) -> OfRelay:
    """Name the failure of a call whose response has this status."""
    kind = Rejected if status in (400, 413, 422) else Down
    error = kind(f"{name} answered with the status {status}.")
    error.status = status
    return error


def mentions_n(text: str) -> bool:
    return bool(_ABOUT_N.search(text))


def may_be_about_n(status: int | None, text: str) -> bool:
    return status in (400, 422) or (status == 500 and mentions_n(text))


def without_text(error: BaseException) -> str:
    """Say what went wrong, without anything that may repeat a client's request."""
    is_ours = isinstance(error, OfRelay | NoLogprobs | ModelReplaced)
    return str(error) if is_ours else f"{type(error).__name__} was raised."
