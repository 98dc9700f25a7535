"""What a policy or a set of examples records of the process that made its items."""

import contextlib
import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from confgen.answers import judges
from confgen.answers.kinds import AnswerKind
from confgen.core.data.samples import Samples
from confgen.credentials import shown_address, shown_extra
from confgen.errors import Error

Process = Mapping[str, Any]

_SCORERS_THAT_READ = (
    "agreement",
    "embedding",
    "entailment",
    "self-assessment",
    "stated-confidence",
)
_UPGRADE = (
    "Run `confgen collect` again on its run store, which scores and judges the stored replies anew "
    "without paying for them, or read its table again. Then calibrate again."
)
_UNRECORDED = ("bound", "weights")
"""What 0.1.0 did not record of a model."""


@dataclass(frozen=True)
class ColumnNames:
    """The columns that a policy was calibrated from. None for an option that is not in use."""

    score: str = "score"
    label: str = "admissible"
    id: str = "id"
    group: str | None = None
    cluster: str | None = None
    weight: str | None = None
    cost: str | None = None

    @property
    def other_id(self) -> str | None:
        """The id column, unless it has the usual name, which a nested table may leave out."""
        return None if self.id.strip().lower() == "id" else self.id


@dataclass(frozen=True)
class Provenance:
    """What a policy knows of the examples that it was calibrated on."""

    budget: int
    """The length of the longest sequence."""
    shortest: int
    columns: ColumnNames = ColumnNames()
    process_json: str = "{}"
    answer: AnswerKind | None = None
    """How answers are read, if the score or the rule compares them."""
    trust_lengths: bool = False
    inputs: tuple[int, int] | None = None
    """If inputs repeated across the examples: how many were distinct, of how many."""

    @property
    def process(self) -> dict[str, Any]:
        return dict(json.loads(self.process_json))


def repeated_inputs(samples: Samples) -> tuple[int, int] | None:
    if not samples.columns.has("input"):
        return None
    inputs = [
        str(one)
        for one in samples.columns.values("input", samples.offsets[:-1])
        if one is not None and str(one)
    ]
    distinct = len(samples) - len(inputs) + len(set(inputs))
    return (distinct, len(samples)) if distinct < len(samples) else None


def without_secrets(process: Process) -> dict[str, Any]:
    """The record as it is written today. 0.1.0 wrote an address and `extra` in full."""
    process = copy.deepcopy(dict(process))
    with contextlib.suppress(LookupError, TypeError, AttributeError):
        sampling = process["generator"]["sampling"]
        sampling["extra"] = shown_extra(sampling["extra"])
    if isinstance(process.get("address"), str):
        process["address"] = shown_address(process["address"])
    return process


def comparable(old: Process, new: Process) -> tuple[dict[str, Any], dict[str, Any]]:
    """Two records, with only what both of them can know."""
    pair = without_secrets(old), without_secrets(new)
    if "answer" not in old or "answer" not in new:
        for generator in (one.get("generator") for one in pair):
            parts = (generator, generator.get("model")) if isinstance(generator, dict) else ()
            for part, name in product(parts, _UNRECORDED):
                if isinstance(part, dict):
                    part.pop(name, None)
    return pair


def has_stale_scores(process: Process) -> bool:
    """Whether 0.1.0, which recorded no `answer`, made the scores by reading text."""
    scorer = process.get("scorer")
    built_in = scorer.get("name") if isinstance(scorer, dict) and "code" not in scorer else None
    return "answer" not in process and (
        built_in in _SCORERS_THAT_READ
        or process.get("kind") in ("claims", "passages")
        or "score_from_text" in process
    )


def staleness(process: Process) -> str | None:
    """What to tell the user of scores or labels that would come out differently today."""
    judge = "" if {"answer", "label_from_text"} & set(process) else str(process.get("judged_by"))
    stale = {
        "scores": has_stale_scores(process),
        "labels": judge.startswith(("the model ", *judges.OPENINGS)),
    }
    if not (what := " and ".join(name for name, is_stale in stale.items() if is_stale)):
        return None
    return (
        f"This policy's {what} come from confgen 0.1.0, which read answers differently. {_UPGRADE}"
    )


def refuse_stale_scores(process: Process) -> None:
    if has_stale_scores(process):
        raise Error(f"Today's scores would not keep its promise. {staleness(process)}")


def check_labelled(process: Process, cluster: str | None, needs_labels: bool) -> None:
    """Refuse a store of labels that is behind its table, or whose sample tore clusters apart."""
    if table := process.get("changed_table"):
        raise Error(
            f"{table} has changed since its labels store was made. Run the same `confgen label "
            f"{table}` again: it takes up the changes, and keeps the labels that still apply. To "
            "use the store as it is, move the table away."
        )
    drawn_by = str(process.get("sample", {}).get("cluster", cluster))
    if cluster and needs_labels and drawn_by.casefold() != cluster.casefold():
        raise Error(
            f"The sample was not drawn by {cluster!r}, so large clusters are too likely to be in "
            f"it. Label into a new store, with --examples and --cluster {cluster}."
        )


def check_same_source(ours: Process, theirs: Process, score: str) -> None:
    """Refuse items that are known to come from another process than calibration saw."""
    if theirs.get("score_from_text") and not ours.get("score_from_text"):
        raise Error(f"The policy needs the column {score!r}, which is not there.")
    if "answer" in theirs and (theirs.get("score_from_text") or "generator" in theirs):
        refuse_stale_scores(ours)
    if "generator" not in ours or "generator" not in theirs:
        return
    ours, theirs = comparable(ours, theirs)
    parts = ["generator", "scorer", *{"answer", "served_by"} & set(ours) & set(theirs)]
    stale = has_stale_scores(theirs) and not has_stale_scores(ours)
    if stale or any(ours.get(part) != theirs.get(part) for part in parts):
        raise Error(
            "These items come from another model, prompt or scorer, or another way of reading "
            "answers, than the policy was calibrated on, so its promise would not hold."
        )
