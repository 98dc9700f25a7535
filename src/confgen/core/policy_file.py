"""The policy file: readable JSON that holds names and numbers, and never code."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal, NoReturn

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    PlainSerializer,
    PositiveInt,
    ValidationError,
)

from confgen.answers.kinds import AnswerKind
from confgen.core import migrations, selectors
from confgen.core.accumulators import OwnAccumulator
from confgen.core.auto.model import Fitted
from confgen.core.bounds import typed
from confgen.core.custom import Custom, Elsewhere
from confgen.core.cutoffs import Cutoff
from confgen.core.policy import ColumnNames, Policy
from confgen.core.requirements import AsMeasured, OwnRequirement, Require, requirement_of
from confgen.core.selectors import PostProcess, Selector, Stopping
from confgen.core.targets import Target
from confgen.core.traces import Rule
from confgen.errors import Error, check_depth
from confgen.files import PathLike, read_text, write_text
from confgen.functions import function_name

FORMAT = "confgen-policy"
VERSION = 2


def _not_nan(value: float) -> float:
    if math.isnan(value):
        raise ValueError("must not be NaN")
    return value


def _usable(fitted: Fitted) -> Fitted:
    try:
        fitted.check()
    except (ValueError, LookupError):
        raise ValueError("its numbers do not fit together") from None
    return fitted


Threshold = Annotated[
    float,
    BeforeValidator(lambda value: float(value) if value in ("-inf", "inf") else value),
    AfterValidator(_not_nan),
    PlainSerializer(lambda value: value if math.isfinite(value) else str(value)),
]
Share = Annotated[float, Field(ge=0, le=1)]


class Record(BaseModel):
    """A part of a file. An unknown key is an error, since ignoring it could change the meaning."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class _Own(Record):
    """Stands for a user's function, which the caller of `load` passes in again."""

    function: str


class _Rule(Record):
    select: str | _Own
    accumulate: str | _Own | None = None
    exhausted: str | None = None
    distinct: bool = False
    post: _Own | None = None
    require: str | _Own
    monotone: str
    floor: FiniteFloat


class _Answer(Record):
    kind: str
    fields: tuple[str, ...] = ()
    pattern: str | None = None
    name: str | None = None
    in_column: bool = False


class _Cutoff(Record):
    group: str | None = None
    threshold: Threshold | None
    n: PositiveInt
    level: FiniteFloat | None
    ceiling: FiniteFloat
    ceiling_interval: tuple[FiniteFloat, FiniteFloat] | None
    abstention_rate: Share
    binary: bool
    by_weight: tuple[tuple[FiniteFloat, Threshold], ...] = ()


class _File(Record):
    format: Literal["confgen-policy"]
    version: Literal[2]
    promise: str
    threshold: Threshold | None
    gamma: FiniteFloat
    n: PositiveInt
    level: FiniteFloat | None
    confidence: Share | None
    among_answered: bool
    max_abstain: Share | None
    budget: PositiveInt
    shortest: PositiveInt
    trust_lengths: bool = False
    inputs: tuple[PositiveInt, PositiveInt] | None = None
    rule: _Rule
    columns: ColumnNames
    cutoffs: Annotated[list[_Cutoff], Field(min_length=1)]
    fitted: Annotated[Fitted, AfterValidator(_usable)] | None = None
    answer: _Answer | None = None
    process: dict[str, Any] | None = None


def as_dict(policy: Policy) -> dict[str, Any]:
    """The content of the policy's file."""
    return _record(policy).model_dump(mode="json", exclude_defaults=True) | {
        "columns": {role: name for role, name in asdict(policy.columns).items() if name}
    }


def save(policy: Policy, path: PathLike) -> None:
    text = json.dumps(as_dict(policy), indent=2, ensure_ascii=False, allow_nan=False)
    write_text(path, text + "\n", "policy")


def load(
    path: PathLike,
    *,
    select: Custom | None = None,
    accumulate: Callable[[list[float]], float] | None = None,
    post: PostProcess | None = None,
    require: Require | None = None,
    answer: Callable[[str], Any] | None = None,
) -> Policy:
    """Read a policy that `Policy.save` wrote. Nothing in the file is ever run.

    A policy that was calibrated with your own selector, accumulator, post-processing or answer
    function needs the same one passed in here. Your own requirement is needed only for an audit.
    """
    try:
        content = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise Error(f"{path} is not a policy: it is not JSON ({error}).") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise Error(f"{path} is not a policy. Make one with `confgen calibrate`.")
    check_depth(content, str(path))
    version = content.get("version")
    if isinstance(version, int) and version > VERSION:
        raise Error(
            f"{path} has policy format version {version}, which is newer than the version "
            f"{VERSION} that this confgen reads. Upgrade confgen."
        )
    own = {"select": select, "accumulate": accumulate, "post": post, "require": require}
    try:
        policy = _policy(_File.model_validate(migrations.upgraded(content)), own)
        return policy if answer is None else _with_answer(policy, answer)
    except ValidationError as error:
        raise Error(f"{path} is not a valid policy: {first_problem(error)}.") from None
    except Error as error:
        raise Error(f"Cannot load {path}. {error}") from None


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))!r}: {problem['msg']}"


