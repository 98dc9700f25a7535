"""Why a target was not reached, and the ways out."""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction

from confgen.core.bounds import first_true
from confgen.core.curves import ONE
from confgen.core.targets import Search
from confgen.errors import Unreachable

_DIGITS = 10_000


def within(group: str | None) -> str:
    return "" if group is None else f" in group {group!r}"


def explain(search: Search, group: str | None, units: str) -> Unreachable:
    """The error for a search that found no threshold."""
    target, n = search.target, search.sums.n
    head = f"γ = {float(target.gamma):g} cannot be reached{within(group)}"
    highest = _highest_gamma(search)
    lower = f"lower γ to {highest:g}, the highest within reach; " if highest else ""
    crossing = search.crossing(search.sums.low)
    fewest = _fewest(search, float(search.sums.low.shape.top)) if search.bounded else None
    if fewest and fewest > n:
        return Unreachable(
            f"{head}: too few examples. There are {n:,} {units} to calibrate on, and it takes at "
            f"least {fewest:,} even if all are admissible. Ways out: {lower}label more {units}.",
            fewest,
            highest,
        )
    if crossing is not None and search.sums.answered.value(crossing):
        return Unreachable(
            f"{head} while abstaining at most {target.max_abstain:.0%} of the time: the policy "
            f"would abstain on {search.abstention(crossing):.1%} of these examples, and on up to "
            f"{search.abstention_bound(crossing):.1%} of new ones. Ways out: {lower}raise "
            "max_abstain; use a better score.",
            highest_gamma=highest,
        )
    if crossing is not None or target.among_answered:
        why = (
            "no threshold leaves answers that can be shown to be admissible that often"
            if target.among_answered
            else "only a policy that never answers would meet it, since at that threshold every "
            "calibration example abstains or comes back empty"
        )
        return Unreachable(
            f"{head}: {why}. Ways out: {lower}use a score that tells good items from bad ones "
            f"better; label more {units}.",
            highest_gamma=highest,
        )
    if search.rule.selector.name == "filter" and search.rule.requirement.kind == "any":
        return Unreachable(
            f"{head}: a more cautious `filter` keeps fewer items, which never helps the "
            "requirement `any`. For no wrong item, require `all` (--require all)."
        )
    ceiling = search.ceiling()
    enough = _fewest(search, ceiling)
    more = f"label more {units} (about {enough:,} at this rate); " if enough else ""
    abstain = ""
    if (
        search.rule.selector.name in ("prefix", "first")
        and search.bounded
        and not search.rule.selector.abstains
    ):
        abstain = "; let the policy abstain (exhausted='abstain')"
    return Unreachable(
        f"{head}: the generations are not good enough. Even the most cautious threshold gives an "
        f"admissibility of {ceiling:.4g} on these {n:,} {units}. Ways out: {lower}{more}generate "
        f"more or better items{abstain}.",
        enough,
        highest,
    )


def _highest_gamma(search: Search) -> float | None:
    def fails(step: int) -> bool:
        target = replace(search.target, gamma=Fraction(step, _DIGITS))
        return replace(search, target=target).threshold() is None

    least = math.floor(search.rule.floor * _DIGITS) + 1
    step = first_true(fails, least, math.ceil(search.target.gamma * _DIGITS) - 1) - 1
    return step / _DIGITS if step >= least else None


def _fewest(search: Search, mean: float) -> int | None:
    """How many examples reach the target if their admissibility averages `mean`."""
    height = Fraction(round(mean * ONE) + 1, ONE) - search.rule.floor

    def reaches(n: int) -> bool:
        return replace(search, sums=replace(search.sums, n=n)).needed <= n * height

    limit = 10**8
    n = first_true(reaches, 1, limit)
    return n if n <= limit else None
