"""What a policy knows of the examples that it was calibrated on, and which others it refuses."""

from dataclasses import dataclass

from confgen.answers.kinds import AnswerKind
from confgen.core.data.record import BLANK_RECORD, TaskRecord
from confgen.core.data.samples import Samples
from confgen.errors import Error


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
    record: TaskRecord = BLANK_RECORD
    answer: AnswerKind | None = None
    """How answers are read, if the score or the rule compares them."""
    trust_lengths: bool = False
    inputs: tuple[int, int] | None = None
    """If inputs repeated across the examples: how many were distinct, of how many."""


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


def staleness(record: TaskRecord) -> str | None:
    """Word the warning about scores or labels that would come out differently today."""
    if not (what := " and ".join(part for part in ("scores", "labels") if part in record.outdated)):
        return None
    return (
        f"This policy's {what} come from confgen 0.1.0, which read answers differently. Run "
        "`confgen collect` again on its run store, which scores and judges the stored replies anew "
        "without paying for them, or read its table again. Then calibrate again."
    )


def refuse_stale_scores(record: TaskRecord) -> None:
    if "scores" in record.outdated:
        raise Error(f"Today's scores would not keep its promise. {staleness(record)}")


def check_labelled(record: TaskRecord, cluster: str | None, needs_labels: bool) -> None:
    """Refuse a store of labels that is behind its table, or whose sample tore clusters apart."""
    if table := record.changed_table:
        raise Error(
            f"{table} has changed since its labels store was made. Run the same `confgen label "
            f"{table}` again: it takes up the changes, and keeps the labels that still apply. To "
            "use the store as it is, move the table away."
        )
    drawn_by = str(record.sample.get("cluster", cluster))
    if cluster and needs_labels and drawn_by.casefold() != cluster.casefold():
        raise Error(
            f"The sample was not drawn by {cluster!r}, so large clusters are too likely to be in "
            f"it. Label into a new store, with --examples and --cluster {cluster}."
        )


def check_same_source(ours: TaskRecord, theirs: TaskRecord, score: str) -> None:
    """Refuse items that are known to come from another task than calibration saw."""
    if theirs.score_from_text and not ours.score_from_text:
        raise Error(f"The policy needs the column {score!r}, which is not there.")
    are_stale = "scores" in theirs.outdated and not theirs.score_from_text
    if theirs.has_live_scores and not are_stale:
        refuse_stale_scores(ours)
    if ours.generator is None or theirs.generator is None:
        return
    parts = ["generator", "scorer", "answer"]
    parts += ["served_by"] if ours.served_by and theirs.served_by else []
    if ours.difference(theirs, parts) or (are_stale and "scores" not in ours.outdated):
        raise Error(
            "These items come from another model, prompt or scorer, or another way of reading "
            "answers, than the policy was calibrated on, so its promise would not hold."
        )
