"""The budget of money, which keeps a cascade from costing more than its last stage alone.

Requests earn a share of their direct cost, and what they save. Cheap stages are tried only while
that covers what they have wasted.
"""

from dataclasses import dataclass

SHARE_OF_BILL = 0.01
ADVANCE, _MOST_KEPT = 35, 10
"""In direct costs of an average request: what is lent for learning, and the most that is kept."""


@dataclass
class Allowance:
    """A gateway's processes share one with an advance, so that their learning has one bound.

    Each also has its own, with none, so that no other's debt can keep it waiting for good.
    """

    advance: float = ADVANCE
    most_kept: float = _MOST_KEPT
    balance: float = 0
    requests: int = 0
    direct: float = 0
    """What those requests would have cost without confgen."""
    probes: int = 0
    """The requests in flight whose cheap stages are called only to learn."""
    probe_cost: float | None = None

    @property
    def is_open(self) -> bool:
        if not self.direct:
            return self.balance >= 0 and self.probes < self.advance
        mean = self.direct / self.requests
        held = self.probes * (mean if self.probe_cost is None else self.probe_cost)
        return self.balance - held > -self.advance * mean

    def count(self, spent: float, direct: float, is_probe: bool = False) -> None:
        """Count a request. One that got no answer would have cost nothing."""
        self.requests, self.direct = self.requests + bool(direct), self.direct + direct
        most = self.most_kept * self.direct / (self.requests or 1)
        self.balance = min(self.balance + (1 + SHARE_OF_BILL) * direct - spent, most)
        if is_probe and direct:
            before = spent - direct if self.probe_cost is None else self.probe_cost
            self.probe_cost = before + (spent - direct - before) / 10
