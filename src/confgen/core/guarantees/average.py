"""Conformal risk control (Angelopoulos et al. 2022): E[A] ≥ γ, on average over calibrations."""

from dataclasses import dataclass
from fractions import Fraction

from confgen.core.curves import Sums
from confgen.core.guarantees.bounds import LEVEL_CONFIDENCE
from confgen.core.guarantees.claim import Claim, explain_confidence
from confgen.core.guarantees.guarantee import Guarantee, Threshold
from confgen.core.rules import percent


@dataclass(frozen=True)
class Average(Guarantee):
    name = "average"

    def needed(self, sums: Sums) -> Fraction:
        return (sums.n + 1) * self.gamma - sums.floor

    def threshold(self, sums: Sums) -> Threshold | None:
        return sums.first_reaching(self.needed(sums))

    def sentences(self, claim: Claim) -> list[str]:
        gamma = float(self.gamma)
        where = ""
        if claim.has_ceiling:
            figure = percent(gamma) if claim.event else f"{gamma:.10g}"
            where = f", if the {claim.best} is well above {figure}"
        if claim.level is None:
            return [f"On average over many calibrations, {claim.at(gamma)}{where}."]
        return [
            f"With 95% confidence, {claim.at(claim.level, 'any one')}.",
            explain_confidence(LEVEL_CONFIDENCE),
            f"Your target of {claim.amount(gamma)} is met on average over many calibrations"
            f"{where}; this one may fall short of it.",
        ]
