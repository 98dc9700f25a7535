"""Why a target was not reached, and the ways out."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction

import numpy as np

from confgen.core.curves import ONE
from confgen.core.data import Samples
from confgen.core.guarantees import Average, first_true
from confgen.core.rules import Rule
from confgen.core.threshold import Solution
from confgen.errors import Error, Unreachable

_DIGITS = 10_000


def within(group: str | None) -> str:
    return "" if group is None else f" in group {group!r}"


def explain(
    solution: Solution, rule: Rule, group: str | None = None, clusters: bool = False
) -> Unreachable:
    """The error for a solution that has no threshold."""
    # Labelling ends once the target is out of reach, so missing labels say nothing against it.
    lacks_labels = solution.sums.best is not None
    solution = replace(solution, sums=solution.sums.best or solution.sums)
    guarantee, sums, crossing = solution.guarantee, solution.sums, solution.crossing
    head = f"The target of {float(guarantee.gamma):g} cannot be reached{within(group)}"
    # With weights, γ is within reach in a useful sense if an example of mean weight is answered.
    usual = replace(solution, guarantee=Average(gamma=guarantee.gamma))
    highest = _highest_gamma(usual if guarantee.takes_weights else solution)
    units = "clusters" if clusters else "examples"

    def error(why: str, ways: str, needed: int | None = None) -> Unreachable:
        lower = f"lower gamma to {highest:g}, the highest within reach; " if highest else ""
        lower = "lower gamma, and label for that; " if highest and lacks_labels else lower
        return Unreachable(f"{head}{why}. Ways out: {lower}{ways}.", needed, highest)

    if sums.bounded and (fewest := _fewest(solution, sums.top)) and fewest > sums.n:
        return error(
            f": too few examples. There are {sums.n:,} {units} to calibrate on, and it takes at "
            f"least {fewest:,} even if none goes wrong",
            f"label more {units}",
            fewest,
        )
    if (
        crossing is not None
        and solution.answers
        and (objection := guarantee.objection(sums, crossing))
    ):
        return error(f" {objection[0]}", objection[1])
    if crossing is not None or guarantee.answers_only:
        return error(
            ": no threshold leaves answers that can be shown to be right that often"
            if guarantee.answers_only
            else ": only a policy that never answers would meet it, since at that threshold every "
            "calibration example abstains or comes back empty",
            f"use a score that tells good items from bad ones better; label more {units}",
        )
    if rule.selector.shrinks and rule.requirement.enough:
        return Unreachable(
            f"{head}: a more cautious `{rule.selector.name}` keeps fewer items, which never "
            f"helps the requirement `{rule.requirement.name}`. For no wrong item, require `all` "
            "(--require all)."
        )
    enough = None if lacks_labels else _fewest(solution, sums.ceiling)
    more = f"label more {units} (about {enough:,} at this rate); " if enough else ""
    could_abstain = (
        "abstain" in rule.selector.endings and sums.bounded and not rule.selector.abstains
    )
    return error(
        ": the generations are not good enough. Even the most cautious threshold "
        f"reaches {'at most' if lacks_labels else 'only'} {sums.ceiling:.4g} on these "
        f"{sums.n:,} {units}",
        f"{more}generate more or better items"
        + "; let the policy abstain (exhausted='abstain')" * could_abstain,
        enough,
    )


@contextmanager
def blaming_cuts(rule: Rule, count: int, budget: int) -> Iterator[None]:
    """Name the short sequences as a cause if the target is out of reach."""
    try:
        yield
    except Unreachable as error:
        if not count or not rule.minds_cuts:
            raise
        best = (
            f"No target above {error.highest_gamma:g} is within reach."
            if error.highest_gamma
            else ""
        )
        raise Unreachable(
            f"The target cannot be reached: {count:,} sequences are shorter than the budget of "
            f"{budget} items, the length of the longest. They may have been cut short by their "
            "labels, a policy or the end of a recording, so what would have followed counts at its "
            "worst. Generate them to full length, or cut the longer ones down; or, if production "
            "ends sequences in the same places, pass trust_lengths (--trust-lengths). "
            f"{f'Besides, {error}' if error.examples_needed else best}".rstrip(),
            error.examples_needed,
            error.highest_gamma,
        ) from None


def unsettled(samples: Samples) -> Error:
    """The error for a threshold that depends on what is not known."""
    missing = np.flatnonzero(np.isnan([] if samples.labels is None else samples.labels))
    if not len(missing):
        return Error("The requirement gave no value for a selection that the threshold depends on.")
    overruled = ""
    if samples.record.judge_overruled:
        overruled = (
            " Since people have labelled, the judge's labels count as missing. Go on with `confgen "
            "label --gamma`, or rest the promise on the judge with `confgen label --keep-judged`."
        )
    return Error(
        f"The threshold depends on labels that are missing ({len(missing):,} in all; the first is "
        f"that of {samples.name_item(missing[0])}). Fill them in: `confgen label`, with the same "
        "flags, asks for the few that it takes. Dropping those examples, or guessing, would break "
        f"the promise.{overruled}"
    )


def _highest_gamma(solution: Solution) -> float | None:
    def fails(step: int) -> bool:
        return solution.at(Fraction(step, _DIGITS)).threshold is None

    least = math.floor(solution.sums.floor * _DIGITS) + 1
    step = first_true(fails, least, math.ceil(solution.guarantee.gamma * _DIGITS) - 1) - 1
    return step / _DIGITS if step >= least else None


def _fewest(solution: Solution, mean: float) -> int | None:
    """How many examples reach the target if their admissibility averages `mean`."""
    each, limit = Fraction(round(mean * ONE) + 1, ONE), 10**8
    n = first_true(
        lambda n: solution.guarantee.needed(replace(solution.sums, n=n)) <= n * each, 1, limit
    )
    return n if n <= limit else None
