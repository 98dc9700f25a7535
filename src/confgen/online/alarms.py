"""Two signs that the traffic is no longer what a threshold was calibrated on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from confgen.core.data import Array
from confgen.core.guarantees.bounds import p_value
from confgen.core.wording import share
from confgen.evaluation.audit import log_wealth
from confgen.formats.live_store import FullRun

_FALSE_ALARM = 0.05
_LATEST, _ODD = 12, 0.03
STRETCH = 100
_ERRORS, _LEAST_SHIFT = 5, 0.1
"""A shift counts if it is so many standard errors, and so much in the mean log of the calls."""


def fall(runs: Sequence[FullRun]) -> str | None:
    """The audit, of each full run against the level of the policy that it tested."""
    tested = np.array([(run.same, run.level) for run in runs if run.level is not None])
    if not len(tested) or log_wealth(*tested.T)[0].max() < -np.log(_FALSE_ALARM):
        return None
    latest = tested[-20:, 0]
    return f"Agreement with the full run fell, to {share(latest.mean())} of the last {len(latest)}."


def is_doubtful(runs: Sequence[FullRun], gamma: float) -> bool:
    """Whether the latest tests missed oddly often, so that the audit should get more, and soon."""
    misses = [not run.same for run in runs[-_LATEST:] if run.level is not None]
    return bool(p_value(sum(misses), len(misses), 1 - gamma, binary=True) <= _ODD)


@dataclass
class Stretch:
    """Requests that arrived one after another. Hard ones end last, so all are waited for."""

    usual: Array
    """The calls that the policy makes on its calibration examples."""
    ended: list[list[int]] = field(default_factory=list)
    """The calls in the latest stretches under this policy, which they all share."""
    begun: int = 0
    calls: list[int] = field(default_factory=list)

    def shift(self, calls: int) -> str | None:
        """Add a request. A large shift shows in one stretch, and a smaller one in several."""
        self.calls.append(calls)
        if len(self.calls) != STRETCH:
            return None
        self.ended[:] = [*self.ended[-3:], self.calls]
        for latest in (np.ravel(self.ended[-count:]) for count in (1, 2, 4)):
            old, new = np.log(self.usual), np.log(latest)
            error = np.append(old, new).std() * np.sqrt(1 / len(old) + 1 / len(new))
            if abs(new.mean() - old.mean()) > max(_ERRORS * error, _LEAST_SHIFT):
                return (
                    f"The calls a request went from {self.usual.mean():.2f} to {latest.mean():.2f}."
                )
        return None
