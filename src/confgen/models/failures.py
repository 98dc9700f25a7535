"""The ways in which a call can fail, by what should happen next."""

from confgen.errors import CallFailed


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
