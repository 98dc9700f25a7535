"""Confidence bounds on the mean of n values in [0, 1], from their total."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainc, betaincinv, rel_entr

from confgen.errors import Error, typed

LEVEL_CONFIDENCE = 0.95
"""Every policy states the level that holds for it with this confidence."""


def p_value(total: ArrayLike, n: ArrayLike, mean: float, *, binary: bool) -> NDArray[np.float64]:
    """A bound on the chance of a total this high if the true mean is at most `mean`.

    It is the binomial tail for 0/1 values, else Hoeffding–Bentkus (Bates et al. 2021).
    """
    count = np.maximum(n, 1)
    reached = np.minimum(total, count)
    whole = np.floor(reached)
    tail = np.where(whole > 0, betainc(np.maximum(whole, 1), count + 1 - whole, mean), 1.0)
    if binary:
        return tail
    seen = np.maximum(reached / count, mean)
    divergence = rel_entr(seen, mean) + rel_entr(1 - seen, 1 - mean)
    return np.asarray(np.minimum(np.exp(-count * divergence), math.e * tail))


def lower_bound(total: float, n: int, confidence: float, *, binary: bool) -> float:
    """The mean is at least this, with the given confidence."""
    total = min(total, n)
    if total <= 0:
        return 0.0
    if binary:
        return float(betaincinv(total, n + 1 - total, 1 - confidence))
    scale = 1 << 40

    def plausible(mean: int) -> bool:
        return bool(p_value(total, n, mean / scale, binary=False) > 1 - confidence)

    return (first_true(plausible, 1, scale) - 1) / scale


def interval(least: float, most: float, n: int, *, binary: bool) -> tuple[float, float]:
    """A two-sided 95% interval for the mean, if the total is between `least` and `most`."""
    confidence = (1 + LEVEL_CONFIDENCE) / 2
    low, short = (lower_bound(total, n, confidence, binary=binary) for total in (least, n - most))
    return low, 1 - short


def first_true(test: Callable[[int], bool], low: int, high: int) -> int:
    """The least number in [low, high] from which `test` holds; high + 1 if it never does."""
    high += 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if test(middle) else (middle + 1, high)
    return low


def check_share(value: float | Fraction, what: str) -> None:
    if not 0 < value < 1:
        hint = f" For {float(value):g}%, write {float(value) / 100:g}." if 1 < value < 100 else ""
        raise Error(f"{what} must be above 0 and below 1, not {float(value):g}.{hint}")


def examples_needed(
    gamma: float, tolerance: float, confidence: float = LEVEL_CONFIDENCE, *, binary: bool = True
) -> int:
    """How many calibration examples keep a policy within `tolerance` below `gamma`.

    With this many or more, the policy's own admissibility is at least `gamma - tolerance` with
    the given confidence. Pass `binary=False` if admissibility can be a fraction.

    >>> confgen.examples_needed(0.9, 0.02)
    650
    """
    target = typed(gamma, "gamma")
    check_share(target, "gamma")
    check_share(confidence, "confidence")
    if not 1e-3 <= tolerance < gamma:
        raise Error(f"The tolerance must be at least 0.001 and below gamma, not {tolerance:g}.")

    def enough(n: int, total: Fraction | int) -> bool:
        bound = lower_bound(float(total), n, confidence, binary=binary)
        return total <= n and bound >= gamma - tolerance

    def exact(n: int) -> bool:
        return enough(n, math.ceil((n + 1) * target) if binary else (n + 1) * target)

    # Rounding to whole examples makes the level wobble as n grows. So find the n from which it
    # holds under the least favourable rounding, and walk down from there.
    # It is bracketed by doubling, since SciPy before 1.17 is wrong at sizes that no one needs.
    def surely(n: int) -> bool:
        return enough(n, (n + 1) * target - (not binary))

    n = first_true(surely, 1, next((1 << k for k in range(40) if surely(1 << k)), 1 << 40))
    while not exact(n):
        n += 1
    while n > 1 and exact(n - 1):
        n -= 1
    return n
