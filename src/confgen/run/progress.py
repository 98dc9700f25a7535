"""How far a run over many inputs has come."""

from dataclasses import dataclass
from typing import Any

from confgen.models.limits import Meter


@dataclass
class Progress:
    """How far a run has come. A pending example is finished by running the same thing again."""

    meter: Meter
    examples: int = 0
    pending: int = 0
    failed: int = 0
    """The pending examples whose calls failed; any others were not reached."""
    error: str | None = None
    currency: str | None = None
    """None unless every stage has a price."""
    unjudged: bool = False
    """Whether a judge that labels only what is needed was stopped before it was done."""
    unreadable: int = 0
    """The verdicts of this run that could not be read, and so are missing labels."""
    figures: dict[str, Any] | None = None
    """The promise and the savings of a batch that calibrated itself, once it is finished."""

    @property
    def calls(self) -> int:
        return self.meter.calls

    @property
    def tokens(self) -> int:
        return self.meter.prompt_tokens + self.meter.completion_tokens

    @property
    def cost(self) -> float | None:
        return self.meter.cost if self.currency else None

    def __repr__(self) -> str:
        done = self.examples - self.pending
        return f"<{done:,} of {self.examples:,} examples done, {self.calls:,} calls made>"
