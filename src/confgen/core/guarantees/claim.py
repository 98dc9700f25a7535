"""What a policy claims, in words. Its guarantee adds how often, and how surely."""

import math
from dataclasses import dataclass

from confgen.core.rules import ONE_ITEM, percent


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

    def at(self, rate: float, each: str = "every") -> str:
        """Such as "the picked item is admissible for at least 90% of new examples"."""
        amount = self.amount(rate)
        cases = self.cases + (f" in {each} group of {self.group!r}" if self.group else "")
        if self.event is None:
            return f"{self.quantity} averages {amount} over {cases}"
        if not self.counts_abstention:
            return f"{self.event} for {amount} of {cases}"
        meaning = "" if self.event == ONE_ITEM else f" (an output is admissible if {self.event})"
        return f"an inadmissible output is shown for {amount} of {cases}{meaning}"

    def amount(self, rate: float) -> str:
        if self.event is None:
            return f"at least {rate:.10g}"
        return (
            f"at most {percent(1 - rate)}"
            if self.counts_abstention
            else f"at least {percent(rate)}"
        )


def stated_level(level: float) -> float:
    """Rounded down to three places, so as never to overstate."""
    return math.floor(level * 1000 + 1e-9) / 1000
