"""What a policy claims, in words. Its guarantee adds how often, and how surely."""

import math
from dataclasses import dataclass

from confgen.core.rules import percent


@dataclass(frozen=True)
class Claim:
    event: str | None
    """What is admissible, if admissibility is 0 or 1."""
    quantity: str
    cases: str
    group: str | None
    counts_abstention: bool
    level: float | None
    """What holds with 95% confidence, as it is stated."""
    has_ceiling: bool
    failure: str | None = None
    """The one item that makes the event fail, if one does."""

    @property
    def is_shortfall(self) -> bool:
        """Whether `quantity` is a clause with a place for what admissibility lacks of 1."""
        return "$amount" in self.quantity

    @property
    def best(self) -> str:
        """The ceiling's name for users."""
        return f"best possible {'average' if self.event is None else 'success rate'}"

    def at(self, rate: float, each: str = "every") -> str:
        """Such as "the answer returned is right for at least 90% of new examples"."""
        amount = self.amount(rate)
        cases = self.cases + (f" in {each} group of {self.group!r}" if self.group else "")
        if self.event is None and self.is_shortfall:
            return f"{self.quantity.replace('$amount', amount)}, on average over {cases}"
        if self.event is None:
            return f"{self.quantity} averages {amount} over {cases}"
        if not self.counts_abstention:
            return f"{self.event} for {amount} of {cases}"
        if self.failure:
            return f"{self.failure} is shown for {amount} of {cases}"
        return (
            f"an output that fails is shown for {amount} of {cases} (it succeeds if {self.event})"
        )

    def amount(self, rate: float) -> str:
        if self.event is None:
            return f"at most {1 - rate:.10g}" if self.is_shortfall else f"at least {rate:.10g}"
        return (
            f"at most {percent(1 - rate)}"
            if self.counts_abstention
            else f"at least {percent(rate)}"
        )


def explain_confidence(confidence: float, tries: str = "calibrations") -> str:
    """Say what a confidence means, to someone who knows no statistics."""
    return (
        f"{percent(confidence)} confidence means that at most {percent(1 - confidence)} of {tries} "
        "promise too much."
    )


def stated_level(level: float) -> float:
    """Rounded down to three places, so as never to overstate."""
    return math.floor(level * 1000 + 1e-9) / 1000
