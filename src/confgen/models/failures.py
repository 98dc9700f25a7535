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


class Down(CallFailed):
    """A gateway's stage is failing, whatever the request. The message has no client's text."""


class Skipped(Down):
    """The stage was not called, since it has been failing."""


class Rejected(CallFailed):
    """A gateway's stage found fault with this request. The message has no client's text."""


class BrokenReply(Rejected):
    """It began well, and ended in something that is no whole reply."""


def may_be_about_n(status: int | None, text: str) -> bool:
    return status in (400, 422) or (status == 500 and bool(_ABOUT_N.search(text)))


def without_text(error: BaseException) -> str:
    """Say what went wrong, without anything that may repeat a client's request."""
    is_ours = isinstance(error, Down | Rejected | NoLogprobs | ModelReplaced)
    return str(error) if is_ours else f"{type(error).__name__} was raised."
