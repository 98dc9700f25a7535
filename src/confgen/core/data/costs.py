"""Reading and checking what each item cost."""

from collections.abc import Callable

import numpy as np

from confgen.core.data.columns import Array, Columns
from confgen.errors import Error

PROMPT_COST = "prompt_cost"
"""The column with the part of `cost` that a stage's samples pay only once in one request."""


def check_costs(costs: Array, column: str, name_item: Callable[[int], str]) -> None:
    if len(bad := np.flatnonzero(~(np.isfinite(costs) & (costs >= 0)))):
        raise Error(
            f"The {column!r} of {name_item(bad[0])} is {costs[bad[0]]}; a cost must be a finite "
            "number, 0 or more."
        )


def shared_costs(
    costs: Array, columns: Columns, starts: Array, name_item: Callable[[int], str]
) -> Array | None:
    """What each item saves by being drawn in one request with the item before it, if any does."""
    if not columns.has(PROMPT_COST):
        return None
    shared = np.nan_to_num(columns.numbers(PROMPT_COST).astype(float))
    if len(bad := np.flatnonzero((shared < 0) | (shared > costs * (1 + 1e-9)))):
        raise Error(
            f"The {PROMPT_COST!r} of {name_item(bad[0])} is {shared[bad[0]]}; it is a part of the "
            f"item's cost, so it must be from 0 to {costs[bad[0]]}."
        )
    shared[starts] = 0
    for stages in map(columns.values, filter(columns.has, ("stage", "model"))):
        shared[1:][stages[1:] != stages[:-1]] = 0
    return shared if shared.any() else None
