"""Which stages are failing, since when, and with which of their provider's statuses."""

import time
from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from confgen.models import failures

_RECENT, _IN_A_ROW, _OF_RECENT = 20, 3, 5
"""A stage is failing after so many failures in a row, or so many among its recent calls."""
_SAY_NOTHING = failures.Skipped, failures.MaybeTooMany, failures.TooLong


@dataclass
class _Stage:
    failed: deque[bool] = field(default_factory=lambda: deque(maxlen=_RECENT))
    fault: dict[str, Any] | None = None
    """None once it has answered several times in a row."""


class Health:
    def __init__(self, last: str = "") -> None:
        """`last` is the role of the stage for which no other can answer."""
        self._last, self._stages = last, defaultdict[str, _Stage](_Stage)
        self.of_clients: Collection[int] = ()
        """The statuses that are about a client's own key, where clients bring theirs."""

    def note(self, role: str, name: str, error: BaseException | None) -> None:
        """Note how a call ended. A request that the last stage rejects is its client's fault."""
        is_last, stage = role == self._last, self._stages[role]
        status = getattr(error, "status", None)
        if isinstance(error, _SAY_NOTHING) or status in self.of_clients:
            return
        if is_last and type(error) is failures.Rejected:
            for cheap in self._stages.values():
                if cheap.fault and cheap.fault["status"] == status and cheap.failed[-1]:
                    cheap.failed[-1] = False
            return
        stage.failed.append(error is not None)
        if error:
            fault = {"stage": name, "is_last": is_last, "why": failures.without_text(error)}
            stage.fault = {"since": time.time()} | (stage.fault or {}) | fault | {"status": status}
        elif stage.fault and not any([*stage.failed][-_IN_A_ROW:]):
            stage.fault = None

    def has_just_failed(self, role: str) -> bool:
        return bool((failed := self._stages[role].failed) and failed[-1])

    def failing(self) -> list[dict[str, Any]]:
        return [
            stage.fault
            for stage in self._stages.values()
            if stage.fault
            and (all([*stage.failed][-_IN_A_ROW:]) or sum(stage.failed) >= _OF_RECENT)
        ]
