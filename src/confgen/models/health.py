"""Which stages are failing, since when, and with which of their provider's statuses."""

import time
from collections import defaultdict, deque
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

    def note(self, role: str, name: str, error: BaseException | None) -> None:
        """Note how a call ended. A request that the last stage rejects is its client's fault."""
        is_last, stage = role == self._last, self._stages[role]
        if isinstance(error, _SAY_NOTHING) or (is_last and type(error) is failures.Rejected):
            return
        stage.failed.append(error is not None)
        if error:
            fault = {"stage": name, "is_last": is_last, "why": failures.without_text(error)}
            fault |= {"status": getattr(error, "status", None), "latest": time.time()}
            stage.fault = {"since": fault["latest"]} | (stage.fault or {}) | fault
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
