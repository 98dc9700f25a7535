"""People's blind check of the judge of `as-good`, on a sample of the pairs that it judged."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from confgen.answers.replies import without_reasoning
from confgen.core.data import Array, Samples
from confgen.core.guarantees.bounds import interval
from confgen.errors import Error
from confgen.formats.store import Store
from confgen.labels.items import NO_ANSWER, WORSE
from confgen.labels.queue import Queue
from confgen.tables.stores import Stored

PAIRS = "sample of pairs"
"""The setting that holds the sample, and so marks its store."""
_TOO_LENIENT = "So this judge misses most worse replies. Give it another rubric or model."
_FEWEST_TO_TELL = 8


def draw(judged: Sequence[dict[str, Any]], size: int) -> dict[str, Any]:
    """Draw pairs by weight, and put the pairs and each one's replies in random order.

    This is priority sampling (Duffield, Lund and Thorup, 2007): a drawn pair stands for its own
    weight or the first priority left out, whichever is more. So taking all pairs is unbiased too.
    """
    rng, pairs = np.random.default_rng(), []
    for pair in judged:
        cheap, full = (without_reasoning(own or "").strip() or NO_ANSWER for own in pair["outputs"])
        if cheap != full:
            side, (a, b) = ("a", (cheap, full)) if rng.random() < 0.5 else ("b", (full, cheap))
            kept = {name: pair[name] for name in ("input", "passed", "weight")}
            pairs.append(kept | {"a": a, "b": b, "cheap": side})
    if not pairs:
        raise Error("In every pair so far the two replies are the same: there is nothing to check.")
    priorities = np.array([pair["weight"] for pair in pairs]) / (1 - rng.random(len(pairs)))
    order = np.argsort(-priorities)
    least = priorities[order[size]] if size < len(pairs) else 0
    drawn = [pairs[place] for place in rng.permutation(order[:size])]
    return {
        "pairs": [pair | {"weight": max(pair["weight"], least)} for pair in drawn],
        "judged": len(judged),
        "identical": len(judged) - len(pairs),
    }


def queue_of(store: Store) -> Queue:
    """Queue the store's sample. The queue is told neither the verdicts nor who wrote what."""
    rows = np.arange(len(pairs := store.get(PAIRS)["pairs"]))
    roles = {"input": "input", "reference": "a", "output": "b"}
    texts = {role: [pair[name] for pair in pairs] for role, name in roles.items()}
    data = pl.DataFrame({"id": rows, "step": 0 * rows, **texts})
    stored = Stored(data, rows + 1, rows, np.full(len(rows), np.nan))
    queue = Queue(store, Samples(np.zeros((len(rows), 1))), stored=stored)
    queue.items.are_pairs = True
    return queue


def findings(queue: Queue) -> list[str]:
    """Compare the judge with people. A reply is worse if at least half its raters say so."""
    found = []
    for row, pair in enumerate(queue.store.get(PAIRS)["pairs"]):
        if queue.counts[row] >= queue.people.needed:
            votes = queue.people.votes[queue.items.stored.place(row)].values()
            is_worse = 2 * [*votes].count(WORSE.index(pair["cheap"])) >= len(votes)
            found.append((is_worse, pair["passed"], pair["weight"]))
    if not found:
        return []
    worse, passed, weights = map(np.array, zip(*found, strict=True))
    return [
        f"People found the cheap reply clearly worse in {_share(worse, weights)}.",
        f"Where they found it clearly worse, the judge passed {_share(passed, weights, worse)}.",
        f"Where they found it fine, the judge failed {_share(~passed, weights, ~worse)}.",
        "Shares are weighted to stand for the traffic, so they can differ from the counts.",
        *[_TOO_LENIENT] * bool(2 * passed[worse].sum() > worse.sum() >= _FEWEST_TO_TELL),
    ]


def _share(marks: Array, weights: Array, among: Array | slice = slice(None)) -> str:
    """Word a count and its weighted share. The interval goes by Kish's effective sample size."""
    if not len(marks := marks[among]):
        return "none, as there is no such pair"
    weights = weights[among]
    share = np.average(marks, weights=weights)
    size = round(weights.sum() ** 2 / (weights**2).sum())
    count = round(share * size, 6)
    low, high = interval(np.floor(count), np.ceil(count), size, binary=True)
    return f"{marks.sum():,} of {len(marks):,}: {share:.0%} (95% interval {low:.0%} to {high:.0%})"
