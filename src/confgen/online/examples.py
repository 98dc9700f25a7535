"""A process's latest full runs as arrays, each weighted by the requests that it stands for."""

import numpy as np

from confgen.core.data import Array, Samples
from confgen.core.data.columns import Given
from confgen.formats.live_store import FullRun

_MOST_ITEMS, _FEWEST, _MOST = 60_000, 500, 4000
_ORDERS, _MOST_ORDERS = 2, 8
_ANY_COST = 1e-6
"""For each item of a run that was free, or was stored without prices."""
_FADING_MISSES = 400
"""An example fades by a factor of e over the requests that earn this much credit."""


class Examples:
    """A ring of a fixed size, so that memory stays flat."""

    def __init__(self, last: range, stages: list[str | None]) -> None:
        self.size = min(max(_MOST_ITEMS // last.stop, _FEWEST), _MOST)
        self.count = 0
        """How many were ever added."""
        self._last, self._stages = last, np.array(stages, object)
        self._items = np.zeros((self.size, 4, last.stop))
        self._weights, self._requests, self._first_costs = np.zeros((3, self.size))

    def __len__(self) -> int:
        return min(self.count, self.size)

    def add(self, run: FullRun, request: int) -> None:
        """Add a run that has items. `request` is how many requests there have been."""
        whole, row = run.filled(self._last), self.count % self.size
        costs = whole.costs if any(whole.costs) else [_ANY_COST] * self._last.stop
        self._first_costs[row] = costs[0] if run.first_cost is None else run.first_cost
        self._items[row] = whole.votes, whole.scores, costs, whole.prompt_costs
        self._weights[row], self._requests[row] = run.weight, request
        self.count += 1

    def fade(self, total: float) -> None:
        """Let all the examples so far stand for at most so many requests."""
        self._weights *= min(total / (self._weights.sum() or 1), 1)

    def weighted(
        self, request: int, alpha: float, shuffle: np.random.Generator | None
    ) -> tuple[Samples, Array, Array]:
        """Copy the examples, with their weights and the bare costs of their first items.

        Weights fade with later requests and later examples. A vote's samples could have come in any
        order. With `shuffle`, each example is taken in several, since misses are too rare to be
        counted well in one.
        """
        rows = np.arange(len(self))
        if shuffle:
            rows = np.tile(rows, min(_ORDERS * self.size // len(self), _MOST_ORDERS))
        n = len(rows)
        votes, scores, costs, prompt_costs = (self._items[rows, part] for part in range(4))
        if shuffle:
            undrawn = np.logical_and.accumulate(votes[:, ::-1] < 0, axis=1)[:, ::-1]
            keys = shuffle.random(votes.shape) + undrawn
            votes = np.take_along_axis(votes, keys.argsort(axis=1), axis=1)
        votes, scores, costs, prompt_costs = map(np.ravel, (votes, scores, costs, prompt_costs))
        columns = {"cost": costs}
        if prompt_costs.any():
            columns |= {"prompt_cost": prompt_costs, "stage": np.tile(self._stages, n)}
        lengths = np.full(n, self._last.stop)
        samples = Samples.from_flat(scores, None, lengths, columns=Given(columns)).costed_by(None)
        vars(samples)["answers"] = votes.astype(np.int64)
        later = (self.count - 1 - rows) % self.size
        age = (request - self._requests[rows]) * alpha / _FADING_MISSES + 2 * later / self.size
        return samples, self._weights[rows] * np.exp(age.min() - age), self._first_costs[rows]
