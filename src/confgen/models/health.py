"""Which stages are failing, since when, and with which of their provider's statuses."""

import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from confgen.credentials import shown_name
from confgen.models import failures

JUDGE = "judge "
"""How a judge's role begins."""
_RECENT, _IN_A_ROW, _OF_RECENT = 20, 3, 5
"""A stage is failing after so many failures in a row, or so many among its recent calls."""
_SHORTEST_SILENCE, _FIRST_SILENCE, _PATIENCE, _REMEMBERED = 5, 60, 3, 300
_SAY_NOTHING = failures.Skipped, failures.MaybeTooMany, failures.TooLong


@dataclass
class _Stage:
    failed: deque[bool] = field(default_factory=lambda: deque(maxlen=_RECENT))
    fault: dict[str, Any] | None = None
    """None once it has answered several times in a row."""
    latest: float = 0
    """The time of its latest call."""


class Health:
    def __init__(self, last: str = "", name: str = "") -> None:
        """`last` and `name` are the role and the model of the stage that has no fallback."""
        self._last, self._name = last, shown_name(name)
        self._stages = defaultdict[str, _Stage](_Stage)
        self.of_clients: Collection[int] = ()
        """The statuses that are about a client's own key, where clients bring theirs."""
        self._seconds, self._unheard = deque[float](maxlen=100), list[float]()

    @contextmanager
    def watching(self, role: str, name: str) -> Iterator[None]:
        """Note how a call ends. One that is abandoned does not end, and adds to a silence."""
        began = self._stages[role].latest = time.time()
        if role == self._last and len(self._unheard) < _IN_A_ROW:
            self._unheard.append(began)
        try:
            yield
        except Exception as error:
            self._note(role, shown_name(name), error)
            raise
        self._note(role, name, None)
        if role == self._last:
            self._seconds.append(time.time() - began)

    def heard(self, role: str) -> None:
        if role == self._last:
            self._unheard.clear()

    def has_just_failed(self, role: str) -> bool:
        return bool((failed := self._stages[role].failed) and failed[-1])

    def failing(self) -> list[dict[str, Any]]:
        """List the faults of the stages that were called in the last few minutes."""
        now = time.time()
        recent = {role: own for role, own in self._stages.items() if now - own.latest < _REMEMBERED}
        faults = {
            role: stage.fault
            for role, stage in recent.items()
            if stage.fault
            and (all([*stage.failed][-_IN_A_ROW:]) or sum(stage.failed) >= _OF_RECENT)
        }
        patience = _PATIENCE * max(self._seconds) if self._seconds else _FIRST_SILENCE
        is_silent = len(self._unheard) == _IN_A_ROW and self._last in recent
        if is_silent and now - self._unheard[-1] > max(patience, _SHORTEST_SILENCE):
            silence = {"stage": self._name, "is_last": True, "why": "It does not answer."}
            faults[self._last] = silence | {"since": self._unheard[0], "status": None}
        return [*faults.values()]

    def _note(self, role: str, name: str, error: Exception | None) -> None:
        self.heard(role)
        is_last, stage = role == self._last, self._stages[role]
        status = getattr(error, "status", None)
        is_misspelt = is_last and status == 404 and name != self._name
        if isinstance(error, _SAY_NOTHING) or status in self.of_clients or is_misspelt:
            return
        # A request that the last stage rejects is its client's fault, and not a cheap stage's.
        if is_last and type(error) is failures.Rejected:
            for cheap in self._stages.values():
                if cheap.fault and cheap.fault["status"] == status and cheap.failed[-1]:
                    cheap.failed[-1] = False
            return
        stage.failed.append(error is not None)
        if error:
            name = f"the judge {name}" if role.startswith(JUDGE) else name
            fault = {"stage": name, "is_last": is_last, "why": failures.without_text(error)}
            stage.fault = {"since": time.time()} | (stage.fault or {}) | fault | {"status": status}
        elif stage.fault and not any([*stage.failed][-_IN_A_ROW:]):
            stage.fault = None
