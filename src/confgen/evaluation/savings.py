"""What a policy spends on a set of examples, beside the full run."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from confgen.core.data import Array, Samples
from confgen.core.policy import Policy
from confgen.core.rules import Cascade, Selections, spent
from confgen.core.rules.selections import full_run
from confgen.core.wording import share
from confgen.money import amount, ratio


@dataclass(frozen=True)
class Savings:
    """Means an example: each pair is the policy's, and then the full run's."""

    calls: tuple[float, float]
    cost: tuple[float, float] | None
    unit: str | None
    agreement: float | None
    accuracy: tuple[float, float] | None
    reached: dict[str, float]
    """The share of the examples that get to each stage."""
    one_request: bool
    """Whether the full run costs less for drawing its samples in one request."""

    @classmethod
    def of(cls, policy: Policy, chosen: Selections, weights: Array | None = None) -> Self:
        def mean(values: Array) -> float:
            return float(np.average(values, weights=weights))

        samples, selector, everyone = chosen.samples, policy.selector, np.arange(len(chosen))
        in_full = selector.generates(samples.budget, in_full=True)
        calls = mean(chosen.used), mean(in_full.cumsum()[samples.lengths - 1])
        own, whole = chosen.spent, spent(samples, in_full, everyone, at_once=True)
        agreement = accuracy = None
        if policy.rule.requirement.against_full_run and not policy.rule.requirement.takes_verdicts:
            full = full_run(samples, selector).mask
            answered = ~chosen.abstained
            full &= np.repeat(answered, samples.lengths)
            same = (answers := samples.answers[full]) == samples.answers[chosen.mask]
            agreement = float(np.mean(chosen.mask[full] | (same & (answers >= 0))))
            accuracy = _accuracies(samples, chosen.mask, full)
        before = np.append(0, selector.generates(samples.budget).cumsum())
        spans = selector.spans if isinstance(selector, Cascade) else ()
        alone = None if samples.shared_costs is None else spent(samples, in_full, everyone)
        return cls(
            calls,
            None if own is None or whole is None else (mean(own), mean(whole)),
            unit_of(samples),
            agreement,
            accuracy,
            {span.name: mean(chosen.used > before[span.start]) for span in spans},
            alone is not None and bool((alone > whole).any()),
        )

    def facts(self) -> dict[str, str]:
        facts = {}
        if self.cost:
            own, full = (amount(1000 * one, self.unit) for one in self.cost)
            how = " in one request" * self.one_request
            facts["cost per thousand"] = (
                f"{own}, against {full} for the full run{how}{ratio(*self.cost)}"
            )
            if self.one_request and self.cost[0] > self.cost[1] and not self.reached:
                facts["stopping early"] = "costs more, since each round pays for the prompt again"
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


def unit_of(samples: Samples) -> str | None:
    """The currency, or the column of costs."""
    name = samples.names.get("cost")
    return samples.record.currency if name == "cost" else name


def _accuracies(samples: Samples, own: Array, full: Array) -> tuple[float, float] | None:
    if samples.labels is None or np.isnan(samples.labels[own | full]).any():
        return None
    return float(samples.labels[own].mean()), float(samples.labels[full].mean())
