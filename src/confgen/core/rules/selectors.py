"""Selectors: which items are picked at each λ."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np

from confgen.core.data import Array, Block, Samples, first_copies, gather, scan
from confgen.core.options import options_of
from confgen.core.rules.segments import (
    NONE,
    Abstention,
    Nested,
    Segment,
    Single,
    Stretch,
    from_minus_infinity,
    stretches,
)
from confgen.core.rules.stop_scores import OwnStopScore, Running, Seen, StopScore
from confgen.errors import Error, check_choice
from confgen.functions import function_name

PostProcess = Callable[[list[int], list[float], list[Any] | None], Iterable[int]]
"""From the picked positions, and the scores and outputs so far, to the positions to return."""


class _Usual(str):
    """An option that the user left at its default."""


_USUAL_STOP_SCORE = _Usual("max")


@dataclass(frozen=True, kw_only=True)
class Selector(ABC):
    """What all selectors share.

    `distinct` drops repeated outputs, keeping the copy that the selector reaches first. `post` is
    a function that has the last word on what is returned.
    """

    distinct: bool = False
    post: PostProcess | None = None

    name: ClassVar[str]
    returns: ClassVar[Literal["one item", "growing set", "shrinking set", "set"]] = "set"
    """A growing set only gains items as λ grows, and a shrinking one only loses them."""
    never_empty: ClassVar[bool] = False
    reads_scores: ClassVar[bool] = True
    compares: ClassVar[bool] = False
    """Whether it is for one answer, and so is usually measured against its full run."""
    selects: ClassVar[bool] = True
    """False if the selecting is done elsewhere."""
    endings: ClassVar[tuple[str, ...]] = ()
    """What `exhausted` may be; the default first."""

    @abstractmethod
    def path(self, block: Block, at: float | None) -> Iterator[Segment]:
        """Before post-processing. Given `at`, segments that do not hold it may be left out."""

    @property
    def stop_score(self) -> StopScore | None:
        """What decides when generation stops; None if the selector needs the whole sequence."""
        return None

    @property
    def abstains(self) -> bool:
        return False

    @property
    def keeps_last(self) -> bool:
        """Whether it returns the last item that was generated, or none."""
        return False

    @property
    def vectorised(self) -> bool:
        return self.post is None

    @property
    def returns_one(self) -> bool:
        return self.returns == "one item" and self.post is None

    @property
    def grows(self) -> bool:
        return self.returns == "growing set" and self.post is None

    @property
    def shrinks(self) -> bool:
        return self.returns == "shrinking set" and self.post is None

    @property
    def may_be_empty(self) -> bool:
        """Whether it can pick nothing without abstaining."""
        return not self.never_empty or bool(
            self.post or (self.stop_score and self.stop_score.prunes)
        )

    @property
    def random(self) -> bool:
        return self.stop_score is not None and self.stop_score.random

    @property
    def compares_answers(self) -> bool:
        return self.compares or (self.stop_score is not None and self.stop_score.compares_answers)

    @property
    def votes(self) -> bool:
        """Whether it counts equal answers, and so cannot do without any."""
        return False

    @property
    def full_run(self) -> str:
        """What it returns at λ = ∞, in words."""
        return f"the {'last' if self.keeps_last else 'highest-scored'} of all the items"

    def bound_to(self, samples: Samples, trust_lengths: bool) -> Self:
        """Itself, with what it must know of how sequences are laid out. It sees no label."""
        return self

    def against_full_run(self) -> Self:
        """Itself, with the defaults that suit a comparison with its full run."""
        return self

    def check(self, samples: Samples) -> None:
        """Refuse examples that it cannot select from."""
        if self.reads_scores and samples.unscored:
            raise Error(samples.unscored)

    def generates(self, steps: int, in_full: bool = False) -> Array:
        """A mask of the steps that it may generate, or that a full run without it does."""
        return np.ones(steps, bool)

    def stopped_on(self, seen: Seen) -> tuple[int, int] | None:
        """The item picked and the items used where one sequence stopped, if it has a short cut."""
        return None

    def segments(self, block: Block, at: float | None = None) -> Iterator[Segment]:
        """The path of exactly what production returns."""
        path = self.path(block, at)
        if self.distinct:
            path = (_without_repeats(segment, block) for segment in path)
        if self.post is None:
            return path
        return (_processed(self.post, one, block) for one in stretches(path, block.steps, at))

    def described(self) -> dict[str, Any]:
        """As a policy file holds it."""
        return {"select": self.name, **options_of(self)}

    def __str__(self) -> str:
        """Such as "first (max, abstain)"."""
        options = self.described()
        words = (
            [self.stop_score.name] if options.pop("accumulate", None) and self.stop_score else []
        )
        words += {options.pop("exhausted", None)} - {None, *self.endings[:1]}
        plain = {"select": "", "distinct": "distinct", "post": "post-processed"}
        words += filter(None, (plain.get(name, f"{name} {one}") for name, one in options.items()))
        return f"{self.name} ({', '.join(words)})" if words else self.name


@dataclass(frozen=True)
class Stopping(Selector):
    """A selector that stops at the first item whose accumulated score is above λ."""

    accumulate: str | StopScore | Callable[[list[float]], float] = _USUAL_STOP_SCORE
    exhausted: str = "keep"

    never_empty = True

    def __post_init__(self) -> None:
        check_choice(f"`exhausted` for {self.name}", self.exhausted, self.endings)
        if not (callable(self.accumulate) or isinstance(self.stop_score, StopScore)):
            raise Error(f"`accumulate` must be a name or a function, not {self.accumulate!r}.")

    @cached_property
    def stop_score(self) -> StopScore:
        if isinstance(given := self.accumulate, str):
            return Running.parse(given)
        return OwnStopScore(given) if callable(given) else given

    @property
    def abstains(self) -> bool:
        return self.exhausted == "abstain"

    def against_full_run(self) -> Self:
        return replace(self, accumulate="record") if isinstance(self.accumulate, _Usual) else self

    def path(self, block: Block, at: float | None) -> Iterator[Segment]:
        peaks = self.stop_score.peaks(block)
        yield self.stops(block, from_minus_infinity(peaks[:-1]), np.arange(1, block.steps + 1))
        if self.exhausted == "abstain":
            yield Abstention(peaks[-1:], block.steps)
        elif self.exhausted == "best":
            yield Single(peaks[-1:], block.steps, block.scores.argmax(axis=0)[None])

    @abstractmethod
    def stops(self, block: Block, start: Array, used: Array) -> Segment:
        """What is returned on stopping after one item, after two, and so on."""

    def described(self) -> dict[str, Any]:
        return super().described() | {"accumulate": self.stop_score.described()}


@dataclass(frozen=True)
class Prefix(Stopping):
    """Every item up to the first whose accumulated score is above λ.

    >>> samples = confgen.Samples([[0.2, 0.5, 0.9]] * 20, [[0, 1, 1]] * 20)
    >>> policy = confgen.calibrate(samples, 0.9, select=confgen.Prefix())
    >>> policy.select([0.1, 0.6, 0.8]).indices
    (0, 1)
    """

    name, returns, endings = "prefix", "growing set", ("keep", "abstain")

    def stops(self, block: Block, start: Array, used: Array) -> Segment:
        kept = self.stop_score.kept(block)
        items = None if kept is None else np.where(kept, used[:, None] - 1, NONE)
        return Nested(start, used, items, sizes=range(1, block.steps + 1))


@dataclass(frozen=True)
class First(Stopping):
    """The first item whose accumulated score is above λ, alone.

    >>> samples = confgen.Samples([[0.2, 0.5, 0.9]] * 20, [[0, 1, 1]] * 20)
    >>> policy = confgen.calibrate(samples, 0.9, select=confgen.First())
    >>> policy.select([0.1, 0.6, 0.8]).indices
    (1,)
    """

    exhausted: str = "best"

    name, returns, endings = "first", "one item", ("best", "keep", "abstain")

    @property
    def keeps_last(self) -> bool:
        return self.exhausted != "best"

    def stops(self, block: Block, start: Array, used: Array) -> Segment:
        return Single(start, used)


@dataclass(frozen=True)
class Top(Selector):
    """The fewest highest-scored items whose scores sum to more than λ, else all.

    >>> samples = confgen.Samples([[0.2, 0.5, 0.9]] * 20, [[0, 1, 1]] * 20)
    >>> policy = confgen.calibrate(samples, 0.9, select=confgen.Top(), require="at-least:2")
    >>> policy.select([0.1, 0.6, 0.8]).indices
    (1, 2)
    """

    name, returns, never_empty = "top", "growing set", True

    def path(self, block: Block, at: float | None) -> Iterator[Segment]:
        _refuse_negative(self, block)
        order, start = _ranked(block.scores)
        yield Nested(start, block.steps, order, sizes=range(1, block.steps + 1))


@dataclass(frozen=True)
class PrefixTop(Selector):
    """`Top` of the items up to the first at which the scores sum to more than λ.

    >>> samples = confgen.Samples([[0.2, 0.5, 0.9]] * 20, [[0, 1, 1]] * 20)
    >>> policy = confgen.calibrate(samples, 0.9, select=confgen.PrefixTop())
    >>> policy.select([0.1, 0.6, 0.8]).indices
    (1,)
    """

    name, never_empty = "prefix-top", True

    @property
    def stop_score(self) -> StopScore:
        return Running("sum")

    def path(self, block: Block, at: float | None) -> Iterator[Segment]:
        _refuse_negative(self, block)
        sums = from_minus_infinity(self.stop_score.along(block))
        for used in range(1, block.steps + 1):
            low, high = sums[used - 1], sums[used]
            if at is not None and not ((low <= at) & ((at < high) | (used == block.steps))).any():
                continue
            order, start = _ranked(block.scores[:used])
            passed = int(np.count_nonzero(start <= low, axis=0).min()) - 1
            yield Nested(
                start[passed:].clip(low, high), used, order, sizes=range(passed + 1, used + 1)
            )


@dataclass(frozen=True)
class Filter(Selector):
    """The items whose score is above λ, which may be none.

    >>> samples = confgen.Samples([[0.2, 0.5, 0.9]] * 20, [[0, 1, 1]] * 20)
    >>> policy = confgen.calibrate(samples, 0.9, select=confgen.Filter(), require="all")
    >>> policy.select([0.6, 0.1, 0.8]).indices
    (0, 2)
    """

    name, returns = "filter", "shrinking set"

    def path(self, block: Block, at: float | None) -> Iterator[Segment]:
        order, negated = _ascending(-block.scores, stable=self.distinct)
        start = from_minus_infinity(-negated[::-1])
        yield Nested(start, block.steps, order, sizes=range(block.steps, -1, -1))


@dataclass(frozen=True)
class Cover(Selector):
    """The items whose score is at least −λ.

    >>> samples = confgen.Samples([[0.2, 0.5, 0.9]] * 20, [[0, 1, 1]] * 20)
    >>> policy = confgen.calibrate(samples, 0.9, select=confgen.Cover(), require="recall")
    >>> policy.select([0.6, 0.1, 0.8]).indices
    (0, 2)
    """

    name, returns = "cover", "growing set"

    def path(self, block: Block, at: float | None) -> Iterator[Segment]:
        yield _entering(-block.scores, stable=self.distinct)


@dataclass(frozen=True)
class Span(Selector):
    """The shortest run of consecutive items that holds all whose score is at least −λ.

    >>> samples = confgen.Samples([[0.2, 0.5, 0.9]] * 20, [[0, 1, 1]] * 20)
    >>> policy = confgen.calibrate(samples, 0.9, select=confgen.Span(), require="recall")
    >>> policy.select([0.6, 0.1, 0.8]).indices
    (0, 1, 2)
    """

    name, returns = "span", "growing set"

    def __post_init__(self) -> None:
        if self.distinct:
            raise Error("A span has no gaps, so repeats cannot be dropped from it. Use cover.")

    def path(self, block: Block, at: float | None) -> Iterator[Segment]:
        # An item is in the span once something is covered on each side of it.
        before = scan(np.maximum, block.scores)
        after = scan(np.maximum, block.scores[::-1])[::-1]
        yield _entering(-np.minimum(before, after), stable=False)


SELECTORS: dict[str, type[Selector]] = {
    kind.name: kind for kind in (Prefix, First, Top, PrefixTop, Filter, Cover, Span)
}


def checked_indices(indices: Iterable[int], count: int, source: object) -> list[int]:
    """Positions that a user's function returned, in ascending order."""
    given = list(indices)
    whole = all(isinstance(at, int | np.integer) and not isinstance(at, bool) for at in given)
    if not whole or not all(0 <= at < count for at in given):
        raise Error(
            f"{function_name(source)} must return positions from 0 to {count - 1}, not {given!r}."
        )
    return sorted({int(at) for at in given})


