"""What a policy spends on a set of examples, beside the full run."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from confgen.core.data import Array, Samples
from confgen.core.policy import Policy
from confgen.core.rules import Cascade, Selections, select_all, spent
from confgen.core.wording import share
from confgen.money import amount, ratio


@dataclass(frozen=True)
class Savings:
    """Means an example: each pair is the policy's, and then the full run's."""

    calls: tuple[float, float]
    cost: tuple[float, float] | None
    unit: str | None
    """The currency, or the column of costs."""
    agreement: float | None
    accuracy: tuple[float, float] | None
    reached: dict[str, float]
    """The share of the examples that get to each stage."""

    @classmethod
    def of(cls, policy: Policy, chosen: Selections) -> Self:
        samples, selector, everyone = chosen.samples, policy.selector, np.arange(len(chosen))
        in_full = selector.generates(samples.budget, in_full=True)
        calls = chosen.used.mean(), in_full.cumsum()[samples.lengths - 1].mean()
        own = spent(samples, selector.generates(samples.budget), everyone, chosen.used)
        whole = spent(samples, in_full, everyone)
        agreement = accuracy = None
        if policy.rule.requirement.against_full_run:
            draws = np.zeros(len(samples))
            full = select_all(samples, selector, np.full(len(samples), np.inf), draws).mask
            answered = ~chosen.abstained
            full &= np.repeat(answered, samples.lengths)
            same = (answers := samples.answers[full]) == samples.answers[chosen.mask]
            agreement = float(np.mean(chosen.mask[full] | (same & (answers >= 0))))
            accuracy = _accuracies(samples, chosen.mask, full)
        before = np.append(0, selector.generates(samples.budget).cumsum())
        spans = selector.spans if isinstance(selector, Cascade) else ()
        name = samples.names.get("cost")
        return cls(
            (float(calls[0]), float(calls[1])),
            None if own is None or whole is None else (float(own.mean()), float(whole.mean())),
            samples.process.get("currency") if name == "cost" else name,
            agreement,
            accuracy,
            {span.name: float(np.mean(chosen.used > before[span.start])) for span in spans},
        )

    def facts(self) -> dict[str, str]:
        facts = {}
        if self.cost:
            own, full = (amount(1000 * one, self.unit) for one in self.cost)
            facts["cost per thousand"] = (
                f"{own}, against {full} for the full run{ratio(*self.cost)}"
            )
        if self.reached:
            facts["stages reached"] = ", ".join(
                f"{name} {share(one)}" for name, one in self.reached.items()
            )
        if self.agreement is not None:
            facts["same as the full run"] = share(self.agreement)
        if self.accuracy:
            facts["accuracy"] = (
                f"{share(self.accuracy[0])}, against {share(self.accuracy[1])} for the full run"
            )
        return facts


def _accuracies(samples: Samples, own: Array, full: Array) -> tuple[float, float] | None:
    if samples.labels is None or np.isnan(samples.labels[own | full]).any():
        return None
    return float(samples.labels[own].mean()), float(samples.labels[full].mean())
