"""A rule: everything that turns an example into its curve."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from confgen.core.data import Samples
from confgen.core.rules.requirements import Requirement
from confgen.core.rules.selectors import Selector
from confgen.errors import check_choice

MONOTONE = ("enforce", "average", "assume")


@dataclass(frozen=True)
class Rule:
    selector: Selector
    requirement: Requirement
    monotone: str = "enforce"
    floor: Fraction = Fraction(0)

    def __post_init__(self) -> None:
        check_choice("`monotone` rule", self.monotone, MONOTONE)
        self.requirement.check(self.selector)

    def __str__(self) -> str:
        return f"{self.selector}, {self.requirement.name}"

    @property
    def compares_answers(self) -> bool:
        return self.selector.compares_answers or self.requirement.against_full_run

    @property
    def only_gains(self) -> bool:
        """Whether no further item can lower the admissibility."""
        stops_later = self.selector.grows and self.selector.stop_score is not None
        return stops_later and self.requirement.rises and not self.requirement.reads_unpicked

    @property
    def minds_cuts(self) -> bool:
        """Whether it matters that a sequence may have been cut short."""
        selector = self.selector
        harmless = self.only_gains and not selector.abstains and not selector.may_be_empty
        return selector.stop_score is not None and not harmless

    def examples_of(self, samples: Samples) -> Samples:
        """Those that calibrate: if it needs labels, only the ones that were drawn for labelling."""
        return samples.sampled() if self.requirement.needs_labels else samples

    def described(self) -> dict[str, Any]:
        """The fields of its `RuleSpec`, as a policy file holds them."""
        own = {"monotone": self.monotone, "floor": float(self.floor)}
        return self.selector.described() | {"require": self.requirement.described()} | own
