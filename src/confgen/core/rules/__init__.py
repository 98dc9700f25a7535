"""Selectors, stop scores and requirements. Each says for itself what it is like."""

from confgen.core.rules.cascade import Cascade
from confgen.core.rules.costs import spent, spent_in_rounds
from confgen.core.rules.lookahead import EXAMINED, STATED, refuse_looking_ahead
from confgen.core.rules.own import Custom, Elsewhere, Measured
from confgen.core.rules.requirements import ONE_ITEM, AllOf, AnyOf, percent
from confgen.core.rules.rule import MONOTONE, Rule
from confgen.core.rules.segments import Nested, Segment, Single, from_minus_infinity
from confgen.core.rules.selections import Selection, Selections, select_all
from confgen.core.rules.selectors import SELECTORS, Filter, First, Prefix, Selector, Stopping, Top
from confgen.core.rules.spec import Require, RuleSpec
from confgen.core.rules.stop_scores import Auto, StopScore
from confgen.core.rules.vote import Vote
