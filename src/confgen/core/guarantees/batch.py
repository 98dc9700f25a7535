"""γ of a batch's own rows, of which a random sample runs in full and calibrates for the rest.

Rows that ran in full count towards γ, so the rest may miss more often. Let the threshold allow m
misses among n sampled rows. Order those and the rest by the threshold that each needs: the sampled
ones lie at random places, and the misses among the rest are those above the (m + 1)-th of them. So
they number rest·(m + 1)/(n + 1) on average, and more than K with a hypergeometric probability.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

from confgen.core.curves import Sums
from confgen.core.guarantees.bounds import first_true
from confgen.core.guarantees.claim import Claim
from confgen.core.guarantees.guarantee import Guarantee, Threshold
from confgen.core.rules import percent


@dataclass(frozen=True)
class OfBatch(Guarantee):
    """For a requirement that is 0 or 1, and 1 for the full run."""

    rows: int
    rest: int
    """The rows that do not run in full."""
    confidence: float | None = None

    name = "batch"

    def misses(self, n: int) -> int:
        """The most among n sampled rows; −1 if even none would not do."""
        spare = (1 - self.gamma) * self.rows
        if self.rest <= spare:
            return n
        if (confidence := self.confidence) is None:
            return math.floor(spare * (n + 1) / self.rest) - 1
        from scipy.stats import hypergeom

        def too_many(m: int) -> bool:
            highest = math.floor(spare) + m + 1
            return bool(hypergeom.cdf(m, n + self.rest, highest, n) > 1 - confidence)

        return first_true(too_many, 0, n - 1) - 1

    def needed(self, sums: Sums) -> Fraction:
        return Fraction(sums.n - self.misses(sums.n))

    def threshold(self, sums: Sums) -> Threshold | None:
        return sums.first_reaching(self.needed(sums))

    def sentences(self, claim: Claim) -> list[str]:
        sure = "On average over the choice of the rows that ran in full"
        if self.confidence is not None:
            sure = f"With {percent(self.confidence)} confidence"
        share = f"at least {percent(float(self.gamma))} of these {self.rows:,} rows"
        return [f"{sure}, {claim.event} for {share}."]
