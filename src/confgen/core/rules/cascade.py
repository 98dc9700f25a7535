"""A cascade: cheap stages first, and the next one only where a stage is not sure enough."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np

from confgen.core.data import Array, Block, Samples, key_text
from confgen.core.rules.segments import Abstention, Segment, Single, from_minus_infinity
from confgen.core.rules.selectors import Selector
from confgen.core.rules.stop_scores import OfAnswers, Seen, with_ties_broken
from confgen.core.rules.vote import Lead, Standing
from confgen.errors import Error, check_choice

_NAMED_BY = ("stage", "model")
_AT = " at step "


class Result(NamedTuple):
    """A stage's item, its vote (−1 for no answer), and how sure it is. Numbers, or arrays."""

    item: Any
    vote: Any
    sure: Any


@dataclass(frozen=True)
class StageSpan:
    """A stage's steps and, if it was fitted, what puts its sureness on the common scale."""

    name: str
    start: int
    end: int
    knots: tuple[float, ...] = ()
    ranks: tuple[float, ...] = ()
    weights: tuple[float, ...] = ()
    handicap: float = 0.0

    def mask(self, steps: int) -> Array:
        return (self.start <= np.arange(steps)) & (np.arange(steps) < self.end)

    def result(self, block: Block) -> Result:
        votes, columns = block.votes[self.start : self.end], np.arange(block.width)
        standing = Standing(*(one[-1] for one in Standing.along(votes)))
        sure = block.scores[self.start] if len(votes) == 1 else standing.chance(len(votes))
        return Result(self.start + standing.leader, votes[standing.leader, columns], sure)

    def result_so_far(self, seen: Seen) -> Result:
        standing = Standing.of(votes := seen.votes[self.start : self.end])
        sure = seen.scores[self.start] if len(votes) == 1 else standing.chance(len(votes))
        return Result(self.start + standing.leader, votes[standing.leader], sure)

    def rank(self, result: Result) -> Any:
        """Its sureness, from −1 to 1."""
        return 2 * np.interp(result.sure, self.knots, self.ranks) - 1


def regressors(spans: Sequence[StageSpan], results: Sequence[Result]) -> list[Any]:
    """For the last of the stages: how sure it is, and which of the others agree, and how surely."""
    *earlier, (span, own) = zip(spans, results, strict=True)
    terms = [1.0, 1.7 * span.rank(own)]
    for other, result in earlier:
        agrees = 1.0 * ((result.vote == own.vote) & (own.vote >= 0))
        terms += [2 * agrees - 1, agrees * other.rank(result)]
    return terms


@dataclass(frozen=True)
class Sureness(OfAnswers):
    """At the end of a stage that has an answer, how sure it is; elsewhere −∞."""

    spans: tuple[StageSpan, ...]
    abstains: bool

    name = "sureness"

    def along(self, block: Block) -> Array:
        values, results = np.full((block.steps, block.width), -np.inf), []
        for span in self.doubted:
            if span.end <= block.steps:
                results.append(span.result(block))
                values[span.end - 1] = self.value(results, block.draws)
        last = self.spans[-1]
        if not self.abstains and len(votes := block.votes[last.start : last.end]):
            left = last.end - last.start - np.arange(1, len(votes) + 1)[:, None]
            final = Standing.along(votes).is_final(left)
            values[last.start : last.end] = np.where(final, np.inf, -np.inf)
        return values

    def stops(self, block: Block, thresholds: Array | float) -> Array:
        return super().stops(block, thresholds) | (block.steps >= self.spans[-1].end)

    def next_steps(self, seen: Seen, threshold: float) -> range:
        count, last = len(seen.votes), self.spans[-1]
        done = [span.result_so_far(seen) for span in self.doubted if span.end <= count]
        if count >= last.end or (
            done
            and self.spans[len(done) - 1].end == count
            and self.value(done, seen.draw) > threshold
        ):
            return range(0)
        span = self.spans[len(done)]
        if span is not last or self.abstains:
            return range(max(span.start, count), span.end)
        own = Seen(seen.draw, seen.votes[last.start :])
        steps = Lead(last.end - last.start).next_steps(own, np.inf)
        return range(last.start + steps.start, last.start + steps.stop)

    def peak(self, seen: Seen) -> float:
        if len(seen.votes) > self.spans[-1].start:
            return super().peak(seen)
        done = [span.result_so_far(seen) for span in self.doubted if span.end <= len(seen.votes)]
        values = (float(self.value(done[: k + 1], seen.draw)) for k in range(len(done)))
        return max(values, default=-np.inf)

    def joins(self, block: Block, thresholds: Array) -> Iterator[Array | bool]:
        last = self.spans[-1]
        for step in range(last.end if self.abstains else last.start):
            yield any(span.start < step < span.end for span in self.doubted)
        if not self.abstains:
            votes, never = block.votes[last.start : last.end], np.array(np.inf)
            yield from Lead(last.end - last.start).joins_along(votes, block.draws, never)

    def value(self, results: Sequence[Result], draws: Array | float) -> Array:
        """After so many stages. Fitted, it is minus the log of the chance of being inadmissible."""
        spans, sure = self.spans[: len(results)], results[-1].sure
        if weights := spans[-1].weights:
            terms = zip(regressors(spans, results), weights, strict=True)
            sure = (
                np.logaddexp(0, sum(term * weight for term, weight in terms)) - spans[-1].handicap
            )
        return np.where(results[-1].vote < 0, -np.inf, with_ties_broken(sure, len(results) - draws))

    @property
    def doubted(self) -> tuple[StageSpan, ...]:
        return self.spans if self.abstains else self.spans[:-1]


