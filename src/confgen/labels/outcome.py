"""When the work is done: the promise that the labels support, and the command that comes next."""

from collections.abc import Callable
from dataclasses import dataclass

from confgen.core.calibration import Calibration
from confgen.core.guarantees import Guarantee
from confgen.core.needed_labels import highest_possible
from confgen.core.wording import paragraphs
from confgen.errors import Error, Unreachable

_CHOSEN_AFTERWARDS = (
    "This target was chosen after seeing the labels, so the promise is approximate: its proof "
    "needs a target that was fixed before. For a proved one, label new examples for this target."
)


@dataclass(frozen=True)
class Outcome:
    headline: str
    paragraphs: list[str]
    command: str = ""
    """It works whether or not the page's server still runs."""
    can_go_on: bool = False
    """Whether more labels could support a lower target."""


def outcome(
    calibration: Calibration,
    guarantee: Guarantee,
    save: Callable[[float], str],
    export: str,
    is_chosen: bool,
) -> Outcome:
    """Say what the labels support. `save` gives a target's command; without one, it is `export`."""
    gamma = float(guarantee.gamma)
    try:
        promise = calibration.policy(guarantee).promise
        return Outcome("The labels support this promise", paragraphs(promise), save(gamma))
    except Unreachable as error:
        target = "A target of" if is_chosen else "No --gamma was given, and the usual"
        headline, reason = f"{target} {gamma:g} is out of reach", str(error)
        if error.examples_needed and calibration.samples.record.sample:
            reason += (
                f" To enlarge the sample, start again with --examples {error.examples_needed}."
            )
    if (lower := highest_possible(calibration, guarantee)) is None:
        return Outcome(headline, [reason, "No lower target is within reach either."], export)
    try:
        promise, gamma = calibration.policy(lower).promise, float(lower.gamma)
    except Error:
        return Outcome(
            headline, [reason, "More labels may support a lower target."], can_go_on=True
        )
    headline += f". The highest within reach is {gamma:g}"
    return Outcome(headline, [*paragraphs(promise), _CHOSEN_AFTERWARDS], save(gamma))
