"""The plain random sample of a process's requests, on which a policy for export is calibrated."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from confgen.core.guarantees import Guarantee
from confgen.core.policy import Policy
from confgen.credentials import HIDDEN, shown_name, shown_setting
from confgen.errors import Error
from confgen.formats.live_store import FullRun, Parts
from confgen.online.full_runs import FullRuns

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


class ForExport:
    """The policy for export. It records the settings that all the sampled requests have had."""

    def __init__(self, stored: Parts, keep_text: bool) -> None:
        self.policy: Policy | None = None
        self._settings: Mapping[str, Any] | None = stored.get("settings", {} if stored else None)
        self._keep_text = keep_text

    def see(self, settings: Mapping[str, Any]) -> None:
        """Note a sampled request's settings. Of a text, only its digest is kept by default."""
        if not self._keep_text:
            settings = {shown_name(name): shown_setting(value) for name, value in settings.items()}
        self._settings = settings if self._settings is None else self._settings
        self.narrow(settings)

    def narrow(self, theirs: Mapping[str, Any] | None) -> None:
        """Keep only the settings that some other requests have had too."""
        if self._settings is not None and theirs is not None:
            ours = self._settings.items()
            self._settings = {name: value for name, value in ours if theirs.get(name) == value}

    def publish(self, full_runs: FullRuns, policy: Policy, served_by: Mapping[str, str]) -> str:
        """Make the policy, or say why there is none."""
        if HIDDEN in str(settings := self._settings or {}):
            return (
                "A policy for export would hold these requests' tools, format or other text, so "
                "it takes --keep-text."
            )
        with suppress(Error):  # Settings that only another protocol has.
            self.policy = full_runs.published(policy, served_by, settings)
        return ""

    def described(self) -> Parts:
        return {"settings": self._settings, "policy": self.policy and self.policy.described()}