@dataclass(frozen=True)
class Cascade(Selector):
    """The result of the first stage that is sure enough: its one item, or its vote.

    Each step is a stage, unless a column `stage` groups them. The last one is the full run. With
    more than two, examples that are set aside choose which are worth their cost.

    >>> samples = confgen.Samples([[-0.1, 0], [-3, 0]] * 20, answers=[["a", "a"], ["b", "c"]] * 20)
    >>> policy = confgen.calibrate(samples, 0.95, select=confgen.Cascade())
    >>> [policy.run([("Lyon", score), ("Paris", 0)]).outputs for score in (-0.05, -4)]
    [('Lyon',), ('Paris',)]

    Args:
        stages: the only stages to consider, by their `stage`, their `model`, or their place from 0.
        exhausted: "abstain" if even the last stage has to be sure enough.
    """

    stages: Sequence[str | int] = ()
    exhausted: str = "keep"
    spans: tuple[StageSpan, ...] = ()
    """The stages in use, which `calibrate` fills in."""

    name, returns, endings = "cascade", "one item", ("keep", "abstain")
    never_empty = compares = True

    def __post_init__(self) -> None:
        check_choice("`exhausted` for cascade", self.exhausted, self.endings)
        if self.distinct or self.post:
            raise Error("A cascade returns one item as it is. Leave out `distinct` and `post`.")
        names = [self.stages] if isinstance(self.stages, str) else self.stages
        object.__setattr__(self, "stages", tuple(map(key_text, names)))
        ends = [0, *(span.end for span in self.spans)]
        for place, span in enumerate(self.spans):
            fits = len(span.weights) in (0, 2 + 2 * place) and len(span.knots) == len(span.ranks)
            if not (fits and ends[place] <= span.start < span.end):
                raise Error(f"The numbers of the stage {span.name!r} do not fit together.")

    @cached_property
    def stop_score(self) -> Sureness:
        return Sureness(self.spans, self.abstains)

    @property
    def abstains(self) -> bool:
        return self.exhausted == "abstain"

    @property
    def votes(self) -> bool:
        return any(span.end - span.start > 1 for span in self.spans)

    @property
    def full_run(self) -> str:
        last = self.spans[-1]
        return f"the {'answer' if last.end - last.start == 1 else 'vote'} of {last.name!r}"

    def bound_to(self, samples: Samples, trust_lengths: bool) -> Self:
        if trust_lengths and samples.lengths.min() < samples.budget:
            raise Error("A cascade needs every stage for each example. Leave out trust_lengths.")
        spans = _spans(samples)
        places = {str(place): span for place, span in enumerate(spans)}
        known = {span.name: span for span in spans}
        for name in self.stages:
            if name not in places:
                check_choice("stage", name, known)
        chosen = [known.get(name) or places[name] for name in map(str, self.stages)] or spans
        if len(chosen) < 2 or chosen != [span for span in spans if span in chosen]:
            raise Error(
                "A cascade needs at least two stages, each once and in the order of the data, with "
                f"the full run last. These have: {', '.join(known)}."
            )
        return replace(self, spans=tuple(chosen))

    def check(self, samples: Samples) -> None:
        if any(span.end - span.start == 1 for span in self.stop_score.doubted):
            super().check(samples)
        if column := next(filter(samples.columns.has, _NAMED_BY), None):
            _refuse_other_layout(samples, column, self.spans)

    def generates(self, steps: int, in_full: bool = False) -> Array:
        mask = np.zeros(steps, bool)
        for span in self.spans[-1:] if in_full else self.spans:
            mask |= span.mask(steps)
        return mask

    def stopped_on(self, seen: Seen) -> tuple[int, int] | None:
        # A gateway's client waits for this, and arrays would take ten times as long.
        if self.abstains:
            return None
        count = len(seen.votes)
        begun = [span for span in self.spans if span.start < count]
        used = sum(min(span.end, count) - span.start for span in begun)
        return int(begun[-1].result_so_far(seen).item), used

    def path(self, block: Block, at: float | None) -> Iterator[Segment]:
        peaks, used = self.stop_score.peaks(block), self.generates(block.steps).cumsum()[:, None]
        start, items = from_minus_infinity(peaks[:-1]), np.zeros((block.steps, block.width), int)
        for span in self.spans:
            if len(votes := block.votes[span.start : span.end]):
                leaders = span.start + Standing.along(votes).leader
                items[span.start : span.end], items[span.end :] = leaders, leaders[-1]
        ended = used[np.count_nonzero(start < np.inf, axis=0) - 1, 0]
        yield Single(start, np.minimum(used, ended), items)
        if self.abstains:
            yield Abstention(peaks[-1:], int(used[-1, 0]))

    def described(self) -> dict[str, Any]:
        spans = [
            {k: v for k, v in asdict(span).items() if v or k == "start"} for span in self.spans
        ]
        return super().described() | {"spans": spans}

    def __str__(self) -> str:
        words = [span.name for span in self.spans] or [str(name) for name in self.stages]
        words += ["abstain"] * self.abstains
        return f"cascade ({', '.join(words)})" if words else "cascade"