def _record(policy: Policy) -> _File:
    rule, selector, target = policy.rule, policy.selector, policy.target
    accumulate: str | _Own | None = None
    if isinstance(selector, Stopping):
        accumulator = selector.accumulator
        own = isinstance(accumulator, OwnAccumulator)
        accumulate = _Own(function=accumulator.name) if own else accumulator.name
    requirement = rule.requirement
    return _File(
        format="confgen-policy",
        version=2,
        promise=policy.promise,
        threshold=None if policy.columns.group else policy.cutoffs[0].threshold,
        gamma=policy.gamma,
        n=policy.n,
        level=policy.level,
        confidence=target.confidence,
        among_answered=target.among_answered,
        max_abstain=target.max_abstain,
        budget=policy.budget,
        shortest=policy.shortest,
        trust_lengths=policy.trust_lengths,
        inputs=policy.inputs,
        rule=_Rule(
            select=_own(selector.select) if isinstance(selector, Custom) else selector.name,
            accumulate=accumulate,
            exhausted=selector.exhausted if isinstance(selector, Stopping) else None,
            distinct=selector.distinct,
            post=selector.post and _own(selector.post),
            require=_Own(function=requirement.name)
            if isinstance(requirement, OwnRequirement)
            else requirement.name,
            monotone=rule.monotone,
            floor=float(rule.floor),
        ),
        columns=policy.columns,
        cutoffs=[_Cutoff(**asdict(cutoff)) for cutoff in policy.cutoffs],
        answer=None if policy.answer is None else _Answer(**policy.answer.described()),
        process=policy.process,
        fitted=selector.stop_score if isinstance(selector.stop_score, Fitted) else None,
    )


def _own(function: object) -> _Own:
    return _Own(function=function_name(function))


def _policy(file: _File, own: dict[str, Any]) -> Policy:
    parts = dict(file.rule)
    for role, given in own.items():
        stored = parts[role]
        if not isinstance(stored, _Own):
            if given is not None:
                raise Error(f"It was not calibrated with a function as `{role}`; leave that out.")
        elif given is not None:
            parts[role] = given
        elif role == "require":
            parts[role] = _absent(role, stored.function)
        else:
            _absent(role, stored.function)()
    if (parts["accumulate"] == "auto") != (file.fitted is not None):
        raise Error("Its stop score is `auto` without a fitted model, or the reverse.")
    parts["accumulate"] = file.fitted or parts["accumulate"]
    measured = parts["select"] == Elsewhere.name
    rule = Rule(
        Elsewhere() if measured else _selector(parts),
        AsMeasured() if measured else requirement_of(parts["require"]),
        file.rule.monotone,
        typed(file.rule.floor, "floor"),
    )
    target = Target.of(file.gamma, file.confidence, file.among_answered, file.max_abstain)
    cutoffs = tuple(Cutoff(**dict(cutoff)) for cutoff in file.cutoffs)
    process = json.dumps(file.process)
    answer = None if file.answer is None else AnswerKind(**dict(file.answer))
    policy = Policy(
        rule,
        target,
        cutoffs,
        file.budget,
        file.shortest,
        file.columns,
        process,
        answer,
        file.trust_lengths,
        file.inputs,
    )
    summary = _record(policy)
    consistent = all(
        (cutoff.group is None) == (file.columns.group is None)
        and (cutoff.threshold is None) == bool(cutoff.by_weight) == bool(file.columns.weight)
        for cutoff in cutoffs
    )
    if not consistent or (summary.threshold, summary.n) != (file.threshold, file.n):
        raise Error("Its thresholds contradict each other, so it was edited. Calibrate again.")
    return policy


def _with_answer(policy: Policy, function: Callable[[str], Any]) -> Policy:
    if policy.answer is None or policy.answer.kind != "function":
        raise Error("It does not read answers with a function; leave out `answer`.")
    if (kind := replace(policy.answer, function=function)) != policy.answer:
        raise Error(f"It reads answers with the function {policy.answer.name}, not {kind.name}.")
    return replace(policy, answer=kind)


def _selector(parts: dict[str, Any]) -> Selector:
    select = parts["select"]
    if isinstance(select, Custom):
        return replace(select, distinct=parts["distinct"], post=parts["post"])
    if not isinstance(select, str):
        raise Error(f"`select` must be the confgen.Custom that it was calibrated with: {select!r}.")
    options = {name: parts[name] for name in ("accumulate", "exhausted", "distinct", "post")}
    return selectors.named(select, **options)


def _absent(role: str, name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any) -> NoReturn:
        raise Error(
            f"This policy uses your own function {name!r}, and a policy file never holds code. "
            f"Pass it in from Python: confgen.load(path, {role}=...)."
        )

    refuse.__name__ = name
    return refuse
