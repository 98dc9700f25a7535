"""Each example's admissibility as a step function of λ, and the sums of those."""

from confgen.core.curves.curves import Curves
from confgen.core.curves.outcomes import Outcomes
from confgen.core.curves.step_functions import StepFunctions
from confgen.core.curves.sums import ADMISSIBILITY, ONE, Steps, Sum, Sums, Terms
