"""Conformal risk control (Angelopoulos et al. 2022): E[A] ≥ γ, on average over calibrations."""

from dataclasses import dataclass
from fractions import Fraction

from confgen.core.curves import Sums
from confgen.core.guarantees.claim import Claim
from confgen.core.guarantees.guarantee import Guarantee, Threshold


@dataclass(frozen=True)
class Average(Guarantee):
    name = "average"

    def needed(self, sums: Sums) -> Fraction:
        return (sums.n + 1) * self.gamma - sums.floor

    def threshold(self, sums: Sums) -> Threshold | None:
        return sums.first_reaching(self.needed(sums))

    def sentences(self, claim: Claim) -> list[str]:
        gamma = float(self.gamma)
        where = " where the ceiling is well above the target," * claim.has_ceiling
        average = f"On average over calibration sets,{where}"
        if claim.level is None:
            return [
                "No level is proved for this policy itself.",
                f"{average} calibrating this way means that {claim.at(gamma)}.",
            ]
        return [
            f"With 95% confidence, {claim.at(claim.level, 'any one')}.",
            f"{average} calibrating this way makes that {claim.amount(gamma)}.",
        ]