def _spans(samples: Samples) -> list[StageSpan]:
    """The stages of the longest example. Those with one name are told apart by their step."""
    column, first = (
        next(filter(samples.columns.has, _NAMED_BY), None),
        samples.offsets[samples.lengths.argmax()],
    )
    if column is None:
        return [StageSpan(f"step {step}", step, step + 1) for step in range(samples.budget)]
    names = [key_text(samples.cell(column, first + step)) for step in range(samples.budget)]
    runs = [
        list(steps)
        for _, steps in groupby(range(len(names)), names.__getitem__ if column == "stage" else None)
    ]
    heads = [names[run[0]] for run in runs]
    return [
        StageSpan(name if heads.count(name) == 1 else f"{name}{_AT}{run[0]}", run[0], run[-1] + 1)
        for name, run in zip(heads, runs, strict=True)
    ]


def _refuse_other_layout(samples: Samples, column: str, spans: Sequence[StageSpan]) -> None:
    names = samples.columns.values(column)
    for span in spans:
        for step in range(span.start, span.end):
            items = samples.offsets[:-1][samples.lengths > step] + step
            own = (span.name, span.name.removesuffix(f"{_AT}{span.start}"))
            if span.name != f"step {step}" and (
                odd := [one for one in set(names[items]) if key_text(one) not in own]
            ):
                item = int(items[(names[items] == odd[0]).argmax()])
                raise Error(
                    f"The {column} of {samples.name_item(item)} is {odd[0]!r}, where the cascade "
                    f"has {span.name!r}. All examples need the same stages, in one order."
                )
