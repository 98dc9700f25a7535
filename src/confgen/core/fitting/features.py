"""What a fitted stop score may know after each item: summaries of the sequence so far."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from confgen.core.data import Array, Block

Numbers = tuple[float, ...]


@dataclass(frozen=True)
class Scale:
    """Maps values to their rank in [0, 1], so that a score's unit and outliers do not matter."""

    knots: Numbers
    ranks: Numbers

    @classmethod
    def of(cls, values: Array) -> Scale:
        ordered = np.sort(values)
        knots = np.unique(np.quantile(ordered, np.linspace(0, 1, 33), method="lower"))
        places = np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")
        return cls(tuple(knots.tolist()), tuple((places / (2 * len(ordered))).tolist()))

    def __call__(self, values: Array) -> Array:
        return np.asarray(np.interp(values, self.knots, self.ranks))


@dataclass(frozen=True)
class Features:
    """The first scale is the score's, and the others belong to `columns`."""

    scales: tuple[Scale, ...]
    columns: tuple[str, ...] = ()
    answers: bool = False
    centres: Numbers = ()
    spreads: Numbers = ()

    def summaries(self, block: Block) -> list[Array]:
        """Those of the sequence so far, then as many of the latest item as `latest_count` says."""
        count = block.positions + 1.0
        so_far, latest = [], []
        values = [block.scores, *map(block.numbers, self.columns)]
        for k, (raw, scale) in enumerate(zip(values, self.scales, strict=True)):
            ranks = scale(raw)
            so_far += [
                block.running(f"highest {k}", np.maximum, ranks),
                block.running(f"sum {k}", np.add, ranks) / count,
                block.running(f"lowest {k}", np.minimum, ranks),
                # Equal scores are usually equal answers, so this sees repeats without the text.
                block.running(f"novel {k}", np.add, block.is_new(f"seen {k}", raw) * 1.0) / count,
            ]
            latest.append(ranks)
        if self.answers:
            copies = block.counted("answers", block.answers) * 1.0
            once, twice = (block.running(f"copy {k}", np.add, (copies == k) * 1.0) for k in (1, 2))
            most = block.running("most copies", np.maximum, copies)
            so_far += [once / count, (once - twice) / count, most / count]
            latest += [copies / count, (copies > 1) * 1.0]
        return so_far + latest

    @property
    def latest_count(self) -> int:
        return len(self.scales) + 2 * self.answers

    def terms(self, block: Block, *, latest: bool) -> list[Array]:
        """The regressors: a constant, two of the step, and each summary with its square."""
        count = block.positions + 1.0
        scaled = [
            ((summary - centre) / spread).clip(-4, 4)
            for summary, centre, spread in zip(
                self.summaries(block), self.centres, self.spreads, strict=True
            )
        ]
        scaled = scaled if latest else scaled[: -self.latest_count]
        # A larger term needs a smaller weight, so the ridge penalty spares those of the step.
        of_step = [np.ones_like(count), 4 * np.log(count), 2 / count]
        return of_step + scaled + [0.7 * one * one for one in scaled]


def linear(terms: list[Array], weights: Numbers) -> Array:
    """Term by term, since a matrix product would round differently for different block widths."""
    total = np.zeros(terms[-1].shape)
    for term, weight in zip(terms, weights, strict=True):
        total += term * weight
    return total