def _ascending(values: Array, *, stable: bool) -> tuple[Array, Array]:
    order = np.argsort(values, axis=0, stable=stable)
    return order, gather(values, order)


def _entering(enter: Array, *, stable: bool) -> Segment:
    order, breakpoints = _ascending(enter, stable=stable)
    return Nested(from_minus_infinity(breakpoints), len(enter), order, sizes=range(len(enter) + 1))


def _ranked(scores: Array) -> tuple[Array, Array]:
    """The items from the highest score down, and the λ at which each joins."""
    order, negated = _ascending(-scores, stable=True)
    return order, from_minus_infinity(scan(np.add, -negated)[:-1])


def _refuse_negative(selector: Selector, block: Block) -> None:
    block.refuse(
        block.scores < 0,
        f"has a negative score, but {selector.name} adds scores up and needs them ≥ 0. "
        "Turn log-probabilities into probabilities first",
    )


def _without_repeats(segment: Segment, block: Block) -> Segment:
    if isinstance(segment, Single | Abstention):
        return segment
    items = np.arange(block.steps)[:, None] if segment.items is None else segment.items
    # A copy that is pruned must not hide a later one. NaN equals nothing.
    first = first_copies(segment.arranged(block.copies, np.nan))
    return replace(segment, items=np.where(first, items, NONE))


def _processed(post: PostProcess, stretch: Stretch, block: Block) -> Segment:
    if stretch.abstains:
        return stretch.segment
    used = stretch.used  # Only the items generated so far are shown, as in production.
    outputs = block.outputs[:used, 0].tolist() if block.samples.columns.has("output") else None
    returned = post(stretch.indices, block.scores[:used, 0].tolist(), outputs)
    return replace(stretch, indices=checked_indices(returned, used, post)).segment
