"""How often raters agree with each other, and with a judge or the table."""

import numpy as np

from confgen.labels.queue import Queue


def among_raters(queue: Queue) -> str | None:
    """Over all pairs of labels of one item, with Fleiss's kappa, which discounts chance."""
    shared = np.flatnonzero(queue.counts > 1)
    if not len(shared) or queue.items.are_pairs:
        return None
    count, accepted = queue.counts[shared].astype(int), queue.accepted[shared].astype(int)
    pairs = int((count * (count - 1)).sum()) // 2
    seen = 1 - (accepted * (count - accepted)).sum() / pairs
    yes = (accepted * (count - 1)).sum() / pairs / 2
    by_chance = 1 - 2 * yes * (1 - yes)
    kappa = f", κ = {(seen - by_chance) / (1 - by_chance):.2f}" if by_chance < 1 else ""
    return f"Raters agree on {seen:.0%} of {pairs:,} pair{'s' * (pairs > 1)} of labels{kappa}."


def with_judge(queue: Queue) -> str | None:
    """A judge that accepts what people reject makes a promise that rests on it false."""
    columns, judged = queue.samples.columns, queue.items.stored.judged
    is_judge = queue.people.judge != "judge: given"
    if not is_judge and "judge_label" in queue.items.stored.data.columns:
        is_judge, judged = True, columns.numbers("judge_label")
    both = np.flatnonzero((queue.counts >= queue.people.needed) & ~np.isnan(judged))
    people, judge = queue.labels[both] >= 0.5, judged[both] >= 0.5
    if not is_judge:
        differ = int((people != judge).sum())
        return f"Raters overrule the table's labels on {differ:,} of its items." if differ else None
    if not len(both):
        return None
    return (
        f"The judge accepted {_part(judge[~people])} that people rejected, and rejected "
        f"{_part(~judge[people])} that they accepted."
    )


def _part(marks: np.ndarray) -> str:
    share = f" ({marks.mean():.0%})" if len(marks) else ""
    return f"{marks.sum():,} of the {len(marks):,} item{'s' * (len(marks) != 1)}{share}"
