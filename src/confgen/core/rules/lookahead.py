"""Scores that look at later items, on which generation could not stop early.

However good a score of the first item is, it cannot foretell how many later samples repeat that
answer any better than their own sampling noise allows. One that does has seen them.
"""

import numpy as np

from confgen.answers.kinds import AnswerKind
from confgen.core.data.answers import first_answers
from confgen.core.data.columns import Array
from confgen.core.data.samples import Samples
from confgen.core.rules.selectors import Selector
from confgen.core.rules.stop_scores import Auto
from confgen.errors import Error

STATED = "looks_ahead"
"""The column that says whether the scores look ahead."""
EXAMINED = 300
_FEWEST = 10


def refuse_looking_ahead(samples: Samples, selector: Selector) -> None:
    if selector.stop_score is None or not selector.reads_scores or samples.unscored:
        return
    record, score = samples.record, samples.names.get("score", "score")
    stated = samples.columns.numbers(STATED) if samples.columns.has(STATED) else None
    ways_out = "Use filter, cover or top, or a score that is known when its item is made"
    if record.looks_ahead or (stated is not None and (stated > 0).any()):
        raise Error(
            f"These scores look at later items, so {selector.name} could not stop early on them. "
            f"{ways_out}."
        )
    features = selector.stop_score.features if isinstance(selector.stop_score, Auto) else ()
    if (
        stated is not None
        or selector.compares  # A cascade's later items are other models', not repeats.
        or (record.has_live_scores and not features)
        or not samples.columns.has(samples.kind.source)
    ):
        return
    some = samples.take(np.unique(np.linspace(0, len(samples) - 1, EXAMINED, dtype=int)))
    said = np.split(some.columns.values(some.kind.source), some.offsets[1:-1])
    if len({str(one.tolist()) for one in said}) < _FEWEST:
        return  # Copies of a few examples have no sampling noise.
    kind = AnswerKind(in_column=some.kind.in_column) if some.kind.kind == "math" else some.kind
    repeats = first_answers(some.columns, some.lengths, kind) == 0
    later = np.add.reduceat(repeats, some.offsets[:-1], dtype=np.int64) - 1
    columns = {} if record.has_live_scores else {score: some.scores}
    for name, values in (columns | {one: some.columns.numbers(one) for one in features}).items():
        if _foretells(values[some.offsets[:-1]], later, some.lengths - 1):
            raise Error(
                f"The score {name!r} follows how often an answer occurs in the whole sequence, not "
                "how often it has so far. Production would not know that yet, so "
                f"{selector.name} could not stop early on it. {ways_out}, such as 'agreement' "
                f"worked out from the outputs. If it is known by then, add a column {STATED!r} "
                "that holds false."
            )


def _foretells(scores: Array, repeats: Array, tries: Array) -> bool:
    usable = (tries > 1) & (repeats >= 0)
    scores, shares, tries = scores[usable], repeats[usable] / tries[usable], tries[usable]
    noise = shares * (1 - shares) / (tries - 1)  # Without bias, the variance of each share.
    if (count := np.count_nonzero(noise)) < _FEWEST:
        return False
    # Neighbours in the order of the scores differ by what the score leaves unexplained.
    order = np.lexsort((np.random.default_rng(0).random(len(scores)), scores))
    unexplained = (np.diff(shares[order]) ** 2).sum() / 2
    # A total that does not vary needs no foresight.
    bar = max(0.15, 0.6 - 2 / np.sqrt(count)) * min(noise.sum(), shares.var() * len(shares))
    return bool(unexplained < bar and shares[order[-1]] > shares[order[0]])
