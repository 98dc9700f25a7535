"""Selectors: which items are picked at each λ."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from confgen.core.accumulators import Accumulator, Builtin, OwnAccumulator
from confgen.core.auto.model import Fitted
from confgen.core.blocks import Block, first_copies, gather, scan
from confgen.core.legs import Leg, from_minus_infinity, just, stretches
from confgen.core.samples import Array
from confgen.errors import Error, check_choice
from confgen.functions import function_name

PostProcess = Callable[[list[int], list[float], list[Any] | None], Iterable[int]]
"""From the picked positions, and the scores and outputs so far, to the positions to return."""

Accumulate = str | Callable[[list[float]], float] | Accumulator


@dataclass(frozen=True, kw_only=True)
class Selector(ABC):
    """What all selectors share.

    `distinct` drops repeated outputs, keeping the copy that the selector reaches first. `post` is
    a function that has the last word on what is returned.
    """

    distinct: bool = False
    post: PostProcess | None = None

    name: ClassVar[str]

    @abstractmethod
    def path(self, block: Block, at: float | None) -> Iterator[Leg]:
        """The legs before post-processing. Given `at`, those that do not hold it may be omitted."""

    @property
    def stop_score(self) -> Accumulator | None:
        """What decides when generation stops; None if the selector needs the whole sequence."""
        return None

    @property
    def abstains(self) -> bool:
        return False

    @property
    def may_be_empty(self) -> bool:
        """Whether it can pick nothing without abstaining."""
        pruned = isinstance(self.stop_score, Fitted) and self.stop_score.prune_below > 0
        return pruned or not self.vectorised or self.name in ("filter", "cover", "span")

    @property
    def vectorised(self) -> bool:
        return self.post is None

    @property
    def random(self) -> bool:
        return self.stop_score is not None and self.stop_score.random

    def legs(self, block: Block, at: float | None = None) -> Iterator[Leg]:
        """The legs of exactly what production returns."""
        legs = self.path(block, at)
        if self.distinct:
            legs = (_without_repeats(leg, block) for leg in legs)
        if self.post is not None:
            return (_post_process(self.post, leg, k, block) for leg, k in stretches(legs, at))
        return legs


@dataclass(frozen=True)
class Stopping(Selector):
    """A selector that stops at the first item whose accumulated score is above λ."""

    accumulate: Accumulate = "max"
    exhausted: str = "keep"
    accumulator: Accumulator = field(init=False, repr=False, compare=False)

    endings: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        check_choice(f"`exhausted` for {self.name}", self.exhausted, self.endings)
        given = self.accumulate
        if isinstance(given, str):
            given = Builtin.parse(given)
        elif not isinstance(given, Accumulator):
            if not callable(given):
                raise Error(f"`accumulate` must be a name or a function, not {given!r}.")
            given = OwnAccumulator(given)
        object.__setattr__(self, "accumulator", given)

    @property
    def stop_score(self) -> Accumulator:
        return self.accumulator

    @property
    def abstains(self) -> bool:
        return self.exhausted == "abstain"

    def peaks(self, block: Block) -> Array:
        """The running maximum of the accumulated scores: item t is the last while λ is below it."""
        values = self.accumulator.along(block)
        return values if self.accumulator == Builtin("max") else scan(np.maximum, values)

    def path(self, block: Block, at: float | None) -> Iterator[Leg]:
        peaks, steps = self.peaks(block), block.steps
        yield self.stops(block, from_minus_infinity(peaks[:-1]))
        if self.exhausted == "abstain":
            yield Leg(peaks[-1:], just(0), steps, abstains=True)
        elif self.exhausted == "best":
            yield Leg(peaks[-1:], just(1), steps, order=block.scores.argmax(axis=0)[None])

    @abstractmethod
    def stops(self, block: Block, start: Array) -> Leg:
        """What is returned on stopping after one item, after two, and so on."""


@dataclass(frozen=True)
class Prefix(Stopping):
    """Every item up to the first whose accumulated score is above λ."""

    name = "prefix"
    endings = ("keep", "abstain")

    def stops(self, block: Block, start: Array) -> Leg:
        keep = self.accumulator.likely(block) if isinstance(self.accumulator, Fitted) else None
        return Leg(start, range(1, block.steps + 1), np.arange(1, block.steps + 1), keep=keep)


@dataclass(frozen=True)
class First(Stopping):
    """The first item whose accumulated score is above λ, alone."""

    exhausted: str = "best"

    name = "first"
    endings = ("best", "keep", "abstain")

    def stops(self, block: Block, start: Array) -> Leg:
        return Leg(start, range(1, block.steps + 1), np.arange(1, block.steps + 1), alone=True)


@dataclass(frozen=True)
class Top(Selector):
    """The fewest highest-scored items whose scores sum to more than λ, else all."""

    name = "top"

    def path(self, block: Block, at: float | None) -> Iterator[Leg]:
        _refuse_negative(self, block)
        order, start = _ranked(block.scores)
        yield Leg(start, range(1, block.steps + 1), block.steps, order)


@dataclass(frozen=True)
class PrefixTop(Selector):
    """`Top` of the items up to the first at which the scores sum to more than λ."""

    name = "prefix-top"

    @property
    def stop_score(self) -> Accumulator:
        return Builtin("sum")

    def path(self, block: Block, at: float | None) -> Iterator[Leg]:
        _refuse_negative(self, block)
        sums = from_minus_infinity(self.stop_score.along(block))
        for used in range(1, block.steps + 1):
            low, high = sums[used - 1], sums[used]
            if at is not None and not ((low <= at) & ((at < high) | (used == block.steps))).any():
                continue
            order, start = _ranked(block.scores[:used])
            passed = int(np.count_nonzero(start <= low, axis=0).min()) - 1
            yield Leg(start[passed:].clip(low, high), range(passed + 1, used + 1), used, order)


@dataclass(frozen=True)
class Filter(Selector):
    """The items whose score is above λ, which may be none."""

    name = "filter"

    def path(self, block: Block, at: float | None) -> Iterator[Leg]:
        order, negated = _ascending(-block.scores, stable=self.distinct)
        start = from_minus_infinity(-negated[::-1])
        yield Leg(start, range(block.steps, -1, -1), block.steps, order)


@dataclass(frozen=True)
class Cover(Selector):
    """The items whose score is at least −λ."""

    name = "cover"

    def path(self, block: Block, at: float | None) -> Iterator[Leg]:
        yield _entering(-block.scores, stable=self.distinct)


@dataclass(frozen=True)
class Span(Selector):
    """The shortest run of consecutive items that holds all whose score is at least −λ."""

    name = "span"

    def __post_init__(self) -> None:
        if self.distinct:
            raise Error("A span has no gaps, so repeats cannot be dropped from it. Use cover.")

    def path(self, block: Block, at: float | None) -> Iterator[Leg]:
        # An item is in the span once something is covered on each side of it.
        before = scan(np.maximum, block.scores)
        after = scan(np.maximum, block.scores[::-1])[::-1]
        yield _entering(-np.minimum(before, after), stable=False)


SELECTORS: dict[str, type[Selector]] = {
    kind.name: kind for kind in (Prefix, First, Top, PrefixTop, Filter, Cover, Span)
}


def named(name: str, **options: Any) -> Selector:
    """The selector called `name`. Options that are None keep their defaults."""
    check_choice("selector", name.lower(), SELECTORS)
    kind = SELECTORS[name.lower()]
    given = {option: value for option, value in options.items() if value is not None}
    for option in ("accumulate", "exhausted"):
        if option in given and not issubclass(kind, Stopping):
            raise Error(f"`{option}` applies only to prefix and first, not to {name}.")
    return kind(**given)


def merged_rule(usual: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A rule's settings over the usual ones. Another selector takes none of the usual's options."""
    given = {name: value for name, value in given.items() if value is not None}
    if str(given.get("select", usual["select"])).lower() != usual["select"]:
        usual = {name: usual[name] for name in usual if name == "require"}
    return {**usual, **given}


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


def _entering(enter: Array, *, stable: bool) -> Leg:
    order, breakpoints = _ascending(enter, stable=stable)
    return Leg(from_minus_infinity(breakpoints), range(len(enter) + 1), len(enter), order)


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


def _without_repeats(leg: Leg, block: Block) -> Leg:
    if leg.alone or leg.abstains:
        return leg
    answers = gather(block.copies, leg.order)
    if leg.keep is None:
        return replace(leg, keep=first_copies(answers))
    # A copy that is ruled out must not hide a later one. NaN equals nothing.
    return replace(leg, keep=leg.keep & first_copies(np.where(leg.keep, answers, np.nan)))


def _post_process(post: PostProcess, leg: Leg, k: int, block: Block) -> Leg:
    used, indices = int(leg.costs()[k]), leg.indices(k)
    if not leg.abstains:
        # Only the items generated so far are shown, as in production.
        outputs = block.outputs[:used, 0].tolist() if block.samples.columns.has("output") else None
        returned = post(indices, block.scores[:used, 0].tolist(), outputs)
        indices = checked_indices(returned, used, post)
    return Leg.single(leg.start[k, 0], indices, used, leg.abstains)
