"""A rule as data. Keywords, flags, task files and policy files all become a `RuleSpec`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from confgen.core.data import Samples
from confgen.core.data.frames import is_table, of_tables
from confgen.core.options import configured
from confgen.core.rules.cascade import Cascade
from confgen.core.rules.full_run import AsGood, NoWorse, Same
from confgen.core.rules.own import AsMeasured, Elsewhere, Measured, OwnRequirement
from confgen.core.rules.requirements import REQUIREMENTS, Requirement
from confgen.core.rules.rule import Rule
from confgen.core.rules.selectors import SELECTORS, Selector
from confgen.core.rules.vote import Vote
from confgen.errors import Error, check_choice, typed

Require = str | Callable[[list[float]], float] | Requirement

SELECTORS |= {kind.name: kind for kind in (Vote, Cascade)}
_AGAINST_FULL_RUN: dict[str, Requirement] = {one.name: one for one in (Same(), NoWorse(), AsGood())}
_OF_THE_RULE = ("require", "monotone", "floor")


class RuleSpec(dict[str, Any]):
    """`select` with the selector's own fields; `require`, `monotone` and `floor`. None is unset."""

    def __init__(self, /, **fields: Any) -> None:
        super().__init__({name: value for name, value in fields.items() if value is not None})

    def over(self, usual: RuleSpec) -> RuleSpec:
        """These fields, and the usual ones for the rest. Another selector drops the old options."""
        if "select" in self and str(self["select"]).lower() != usual.get("select", "prefix"):
            usual = RuleSpec(**{name: usual.get(name) for name in _OF_THE_RULE})
        return RuleSpec(**usual | self)

    def build(self, declining: bool = False) -> Rule:
        """With `declining`, a selector that is given by name abstains, if it can."""
        options = {name: value for name, value in self.items() if name not in _OF_THE_RULE}
        select = options.pop("select", "prefix")
        if isinstance(select, str):
            if declining and "abstain" in SELECTORS.get(select.lower(), Selector).endings:
                options.setdefault("exhausted", "abstain")
            select = configured("selector", SELECTORS, select, options)
        if not isinstance(select, Selector):
            raise Error(f"`select` must be a selector, such as confgen.First(), not {select!r}.")
        usual = "same" if select.compares and not select.abstains else "any"
        requirement = _requirement(self.get("require", usual)) if select.selects else AsMeasured()
        if requirement.against_full_run:
            select = select.against_full_run()
        floor = typed(self.get("floor", 0), "floor")
        return Rule(select, requirement, self.get("monotone", "enforce"), floor)

    def applied_to(
        self, given: Samples | Measured, declining: bool = False
    ) -> tuple[Samples, Rule]:
        """The examples that calibrate, and their rule. A run store's fills in what is left out."""
        if isinstance(given, Measured):
            if {"select", "require"} & set(self):
                raise Error(
                    "Measured rows hold the admissibility already; drop `select` and `require`."
                )
            return given.rows, RuleSpec(**self, select=Elsewhere()).build()
        given = of_tables("read")(given) if is_table(given) else given
        if not isinstance(given, Samples):
            raise Error(
                f"Expected Samples, not {type(given).__name__}. Use confgen.read for a file, "
                "or confgen.Samples(scores, labels) for arrays."
            )
        rule = self.over(RuleSpec(**given.record.rule)).build(declining)
        return rule.examples_of(given), rule


def _requirement(require: Any) -> Requirement:
    if isinstance(require, Requirement):
        return require
    if callable(require):
        return OwnRequirement(require)
    if not isinstance(require, str):
        raise Error(f"`require` must be a name, a function or a Judgement, not {require!r}.")
    if (require := require.strip().lower()) in _AGAINST_FULL_RUN:
        return _AGAINST_FULL_RUN[require]
    name, colon, text = require.partition(":")
    check_choice(
        "requirement",
        name if name in REQUIREMENTS else require,
        [*REQUIREMENTS, *_AGAINST_FULL_RUN],
    )
    kind = REQUIREMENTS[name]
    if not colon and not kind.needs_bar:
        return kind()
    try:
        bar = float(text)
    except ValueError:
        bar = np.nan
    if 0 < bar <= kind.highest_bar:
        return kind(int(bar) if bar.is_integer() else bar)
    raise Error(
        f"Cannot read the requirement {require!r}. Three take a number: at-least:K with K > 0, "
        "and recall:B and precision:B with B in (0, 1]."
    )
