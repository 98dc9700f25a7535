"""When the work is done: the promise that the labels support, and the command that comes next."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from confgen.core.calibration import Calibration
from confgen.core.data import Samples
from confgen.core.guarantees import Guarantee
from confgen.errors import Error, Unreachable

Goal = Callable[[Samples, float], tuple[Calibration, Guarantee]]
"""The user's calibration of these examples, for a target."""
Command = Callable[[str, float], str]
"""The command line for `calibrate` or `label`, with the user's flags and a target."""
_SECOND_TRY = "A target that is chosen after seeing the labels is a second try, with its own risk."


@dataclass(frozen=True)
class Outcome:
    headline: str
    paragraphs: list[str]
    command: str


def outcome(samples: Samples, gamma: float, goal: Goal, command: Command) -> Outcome:
    def promise(target: float) -> str:
        calibration, guarantee = goal(samples, target)
        return calibration.policy(guarantee).promise

    try:
        return Outcome(
            "The labels support this promise", [promise(gamma)], command("calibrate", gamma)
        )
    except Unreachable as error:
        said, highest, needed = str(error), error.highest_gamma, error.examples_needed
    except Error as error:
        return Outcome("The labels are in", [str(error)], command("calibrate", gamma))
    headline = f"A target of {gamma:g} is out of reach"
    if not (lower := _round_down(_likely(*goal(samples, gamma)) or highest or 0)):
        more = f" --examples {needed}" if needed and needed <= len(samples) else ""
        return Outcome(headline, [said], more and command("label", gamma) + more)
    try:
        supported = f"For {lower:g} the labels support this promise: {promise(lower)}"
        return Outcome(headline, [said, supported, _SECOND_TRY], command("calibrate", lower))
    except Error:
        further = f"By the labels so far, {lower:g} may be within reach. That takes more labels."
        return Outcome(headline, [said, further, _SECOND_TRY], command("label", lower))


def _likely(calibration: Calibration, guarantee: Guarantee) -> float | None:
    """The highest target if the missing labels are like the given ones. It is only a hint."""
    labels = calibration.samples.labels
    assert labels is not None
    if (missing := np.isnan(labels)).all():
        return None
    filled = np.where(
        missing, np.random.default_rng(0).choice(labels[~missing], len(labels)), labels
    )
    try:
        calibration.labelled(filled).policy(guarantee)
    except Unreachable as error:
        return error.highest_gamma
    return None


def _round_down(gamma: float) -> float:
    steps = 100 if gamma > 0.9 else 20
    return math.floor(gamma * steps + 1e-9) / steps
