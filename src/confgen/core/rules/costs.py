"""What generating costs. A stage's samples that are drawn in one request pay the prompt once."""

import numpy as np

from confgen.core.data import Array, Samples, blocks
from confgen.core.rules.selectors import Selector


def spent(
    samples: Samples,
    generated: Array,
    examples: Array,
    used: Array | None = None,
    *,
    at_once: bool = False,
) -> Array | None:
    """The cost of the first `used` of the `generated` steps, or of all; None if it is not known.

    Each item has a request of its own, unless each stage's are drawn `at_once`.
    """
    if (costs := samples.costs) is None:
        return None
    steps = samples.steps
    if at_once and samples.shared_costs is not None:
        costs = costs - samples.shared_costs * np.append(False, generated)[steps]
    paid, starts = np.append(0, np.cumsum(costs * generated[steps])), samples.offsets[examples]
    ends = np.append(0, np.flatnonzero(generated) + 1)
    reach = samples.lengths[examples] if used is None else ends[used.astype(int)]
    return np.asarray(paid[starts + reach] - paid[starts])


def spent_in_rounds(
    samples: Samples,
    selector: Selector,
    examples: Array,
    used: Array,
    thresholds: Array,
    draws: Array | None,
    *,
    at_once: bool = False,
) -> Array | None:
    """What the ascending `examples` cost in production, with one request a round.

    `used` and `thresholds` have one column an example. A selector that cannot stop early has one
    round, and so has one that is known to draw `at_once`.
    """
    generated, stop_score = selector.generates(samples.budget), selector.stop_score
    total = spent(samples, generated, examples, used, at_once=at_once or stop_score is None)
    if total is None or samples.shared_costs is None or at_once or stop_score is None:
        return total
    total, counts = total.astype(float), generated.cumsum()
    for block in blocks(samples, draws, examples):
        own = ..., np.searchsorted(examples, block.examples)
        reached, shared = used[own], block.matrix(samples.shared_costs)
        joins = stop_score.joins(block, np.broadcast_to(thresholds, used.shape)[own])
        steps = range(np.searchsorted(counts[: block.steps], reached.max(), "right"))
        total[own] -= sum(
            shared[step] * (joined & (counts[step] <= reached))
            for step, joined in zip(steps, joins, strict=False)
        )
    return total
