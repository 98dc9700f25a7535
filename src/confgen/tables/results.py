"""Labelled production results, for an audit."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from confgen.core.data import Samples
from confgen.core.policy import Policy
from confgen.errors import Error
from confgen.tables import derived
from confgen.tables.frames import find, require
from confgen.tables.sources import open_frame
from confgen.tables.table import STANDARD, Table


def read_results(
    source: Any, policy: Policy, label: str | None, id: str | None
) -> tuple[Samples, bool]:
    """Labelled production results, and whether they lack scores: one label for each example."""
    columns, answer, rule = policy.columns, policy.provenance.answer, policy.rule
    id = id or columns.other_id
    frame = open_frame(source, [*STANDARD, columns.score, label or columns.label, id or "id"])
    label = label or find(frame, columns.label) or find(frame, "admissible") or columns.label
    said = find(frame, "output") or find(frame, "answer")
    if find(frame, columns.score) or (
        said and (columns.score in derived.NAMES or not rule.selector.reads_scores)
    ):
        label = label if rule.requirement.needs_labels else None
        samples = Table.of(frame, columns.score, id).read_as(answer).samples(columns.score, label)
        waits = (
            frame.record.generator is not None
            and samples.logged
            and not rule.requirement.against_full_run
        )
        return _labelled_so_far(samples) if waits else samples, False
    if id is None and find(frame, "id") is None:
        frame = replace(frame, data=frame.data.with_row_index("id", 1))
    table = Table.of(frame, label, id)
    if table.lengths.max() > 1:
        require(frame, columns.score)
    labels = table.labels(label)
    scores = np.zeros(len(labels))
    return Samples.from_flat(
        scores, labels, table.lengths, table.ids, table, None, frame.record
    ), True


def _labelled_so_far(log: Samples) -> Samples:
    """A log up to the first request that still waits for a label."""
    assert log.labels is not None
    waiting = np.flatnonzero(np.isnan(log.labels) & (log.columns.numbers("picked") == 1))
    if not len(waiting):
        return log
    count = int(log.example_of(waiting[0]))
    if not count:
        raise Error("The log's first request has no labels yet. Give them with `confgen label`.")
    warnings.warn(f"The last {len(log) - count:,} requests wait for labels.", stacklevel=1)
    return log.take(slice(count))
