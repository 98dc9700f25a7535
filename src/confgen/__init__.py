"""Conformal generation: one calibrated threshold, so that what a model returns is admissible."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from confgen.errors import CallFailed, Error, Unreachable

if TYPE_CHECKING:
    from confgen.answers.kinds import AnswerKind
    from confgen.cluster.shards import Shards
    from confgen.cluster.workers import on_ray
    from confgen.completions import Reply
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
    from confgen.live.collecting import acollect, collect
    from confgen.live.running import Runner
    from confgen.live.task import Task
    from confgen.tables.table import read
    from confgen.tables.writing import export

__version__ = "0.2.0"
__all__ = [
    "AnswerKind",
    "Auto",
    "CallFailed",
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
    "Reply",
    "Runner",
    "Samples",
    "Selection",
    "Selections",
    "Shards",
    "Span",
    "Task",
    "Top",
    "Unreachable",
    "acollect",
    "audit",
    "calibrate",
    "collect",
    "evaluate",
    "examples_needed",
    "export",
    "load",
    "on_ray",
    "read",
]

# Each name is imported on first use, so that `import confgen` and `confgen --help` are instant.
_HOMES = {
    "answers.kinds": ["AnswerKind"],
    "cluster.shards": ["Shards"],
    "cluster.workers": ["on_ray"],
    "completions": ["Reply"],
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
    "live.collecting": ["acollect", "collect"],
    "live.running": ["Runner"],
    "live.task": ["Task"],
    "tables.table": ["read"],
    "tables.writing": ["export"],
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
