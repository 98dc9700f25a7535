"""What to do next, as a command that suits the task and its rule."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from confgen.core.policy import Policy
    from confgen.core.rules import Rule
    from confgen.task.base import BaseTask

USUAL_SAMPLE = 150
_MISSES = 4
"""A target is worth suggesting if the examples allow this many to go wrong."""


def command(*words: object) -> str:
    return shlex.join(["confgen", *map(str, words)])


def target(rule: "Rule", examples: int) -> float:
    usual = (0.98, 0.95, 0.9) if rule.requirement.against_full_run else (0.9,)
    return next((one for one in usual if (examples + 1) * (1 - one) >= _MISSES), 0.8)


def after_collecting(task: "BaseTask", store: Path, examples: int, gamma: float | None) -> str:
    rule = task.rule.build()
    flags: list[object] = ["--gamma", gamma or target(rule, examples)]
    # A judge that was spared has labelled for the plain promise alone.
    flags += ["--among-answered"] * (rule.selector.abstains and not gamma)
    if task.judge or not rule.requirement.needs_labels:
        return command("calibrate", store, *flags, "-o", "policy.json")
    return command(
        "label", store, *flags, *["--examples", USUAL_SAMPLE] * (examples > USUAL_SAMPLE)
    )


def after_calibrating(policy: "Policy", path: Path) -> str:
    match policy.record.kind if policy.record.generator is not None else None:
        case "clarify":
            return command("chat", path)
        case "answers" | "claims":
            return command("run", path, "YOUR QUESTION")
        case None:
            return command("apply", path, "NEW_ROWS.csv", "-o", "picked.csv")
        case _:
            return f"in Python, confgen.Runner(confgen.load({str(path)!r}), task)"
