"""The budget of misses, on which the live promise rests. docs/maths/proofs.md has the proof.

A miss is a request that stops early, and whose full run would have answered otherwise.
"""

import math
from dataclasses import dataclass
from typing import Self

OVERDRAFT = 100
"""How far the checks in flight, if all of them were misses, may take the credit below zero."""
_HORIZON = 20_000
"""With a confidence, θ is the cheapest for about this many requests."""


@dataclass
class Credit:
    """Each request earns α, and a check that finds a miss pays for those that went unchecked."""

    alpha: float
    theta: float = 0
    """Above zero for a promise with a confidence."""
    balance: float = 0
    held: float = 0
    """The most that the checks in flight can take."""
    requests: int = 0
    confidence: float | None = None

    @classmethod
    def opening(cls, gamma: float, confidence: float | None) -> Self:
        if confidence is None:
            return cls(1 - gamma)
        risk = -math.log(1 - confidence)
        theta = min(math.sqrt(risk / (2 * (1 - gamma) * _HORIZON)), 0.25)
        return cls(1 - gamma, theta, -risk / theta, confidence=confidence)

    def promise(self, full_run: str, crashes: int, judge: str = "") -> str:
        """Word the promise. Each crash may have lost the checks in flight."""
        sure = f"with {100 * self.confidence:g}% confidence" if self.confidence else "on average"
        what = "the answer of their own full run"
        if judge:
            what = "a reply that the judge does not find clearly worse than their own full run's"
        return (
            f"Whatever the traffic, {sure} at least {100 * (1 - self.alpha):g}% of the requests "
            f"get {what}, with a one-time allowance of {OVERDRAFT * (1 + crashes):,} requests."
            + (full_run and f" The full run is {full_run}.")
            + (judge and f" The judge is {judge}, and the promise is about its opinion.")
        )

    @property
    def lead_in(self) -> int:
        """How many more requests run in full, to pay for the confidence."""
        owed = -math.log(1 - self.confidence) / self.theta if self.confidence else 0
        return max(math.ceil(owed / self.alpha) - self.requests, 0)

    @property
    def room(self) -> float:
        """The most that one more check may hold."""
        return self.balance + min(OVERDRAFT - self.held, 0)

    def earn(self) -> None:
        """Count a request: once it has its full run's answer, or once it would stop early."""
        self.balance += self.alpha
        self.requests += 1

    def pay_for_miss(self) -> bool:
        """Count a request as a miss, which then needs no check, if there is room for one."""
        if has_room := self.room >= 1:
            self.earn()
            self.balance -= 1
        return has_room

    def least_chance(self, stake: float = 1) -> float:
        """Return the smallest chance of a check whose debit is at most that share of the room."""
        if (room := stake * self.room) <= self.alpha:
            return 1
        chance = 1 / (1 + room)
        if theta := self.theta:
            # Twice the pole of `debit`, at which one miss would take everything.
            gain = math.expm1(theta)
            chance = max(gain / (gain - math.expm1(-theta * room)), 2 * gain / (1 + gain))
        return max(chance, self.alpha / room)

    def debit(self, chance: float) -> float:
        """Return what a check that had this chance takes, if it finds a miss."""
        if not self.theta:
            return (1 - chance) / chance
        return -math.log((1 - (1 - chance) * math.exp(self.theta)) / chance) / self.theta

    def hold(self, chance: float) -> None:
        self.held += self._most(chance)

    def settle(self, chance: float, missed: bool | None) -> None:
        """End a check. None means that its full run failed.

        Such a request is outside the promise, so the credit that it stands for is taken back. A
        long outage would otherwise save up misses for the requests after it.
        """
        self.held = max(self.held - self._most(chance), 0)
        self.balance -= self.alpha / chance if missed is None else missed * self.debit(chance)

    def _most(self, chance: float) -> float:
        return max(self.debit(chance), self.alpha / chance)
