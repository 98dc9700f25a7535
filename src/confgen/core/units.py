"""Which examples count together: groups, clusters, weights, and those that are set aside."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from confgen.core.samples import Array, Column, Samples
from confgen.errors import Error


@dataclass(frozen=True)
class Units:
    """One value an example in each array that is not None."""

    count: int
    groups: Array | None = None
    clusters: Array | None = None
    weights: Array | None = None

    @classmethod
    def of(
        cls, samples: Samples, group: Column | None, cluster: Column | None, weight: Column | None
    ) -> Units:
        return cls(
            len(samples),
            None if group is None else samples.per_example(group),
            None if cluster is None else codes(samples.per_example(cluster)),
            None if weight is None else weights_of(samples, weight),
        )

    def take(self, examples: Array) -> Units:
        arrays = (self.groups, self.clusters, self.weights)
        return Units(len(examples), *(None if one is None else one[examples] for one in arrays))

    def by_group(self) -> Iterator[tuple[str | None, Array]]:
        """Each group's name and examples; all the examples under None if there are no groups."""
        if self.groups is None:
            yield None, np.arange(self.count)
            return
        numbers = codes(self.groups)
        order = np.argsort(numbers, kind="stable")
        for examples in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            yield self.groups[examples[0]], examples

    def shares(self) -> Array | None:
        """What each example counts for, so that a unit counts for 1 on average."""
        if self.weights is not None:
            if not self.weights.any():
                raise Error("All the weights are 0; some must be positive.")
            return np.asarray(self.weights / self.weights.mean())
        if self.clusters is not None:
            _, members, sizes = np.unique(self.clusters, return_inverse=True, return_counts=True)
            return np.asarray(1 / sizes[members])
        return None


def codes(texts: Array) -> Array:
    """Each text's place among the different texts, in sorted order."""
    place = {text: number for number, text in enumerate(sorted(set(texts)))}
    return np.fromiter(map(place.__getitem__, texts), np.int64, len(texts))


def weights_of(samples: Samples, weight: Column) -> Array:
    weights = samples.per_example(weight, numeric=True)
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise Error(
            f"The weight of {samples.name(bad[0])} is {weights[bad[0]]}; it must be a finite "
            "number, 0 or more."
        )
    return weights


def seeded_draws(samples: Samples, rng: np.random.Generator) -> Array:
    """Each example's tie-breaking draw in calibration, whatever the order of the rows."""
    return np.asarray(rng.random(len(samples))[samples.ranks])


def random_part(units: Array, count: int, rng: np.random.Generator) -> Array:
    """A mask of the examples in `count` random units; `units` numbers each example's unit."""
    _, members = np.unique(units, return_inverse=True)
    return np.asarray(rng.permutation(members.max() + 1)[members] < count)
