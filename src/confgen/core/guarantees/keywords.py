"""The guarantee that `calibrate`'s keywords stand for, and back."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from confgen.core.guarantees.among_answered import AmongAnswered
from confgen.core.guarantees.average import Average
from confgen.core.guarantees.confidence import Confidence
from confgen.core.guarantees.guarantee import Guarantee
from confgen.core.guarantees.weighted import Weighted
from confgen.core.options import configured, options_of
from confgen.errors import Error, typed

GUARANTEES: dict[str, type[Guarantee]] = {
    "average": Average,
    "confidence": Confidence,
    "among_answered": AmongAnswered,
    "weights": Weighted,
}
Named = Guarantee | str | Mapping[str, Any] | None
"""A guarantee, its name, or its `name` with its fields."""


def guarantee_of(
    gamma: float,
    confidence: float | None = None,
    among_answered: bool = False,
    max_abstain: float | None = None,
    guarantee: Named = None,
    weighted: bool = False,
) -> Guarantee:
    if max_abstain is not None and not among_answered:
        raise Error("max_abstain (--max-abstain) needs among_answered (--among-answered).")
    given = {"confidence": confidence, "max_abstain": max_abstain}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if guarantee is None:
        implied = {"among_answered": among_answered, "confidence": options, "weights": weighted}
        guarantee = next((name for name, is_asked in implied.items() if is_asked), "average")
    elif among_answered or (options and isinstance(guarantee, Guarantee)):
        raise Error("A `guarantee` holds its own options. Leave the others out.")
    if not isinstance(guarantee, Guarantee):
        options |= {"name": guarantee} if isinstance(guarantee, str) else guarantee
        guarantee = configured("guarantee", GUARANTEES, options.pop("name", ""), options)
    return replace(guarantee, gamma=typed(gamma, "gamma"))


def keywords_of(guarantee: Guarantee) -> dict[str, Any]:
    """What a policy file holds of it: the usual keywords where they say it all."""
    options = options_of(guarantee)
    gamma = float(options.pop("gamma"))
    usual: dict[str, Any] = {name: options.get(name) for name in ("confidence", "max_abstain")}
    usual["among_answered"] = guarantee.answers_only
    if guarantee_of(gamma, **usual, weighted=guarantee.takes_weights) == guarantee:
        return usual
    return {"confidence": None, "max_abstain": None, "among_answered": False} | {
        "guarantee": {"name": guarantee.name, **options}
    }
