"""Reading a policy file: JSON that holds names and numbers, and never code."""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal, NoReturn

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt, ValidationError

from confgen.answers.kinds import AnswerKind
from confgen.core.data import ColumnNames, Provenance, TaskRecord
from confgen.core.fitting.model import Fitted
from confgen.core.guarantees import ByWeight, guarantee_of
from confgen.core.policy import FORMAT, VERSION, Policy
from confgen.core.rules import Custom, Elsewhere, Require, Rule, RuleSpec
from confgen.core.rules.selectors import PostProcess
from confgen.core.threshold import Cutoff
from confgen.errors import Error, check_depth
from confgen.files import PathLike, read_text
from confgen.formats import migrations
from confgen.functions import as_in_version_2

Threshold = Annotated[float, Field(ge=-math.inf)]
"""A number, or "-inf"; never NaN."""
Share = Annotated[float, Field(ge=0, le=1)]


class Record(BaseModel):
    """A part of a file. An unknown key is an error, since ignoring it could change the meaning."""

    model_config = ConfigDict(extra="forbid", frozen=True)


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
    version: Literal[3]
    promise: str
    threshold: Threshold | None
    gamma: FiniteFloat
    n: PositiveInt
    level: FiniteFloat | None
    confidence: Share | None
    among_answered: bool
    max_abstain: Share | None
    guarantee: dict[str, Any] | None = None
    budget: PositiveInt
    shortest: PositiveInt
    trust_lengths: bool = False
    inputs: tuple[PositiveInt, PositiveInt] | None = None
    rule: dict[str, Any]
    columns: ColumnNames
    cutoffs: Annotated[list[_Cutoff], Field(min_length=1)]
    fitted: Fitted | None = None
    answer: AnswerKind | None = None
    process: TaskRecord = TaskRecord()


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

    >>> policy = confgen.calibrate(confgen.Samples([[0.2, 0.9]] * 20, [[0, 1]] * 20), 0.9)
    >>> policy.save("policy.json")
    >>> confgen.load("policy.json") == policy
    True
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
        policy = _policy(_File.model_validate(migrations.upgraded_policy(content)), own)
        return policy if answer is None else _with_answer(policy, answer)
    except ValidationError as error:
        raise Error(f"{path} is not a valid policy: {first_problem(error)}.") from None
    except Error as error:
        raise Error(f"Cannot load {path}. {error}") from None


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))!r}: {problem['msg']}"


def _policy(file: _File, own: dict[str, Any]) -> Policy:
    weighted = bool(file.columns.weight)
    guarantee = guarantee_of(
        file.gamma, file.confidence, file.among_answered, file.max_abstain, file.guarantee, weighted
    )
    first = None if file.columns.group else file.cutoffs[0].threshold
    if (first, sum(one.n for one in file.cutoffs)) != (file.threshold, file.n) or not all(
        (one.group is None) == (file.columns.group is None)
        and (one.threshold is None) == bool(one.by_weight) == weighted
        for one in file.cutoffs
    ):
        raise Error("Its thresholds contradict each other, so it was edited. Calibrate again.")
    provenance = Provenance(
        file.budget,
        file.shortest,
        file.columns,
        file.process,
        file.answer,
        file.trust_lengths,
        file.inputs,
    )
    return Policy(_rule(file, own), guarantee, tuple(map(_cutoff, file.cutoffs)), provenance)


def _cutoff(stored: _Cutoff) -> Cutoff:
    fields = dict(stored)
    if pairs := fields.pop("by_weight"):
        fields["threshold"] = ByWeight(*np.array(pairs).T)
    return Cutoff(**fields)


def _rule(file: _File, own: dict[str, Any]) -> Rule:
    """A user's function stands in the file by its name, and is passed in again as `own`."""
    spec = RuleSpec(**file.rule)
    if lacking := {"select", "require", "monotone", "floor"} - set(spec):
        raise Error(f"Its rule lacks {lacking.pop()!r}.")
    for role, given in own.items():
        if not isinstance(stored := spec.get(role), dict):
            if given is not None:
                raise Error(f"It was not calibrated with a function as `{role}`; leave that out.")
        elif given is None and role != "require":
            _absent(role, str(stored.get("function")))()
        else:
            spec[role] = given or _absent(role, str(stored.get("function")))
    if (spec.get("accumulate") == "auto") != (file.fitted is not None):
        raise Error("Its stop score is `auto` without a fitted model, or the reverse.")
    if file.fitted:
        file.fitted.check()
    if isinstance(select := spec["select"], Custom):
        spec["select"] = replace(
            select, distinct=spec.get("distinct", False), post=spec.get("post")
        )
    elif select == Elsewhere.name:
        spec["select"] = Elsewhere()
    elif not isinstance(select, str):
        raise Error(f"`select` must be the confgen.Custom that it was calibrated with: {select!r}.")
    return RuleSpec(accumulate=file.fitted).over(spec).build()


def _with_answer(policy: Policy, function: Callable[[str], Any]) -> Policy:
    if (stored := policy.provenance.answer) is None or stored.kind != "function":
        raise Error("It does not read answers with a function; leave out `answer`.")
    kind = replace(stored, function=function)
    if stored.name not in (kind.name, as_in_version_2(kind.name)):
        raise Error(f"It reads answers with the function {stored.name}, not {kind.name}.")
    return replace(policy, provenance=replace(policy.provenance, answer=kind))


def _absent(role: str, name: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any) -> NoReturn:
        raise Error(
            f"This policy uses your own function {name!r}, and a policy file never holds code. "
            f"Pass it in from Python: confgen.load(path, {role}=...)."
        )

    refuse.__name__ = name
    return refuse
