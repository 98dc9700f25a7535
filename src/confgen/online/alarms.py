"""Two signs that the traffic is no longer what a threshold was calibrated on."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from confgen.core.data import Array
from confgen.core.wording import share
from confgen.evaluation.audit import log_wealth
from confgen.formats.live_store import FullRun

_FALSE_ALARM = 0.01
STRETCH = 200
_ERRORS, _LEAST_SHIFT = 5, 0.1
"""A shift counts if it is so many standard errors, and so much in the mean log of the calls."""


def fall(runs: Sequence[FullRun]) -> str | None:
    """The audit, of each full run against the level of the policy that it tested."""
    tested = np.array([(run.same, run.level) for run in runs if run.level is not None])
    if not len(tested) or log_wealth(*tested.T)[0].max() < -np.log(_FALSE_ALARM):
        return None
    latest = tested[-20:, 0]
    return f"Agreement with the full run fell, to {share(latest.mean())} of the last {len(latest)}."


@dataclass
class Stretch:
    """Requests that arrived one after another. Hard ones end last, so all are waited for."""

    usual: Array
    """The calls that the policy makes on its calibration examples."""
    begun: int = 0
    calls: list[int] = field(default_factory=list)

    def shift(self, calls: int) -> str | None:
        self.calls.append(calls)
        if len(self.calls) != STRETCH:
            return None
        old, new = np.log(self.usual), np.log(self.calls)
        error = np.append(old, new).std() * np.sqrt(1 / len(old) + 1 / len(new))
        if abs(new.mean() - old.mean()) <= max(_ERRORS * error, _LEAST_SHIFT):
            return None
        return (
            f"The calls a request went from {self.usual.mean():.2f} to {np.mean(self.calls):.2f}."
        )
