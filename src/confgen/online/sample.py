"""The plain random sample of a process's requests, on which a policy for export is calibrated."""

import math

from confgen.core.guarantees import Guarantee
from confgen.formats.live_store import FullRun

_FEWEST, _STEPS_KEPT = 50, 20


class PlainSample:
    """The latest full runs that were drawn without a look at their requests."""

    def __init__(self, guarantee: Guarantee) -> None:
        # With n + 1 a multiple of 1 / (1 − γ), nothing is overshot.
        one_miss = 1 / (1 - guarantee.gamma)
        self._step = math.ceil(math.ceil(_FEWEST / one_miss) * one_miss)
        self._most = (_STEPS_KEPT * (1 + guarantee.has_margin) + 1) * self._step - 2
        self.runs: dict[int, FullRun | None] = {}
        """By number, in order of arrival. None while it is in flight."""
        self._taken: object = None

    def add(self, number: int, run: FullRun | None) -> None:
        self.runs[number] = run
        if len(self.runs) > self._most:
            self.runs = dict([*self.runs.items()][self._step :])

    def due(self) -> list[FullRun]:
        """Return the runs to calibrate on, if they have changed since the last time.

        One that is in flight counts as failed. Hard requests end last, so those that have ended
        would be a biased sample.
        """
        size = max((len(self.runs) + 1) // self._step * self._step - 1, 0)
        runs = [*self.runs.values()][:size]
        taken = next(iter(self.runs), 0), size, sum(run is None for run in runs)
        is_due, self._taken = taken != self._taken, taken
        return [run or FullRun() for run in runs] if is_due else []
