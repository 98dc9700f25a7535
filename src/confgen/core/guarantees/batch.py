"""γ of a batch's own rows, of which a random sample runs in full and calibrates for the rest.

Rows that ran in full count towards γ, so the rest may miss more often. Let the threshold allow m
misses among n sampled rows. Order those and the rest by the threshold that each needs: the sampled
ones lie at random places, and the misses among the rest are those above the (m + 1)-th of them. So
they number rest·(m + 1)/(n + 1) on average, and more than K with a hypergeometric probability.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from confgen.core.curves import Sums
from confgen.core.guarantees.bounds import LEVEL_CONFIDENCE, first_true
from confgen.core.guarantees.claim import Claim, explain_confidence, stated_level
from confgen.core.guarantees.guarantee import Guarantee, Threshold
from confgen.core.rules import percent

_SAMPLE, _WITH_CONFIDENCE = 0.7, 1.5


@dataclass(frozen=True)
class OfBatch(Guarantee):
    """For a requirement that is 0 or 1, and 1 for the full run."""

    rows: int
    rest: int
    """The rows that do not run in full."""
    confidence: float | None = None

    name, scope = "batch", "for these rows, and not for new ones"

    def misses(self, n: int) -> int:
        """The most among n sampled rows; −1 if even none would not do."""
        spare = (1 - self.gamma) * self.rows
        if self.rest <= spare:
            return n
        if (confidence := self.confidence) is None:
            return math.floor(spare * (n + 1) / self.rest) - 1

        def too_many(m: int) -> bool:
            return self._risk(n, m, math.floor(spare)) > 1 - confidence

        return first_true(too_many, 0, n - 1) - 1

    def sample_size(self, dearer: float = 0) -> int:
        """Choose how many rows run in full: the fewest that allow their number of misses.

        A larger sample saves less and less on the rest, so it grows as the root of the rows.
        A sampled row costs so many full runs `dearer` than one.
        """

        def misses(n: int) -> int:
            return replace(self, rest=self.rows - n).misses(n)

        scale = (_SAMPLE if self.confidence is None else _WITH_CONFIDENCE) / math.sqrt(1 + dearer)
        about = min(round(scale * math.sqrt(self.rows / (1 - self.gamma))), self.rows // 2)
        allowed = max(misses(about), 0)
        return first_true(lambda n: misses(n) >= allowed, 1, self.rows - 1)

    def level_of_rows(self, n: int) -> float:
        """Return the share of all the rows that is reached with its confidence, or with 95%."""
        return 1 - self.most_misses(n, 1 - (self.confidence or LEVEL_CONFIDENCE)) / self.rows

    def most_misses(self, n: int, risk: float) -> int:
        """Return the number of misses among the rest that is passed with at most this chance."""
        if (m := self.misses(n)) >= n:
            return self.rest
        return first_true(lambda missed: self._risk(n, m, missed) <= risk, 0, self.rest - 1)

    def _risk(self, n: int, m: int, missed: int) -> float:
        """Return the chance that more than `missed` of the rest miss, if m of the n may."""
        from scipy.stats import hypergeom

        return float(hypergeom.cdf(m, n + self.rest, missed + m + 1, n))

    def needed(self, sums: Sums) -> Fraction:
        return Fraction(sums.n - self.misses(sums.n))

    def threshold(self, sums: Sums) -> Threshold | None:
        return sums.first_reaching(self.needed(sums))

    def sentences(self, claim: Claim) -> list[str]:
        gamma, rows = percent(float(self.gamma)), f"of these {self.rows:,} rows"
        confidence = self.confidence or LEVEL_CONFIDENCE
        sure, meaning = (
            f"With {percent(confidence)} confidence",
            explain_confidence(confidence, "runs"),
        )
        if self.confidence is not None:
            return [f"{sure}, {claim.event} for at least {gamma} {rows}.", meaning]
        level = percent(stated_level(self.level_of_rows(self.rows - self.rest)))
        return [
            f"{sure}, {claim.event} for at least {level} {rows}.",
            meaning,
            f"Your target of at least {gamma} is met on average over the random choice of the rows "
            "that ran in full; this run may fall short of it.",
        ]
