"""Conformal generation: one calibrated threshold, so that what a model returns is admissible."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from confgen.errors import Error, Unreachable

if TYPE_CHECKING:
    from confgen.core.accumulators import Auto
    from confgen.core.bounds import examples_needed
    from confgen.core.calibration import calibrate
    from confgen.core.custom import Custom, Measured
    from confgen.core.policy import Policy
    from confgen.core.policy_file import load
    from confgen.core.requirements import Judgement
    from confgen.core.samples import Samples
    from confgen.core.selections import Selection, Selections
    from confgen.core.selectors import Cover, Filter, First, Prefix, PrefixTop, Span, Top
    from confgen.evaluation.audit import audit
    from confgen.evaluation.splits import evaluate
    from confgen.tables.table import read

__version__ = "0.1.0"
__all__ = [
    "Auto",
    "Cover",
    "Custom",
    "Error",
    "Filter",
    "First",
    "Judgement",
    "Measured",
    "Policy",
    "Prefix",
    "PrefixTop",
    "Samples",
    "Selection",
    "Selections",
    "Span",
    "Top",
    "Unreachable",
    "audit",
    "calibrate",
    "evaluate",
    "examples_needed",
    "load",
    "read",
]

# Each name is imported on first use, so that `import confgen` and `confgen --help` are instant.
_HOMES = {
    "core.accumulators": ["Auto"],
    "core.bounds": ["examples_needed"],
    "core.calibration": ["calibrate"],
    "core.custom": ["Custom", "Measured"],
    "core.policy": ["Policy"],
    "core.policy_file": ["load"],
    "core.requirements": ["Judgement"],
    "core.samples": ["Samples"],
    "core.selections": ["Selection", "Selections"],
    "core.selectors": ["Cover", "Filter", "First", "Prefix", "PrefixTop", "Span", "Top"],
    "evaluation.audit": ["audit"],
    "evaluation.splits": ["evaluate"],
    "tables.table": ["read"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"confgen.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'confgen' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
