"""What each application would save under a task, and why not, where it would save nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from confgen.estimate.traffic import FEWEST_REQUESTS, Application
from confgen.estimate.trial import Finding
from confgen.online.credit import Credit
from confgen.online.forecast import Replay
from confgen.online.learner import FIRST_EXAMPLES, SHARE
from confgen.task.settings import STUDENT

WORTH_HAVING = 0.02
_RUNS, _RUNS_FOR_A_PLOT = 12, 3
_FEW_MATCHES = 0.1


@dataclass
class Forecast:
    """One application under one task. Savings are shares of its bill, net of every check."""

    application: Application
    saving: float = 0
    interval: tuple[float, float] = (0, 0)
    answered: Mapping[str, float] = field(default_factory=dict)
    """The share of the requests that each stage but the last would answer."""
    why: str = ""
    """Why it would save nothing, or little."""
    replay: Replay | None = None

    @classmethod
    def of(
        cls, application: Application, finding: Finding, cheap: str | None, opening: Credit
    ) -> "Forecast":
        horizon = application.horizon
        replay = Replay(finding.evidence, SHARE, horizon)
        savings = replay.savings(opening, _RUNS, resampled=True)
        mean, margin = float(np.mean(savings)), 2.2 * float(np.std(savings, ddof=1))
        shares = {
            STUDENT if name == STUDENT else str(cheap): count / horizon / _RUNS
            for name, count in replay.answered.items()
        }
        answered = {
            name: shares[name]
            for name in sorted(shares, key=STUDENT.__ne__)
            if shares[name] >= 0.005
        }
        why = _why(finding, cheap) if mean < max(WORTH_HAVING, 1.5 * opening.alpha) else ""
        return cls(application, mean, (mean - margin, min(mean + margin, 1)), answered, why, replay)

    @classmethod
    def unstudied(cls, application: Application) -> "Forecast":
        why = "It is too small a part of the bill to study."
        if application.why_once:
            why = f"The gateway can only relay its requests ({application.why_once})."
        elif len(application.rows) < FEWEST_REQUESTS:
            why = f"It takes {FEWEST_REQUESTS} requests to tell."
        return cls(application, why=why)

    def at(self, opening: Credit) -> float:
        """Find the saving under another promise."""
        return float(np.mean(self.replay.savings(opening, _RUNS_FOR_A_PLOT))) if self.replay else 0


def total(forecasts: list[Forecast]) -> tuple[float, tuple[float, float]]:
    """Find the saving on the whole bill, with its interval."""
    costs = np.array([own.application.cost for own in forecasts])
    shares = costs / (costs.sum() or 1)
    saving = float(shares @ [own.saving for own in forecasts])
    margin = float(np.linalg.norm(shares * [own.saving - own.interval[0] for own in forecasts]))
    return saving, (saving - margin, min(saving + margin, 1))


def _why(finding: Finding, cheap: str | None) -> str:
    if cheap is None:
        unsure = "The student is too unsure: it needs more requests, or a lower target."
        unseen = "No output repeats often enough for a student."
        return finding.note or (unsure if finding.evidence.frontiers else unseen)
    if not finding.tried:
        return "It asks for the cheap model already."
    if finding.rejected > finding.tried / 2:
        return f"{cheap} rejected {finding.rejected:,} of {finding.tried:,} requests."
    counted = f"{finding.matched:,} of {finding.tried:,} requests"
    if finding.evidence.probe is not None:
        return f"The judge passed {cheap} on {counted}, which leaves little after its own cost."
    said = f"{cheap} gave the logged answer on {counted}."
    if finding.matched < _FEW_MATCHES * finding.tried:
        return f"{said} {finding.note if 'fields' in finding.note else 'For prose, try --as-good.'}"
    if finding.tried < FIRST_EXAMPLES:
        return f"{said} A plan takes {FIRST_EXAMPLES}: raise --sample."
    return f"{said} It cannot tell which those are, or is not much cheaper."
