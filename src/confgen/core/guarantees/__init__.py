"""From summed curves to a threshold: one file for each kind of promise."""

from confgen.core.guarantees.among_answered import AmongAnswered
from confgen.core.guarantees.average import Average
from confgen.core.guarantees.bounds import check_share, first_true, interval
from confgen.core.guarantees.claim import Claim, stated_level
from confgen.core.guarantees.guarantee import ByWeight, Guarantee, Threshold, for_weights
from confgen.core.guarantees.keywords import Named, guarantee_of, keywords_of
