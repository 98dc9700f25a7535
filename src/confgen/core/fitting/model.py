"""A fitted stop score: plain numbers, and the arithmetic that uses them."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import TypeAdapter
from scipy.special import expit, log_expit

from confgen.core.data import Array, Block, Samples, blocks
from confgen.core.fitting.features import Features, Numbers, Scale, linear
from confgen.core.rules import StopScore
from confgen.core.rules.stop_scores import Seen
from confgen.errors import Error

_RESOLUTION = 1e4


@dataclass(frozen=True)
class Cost:
    """Predicts the next item's log cost: that step's usual one, moved by the excess so far."""

    column: str
    usual: Numbers
    slope: float = 0.0

    def logs(self, block: Block) -> Array:
        costs = block.numbers(self.column)
        block.refuse(costs <= 0, f"has a {self.column!r} that is not above 0")
        return np.log(costs)

    def excess(self, block: Block) -> Array:
        total = block.running("excess", np.add, self.logs(block) - self.at(block.positions))
        return np.asarray(total / (block.positions + 1))

    def of_next(self, block: Block) -> Array:
        return self.at(block.positions + 1) + self.slope * self.excess(block)

    def at(self, steps: Array) -> Array:
        return np.asarray(np.take(self.usual, steps, mode="clip"))


@dataclass(frozen=True)
class Fitted(StopScore):
    """The winner among the stop scores that `auto` compared.

    - "gain": minus the log of the admissibility that the next item is expected to add, per cost;
    - "item": the log odds that the latest item is admissible; with a cost, minus the log of the
      chance that it is not, per cost of the next;
    - "max", "sum", "count": the simple rules.

    Ties are broken by step and then by the example's draw, so that γ is not overshot.
    """

    kind: Literal["gain", "item", "max", "sum", "count"]
    budget: int
    features: Features
    unmet: Numbers = ()
    """Weights for the chance that the requirement is not met yet."""
    success: Numbers = ()
    """Weights for the chance that, if it is not, the next item meets it."""
    item: Numbers = ()
    """Weights for the chance that the latest item is admissible."""
    scale: Scale | None = None
    cost: Cost | None = None
    prune_below: float = 0.0

    def check(self) -> None:
        """Raise an error if the numbers, perhaps from an edited file, do not fit together."""
        names = [*self.features.columns, *([self.cost.column] if self.cost else [])]
        one = Samples([[1]], outputs=[[1]], columns={name: [1] for name in names})
        (block,) = blocks(one, np.zeros(1))
        try:
            self.along(block), self.kept(block)
        except (ValueError, LookupError):
            raise Error("The numbers under 'fitted' do not fit together.") from None

    name, random = "auto", True

    @property
    def prunes(self) -> bool:
        return self.prune_below > 0

    @property
    def compares_answers(self) -> bool:
        return self.features.answers

    def numbers(self) -> dict[str, Any]:
        return dict(TypeAdapter(Fitted).dump_python(self, mode="json", exclude_defaults=True))

    def along(self, block: Block) -> Array:
        order = (block.positions + block.draws) / (self.budget + 1)
        return np.asarray(np.rint(self._value(block) * _RESOLUTION) + order)

    def latest(self, seen: Seen) -> float:
        return float(self.along(seen.newest())[0, 0])

    def kept(self, block: Block) -> Array | None:
        if not self.prune_below:
            return None
        return np.asarray(expit(self._item_odds(block)) >= self.prune_below)

    def _value(self, block: Block) -> Array:
        match self.kind:
            case "gain":
                terms = self.features.terms(block, latest=False)
                gain = log_expit(linear(terms, self.unmet)) + log_expit(linear(terms, self.success))
                return np.asarray((self.cost.of_next(block) if self.cost else 0) - gain)
            case "item" if self.cost:
                return np.asarray(self.cost.of_next(block) - log_expit(-self._item_odds(block)))
            case "item":
                return self._item_odds(block)
            case "count":
                return np.zeros(block.scores.shape)
            case _:
                operation = np.maximum if self.kind == "max" else np.add
                running = block.running(self.kind, operation, block.scores)
                return self.scale(running) if self.scale else running

    def _item_odds(self, block: Block) -> Array:
        return linear(self.features.terms(block, latest=True), self.item)
