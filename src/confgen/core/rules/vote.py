"""A vote that stops once its leader is far enough ahead."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import betainc

from confgen.core.data import Array, Block, Samples, repeats, scan
from confgen.core.rules.segments import Segment, Single
from confgen.core.rules.selectors import Stopping
from confgen.core.rules.stop_scores import OfAnswers, Seen, StopScore, with_ties_broken
from confgen.errors import Error, check_choice

_VOTE = 1 << 32
_NOBODY = 1 - _VOTE
"""The standing of an answer that has not come yet."""
_MOST_AT_ONCE = 64


class Standing(NamedTuple):
    """Of the two leading answers: `_VOTE` for each vote, less the step at which it came first.

    So of two with as many votes, the one seen first stands higher. Each is a number or an array.
    """

    first: Any
    second: Any

    @classmethod
    def along(cls, votes: Array) -> Self:
        """After each row of a block's votes."""
        if len(votes) == 1:  # As in most stages of a cascade.
            return cls(np.where(votes < 0, _NOBODY, _VOTE), np.full(votes.shape, _NOBODY))
        counts, firsts = repeats(votes)
        own = np.where(votes < 0, _NOBODY, counts * _VOTE - firsts)
        first = scan(np.maximum, own)
        before = np.vstack([np.full((1, votes.shape[1]), _NOBODY), first[:-1]])
        # A vote for another answer than the leader leaves the lower of the two behind.
        behind = np.where(firsts == -before % _VOTE, _NOBODY, np.minimum(own, before))
        return cls(first, scan(np.maximum, behind))

    @classmethod
    def of(cls, votes: Sequence[int]) -> Self:
        """After all of one sequence's votes."""
        counts = Counter(vote for vote in votes if vote >= 0).most_common(2)
        ranked = [count * _VOTE - votes.index(vote) for vote, count in counts]
        return cls(*[*ranked, _NOBODY, _NOBODY][:2])

    @property
    def leader(self) -> Any:
        """The earliest item with the leading answer; the first item if none has an answer."""
        return -self.first % _VOTE * (self.first != _NOBODY)

    def chance(self, most: int) -> Any:
        """P(Beta(a + 1, b + 1) > ½), for a and b of at `most` so many votes."""
        return _chances(1 << most.bit_length())[-(-self.first // _VOTE), -(-self.second // _VOTE)]

    def is_final(self, left: Any) -> Any:
        """Whether so many more votes cannot change the winner."""
        return (self.second + left * _VOTE < self.first) | (left <= 0)


@cache
def _chances(size: int) -> Array:
    votes = np.arange(size) + 1.0
    return np.asarray(betainc(votes, votes[:, None], 0.5))


@dataclass(frozen=True)
class Lead(OfAnswers):
    """The stop score of Adaptive-Consistency (Aggarwal et al. 2023).

    Given a `budget`, it ends as soon as the rest of that cannot change the winner.
    """

    budget: int | None = None

    name = "lead"

    def along(self, block: Block) -> Array:
        count = np.arange(1, block.steps + 1)[:, None]
        return self._value(Standing.along(block.votes), count, block.draws)

    def next_steps(self, seen: Seen, threshold: float) -> range:
        count, standing = len(seen.votes), Standing.of(seen.votes)
        more = np.arange(min((self.budget or np.inf) - count, _MOST_AT_ONCE) + 1, dtype=int)
        stops = self._could_stop(standing, count, more, seen.draw, threshold) & (count + more > 0)
        return range(count, count + int(stops.argmax() if stops.any() else more[-1]))

    def joins(self, block: Block, thresholds: Array) -> Iterator[Array]:
        return self.joins_along(block.votes, block.draws, thresholds)

    def joins_along(self, votes: Array, draws: Array, thresholds: Array) -> Iterator[Array]:
        """The rounds of `next_steps`, for many sequences at once."""
        standings, shape = Standing.along(votes), np.broadcast(draws, thresholds).shape
        # The step at which each one's round began, and its standing then.
        began, known = np.zeros(shape, int), Standing(*np.full((2, *shape), _NOBODY))
        yield np.zeros(shape, bool)
        for step in range(1, len(votes)):
            ends = self._could_stop(known, began, step - began, draws, thresholds)
            ends |= step - began == _MOST_AT_ONCE
            yield ~ends
            began[ends] = step
            for then, now in zip(known, standings, strict=True):
                np.copyto(then, now[step - 1], where=ends)

    def _could_stop(self, known: Standing, count: Any, more: Array, draws: Any, at: Any) -> Array:
        # It stops soonest if all further votes go to the leader, or else to the next answer.
        first = np.where(known.first == _NOBODY, -count, known.first) + more * _VOTE
        values = self._value(Standing(first, known.second), count + more, draws)
        return np.asarray((values > at) | (values == np.inf))

    def _value(self, standing: Standing, count: Array, draws: Array | float) -> Array:
        value = with_ties_broken(standing.chance(int(count.max())), count - draws)
        if self.budget is None:
            return value
        return np.where(standing.is_final(self.budget - count), np.inf, value)


@dataclass(frozen=True)
class Vote(Stopping):
    """The earliest item with the leading answer so far; of tied answers, the one seen first.

    It needs no scores. With `accumulate="count"` it is a vote of a calibrated fixed size.

    >>> votes = confgen.Samples(answers=[list("445444444444")] * 8 + [list("554444444444")] * 2)
    >>> picked = confgen.calibrate(votes, 0.9, select=confgen.Vote()).run("788888888888")
    >>> picked.outputs, picked.used
    (('8',), 5)
    """

    accumulate: str = "lead"
    budget: int | None = None
    """The size of the full vote, which `calibrate` fills in."""

    name, returns, endings = "vote", "one item", ("keep", "abstain")
    reads_scores, compares = False, True

    def __post_init__(self) -> None:
        check_choice("stop score for a vote", self.accumulate, ("lead", "count", "mix"))
        if self.distinct or self.post:
            raise Error("A vote returns one item as it is. Leave out `distinct` and `post`.")
        super().__post_init__()

    @cached_property
    def stop_score(self) -> StopScore:
        if self.accumulate != "lead":
            return super().stop_score
        return Lead(None if self.abstains else self.budget)

    @property
    def votes(self) -> bool:
        return True

    @property
    def full_run(self) -> str:
        return f"the vote of all {self.budget or 'the'} items"

    def bound_to(self, samples: Samples, trust_lengths: bool) -> Self:
        is_repeat = (samples.answers >= 0) & (samples.answers < samples.steps)
        agree = np.logical_or.reduceat(is_repeat, samples.offsets[:-1])
        if len(samples) >= 20 and samples.budget > 2 and agree.mean() < 0.1:
            raise Error(
                f"In {1 - agree.mean():.0%} of the examples no two items have the same answer, "
                "so there is nothing to vote on. Say which part of an output is its answer, such "
                "as a number: under [answer] in a task or, for a table, with --answer (answer=)."
            )
        return replace(self, budget=None if trust_lengths else samples.budget)

    def stops(self, block: Block, start: Array, used: Array) -> Segment:
        ended = np.count_nonzero(start < np.inf, axis=0)
        return Single(start, np.minimum(used[:, None], ended), Standing.along(block.votes).leader)

    def __str__(self) -> str:
        words = [one for one in (self.accumulate, self.exhausted) if one not in ("lead", "keep")]
        return f"vote ({', '.join(words)})" if words else "vote"
