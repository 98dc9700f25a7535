"""Which examples count together: groups, clusters and weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from confgen.core.data.columns import Array
from confgen.core.data.samples import Column, Samples
from confgen.errors import Error


@dataclass(frozen=True)
class Strata:
    """Clusters and weights have one value an example."""

    groups: Mapping[str | None, Array]
    """Each group's examples; all the examples under None if there are no groups."""
    clusters: Array | None = None
    weights: Array | None = None
    names: Mapping[str, str] = field(default_factory=dict)
    """The column of each of "group", "cluster" and "weight" that is in use."""

    @classmethod
    def of(
        cls,
        samples: Samples,
        group: Column | None = None,
        cluster: Column | None = None,
        weight: Column | None = None,
    ) -> Strata:
        given = {"group": group, "cluster": cluster, "weight": weight}
        return cls(
            {None: np.arange(len(samples))} if group is None else _members(samples, group),
            None if cluster is None else codes(samples.per_example(cluster)),
            None if weight is None else _weights(samples, weight),
            {
                role: column if isinstance(column, str) else role
                for role, column in given.items()
                if column is not None
            },
        )

    @cached_property
    def count(self) -> int:
        return sum(map(len, self.groups.values()))

    def units(self, samples: Samples) -> Array:
        """Numbers the exchangeable units, whatever the order of the rows: clusters, or examples."""
        return samples.ranks if self.clusters is None else self.clusters

    def shares(self, members: Array) -> Array | None:
        """What each of `members` counts for, so that a unit counts for 1; None if each does."""
        if self.weights is not None:
            if not (weights := self.weights[members]).any():
                raise Error("All the weights are 0; some must be positive.")
            return np.asarray(weights / weights.mean())
        if self.clusters is not None:
            _, own, sizes = np.unique(
                self.clusters[members], return_inverse=True, return_counts=True
            )
            return np.asarray(1 / sizes[own])
        return None


def codes(texts: Array) -> Array:
    """Each text's place among the different texts, in sorted order."""
    place = {text: number for number, text in enumerate(sorted(set(texts)))}
    return np.fromiter(map(place.__getitem__, texts), np.int64, len(texts))


def random_part(units: Array, count: int, rng: np.random.Generator) -> Array:
    """A mask of the examples in `count` random units; `units` numbers each example's unit."""
    members = (np.cumsum(np.bincount(units) > 0) - 1)[units]
    return np.asarray(rng.permutation(members.max() + 1)[members] < count)


def _members(samples: Samples, group: Column) -> dict[str | None, Array]:
    numbers = codes(names := samples.per_example(group))
    order = np.argsort(numbers, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
    return {names[examples[0]]: examples for examples in parts}


def _weights(samples: Samples, weight: Column) -> Array:
    weights = samples.per_example(weight, numeric=True)
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise Error(
            f"The weight of {samples.name(bad[0])} is {weights[bad[0]]}; it must be a finite "
            "number, 0 or more."
        )
    return weights
