"""Question answering: a task that samples a chat model, or a cascade of several."""

from __future__ import annotations

import copy
import inspect
import math
import re
import tomllib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, Self, cast

from confgen import loop
from confgen.answers import maths
from confgen.answers.kinds import AnswerKind, Tally
from confgen.answers.replies import LOWEST_LOGPROB
from confgen.completions import Reply
from confgen.core.data import TaskRecord
from confgen.core.rules.full_run import AsGood
from confgen.errors import Error, check_choice, check_depth
from confgen.files import PathLike, read_text
from confgen.formats.store import Item
from confgen.functions import imported
from confgen.models.calls import Calls, Results
from confgen.models.failures import Unusable
from confgen.models.model import Model
from confgen.models.settings import Messages, Sampling
from confgen.tables.frames import fold
from confgen.task import scorers
from confgen.task.base import BaseTask, Fields, Wanted, in_production
from confgen.task.cascades import learning_of, stages_of
from confgen.task.judges import ANSWER_PROMPT, Judge
from confgen.task.misspelling import check_keys
from confgen.task.settings import GivenSection, ScorerSettings, TaskFile, parsed, rule_of
from confgen.task.stage import FREE_SCORER, Stage
from confgen.task.templates import column, placeholders

_DATE = re.compile(r"-\d{4}-?\d\d-?\d\d$")


class Task(BaseTask):
    """Sample answers from a chat model, score them and judge them.

    The arguments are the sections of a task file, as dicts. A string stands for a section's name
    (or the prompt's user message), and the model, answer, scorer and judge may be functions.

    >>> confgen.Task("gpt-6-luna", prompt="Briefly: {input}", budget=20, rule={"select": "vote"})
    <Task: up to 20 of gpt-6-luna; vote, same>

    Args:
        model: its name, its settings, or a function from messages to a reply.
        stage: for a cascade, in place of a model: its stages, with the full run last. The first
            may be {"student": True}.
        prompt: the user message with {columns} in braces, or `system`, `examples` and `user`.
        sampling: what is sent with each call, such as `temperature`.
        budget: the most samples for one input; 10 by default.
        answer: how an answer is read from a reply; "text" by default.
        scorer: "likelihood" by default, where the rule reads scores.
        judge: what labels the items; by default, nothing does.
        rule: what `calibrate` uses unless it is told otherwise.
        columns: what the inputs call their `id`, `input` and `reference`.
        currency: that of the prices; "USD" by default.
    """

    kind = "answers"
    stages: list[Stage]
    defaults: ClassVar[Mapping[str, Any]] = {}
    scorer_names: ClassVar[Collection[str]] = scorers.SCORERS.keys()
    judge_prompt = ANSWER_PROMPT
    names_cheap_model = False
    """Whether it is a copy for requests that ask for an earlier stage's model."""
    _may_reason = True

    def __init__(
        self,
        model: GivenSection | None = None,
        *,
        stage: Sequence[Mapping[str, Any]] | None = None,
        prompt: str | Mapping[str, Any] | None = None,
        sampling: Mapping[str, Any] | None = None,
        budget: int | None = None,
        answer: GivenSection | AnswerKind | None = None,
        scorer: GivenSection | None = None,
        judge: GivenSection | None = None,
        rule: Mapping[str, Any] | None = None,
        columns: Mapping[str, str] | None = None,
        currency: str | None = None,
    ) -> None:
        given = locals()
        self._given = {
            name: given[name] for name in TaskFile.model_fields if given[name] is not None
        }
        check_depth(self._given, "The task")
        check_keys(self._given)
        file = parsed(TaskFile, {**self.defaults, **self._given})
        self.columns = file.columns.described()
        if file.stage and self.kind != Task.kind:
            raise Error(f"A task of kind {self.kind!r} has one [model], and no stages.")
        self.has_student, has_router, self.encoder = learning_of(file)
        usual = self.defaults.get("rule", {})
        if file.stage:
            usual = {"select": "cascade" if len(file.stage) > 1 + self.has_student else "vote"}
        self.rule = rule_of(file.rule, **usual)
        self.template, self.currency, built = file.prompt, file.currency, self.rule.build()
        self._votes = built.selector.compares or built.requirement.against_full_run
        self.stages = stages_of(file, built.selector.reads_scores)
        self.budget = self.stage.steps.stop
        self.answer = AnswerKind.of(file.answer)
        if self.answer.needs_column:
            raise Error(
                "A task reads answers from its replies: give [answer] a kind or a function."
            )
        if self.answer.kind == "math":
            maths.check_installed()
        self.is_judged_in_pairs = built.requirement.name == AsGood.name
        self.is_routed = has_router or self.is_judged_in_pairs
        """Whether requests go to the cheap stage by their input, or else at random."""
        if self.is_routed and not len(self.stages) == self.budget == 2:
            raise Error("`as-good` and a router take two models' [[stage]]s, of one sample each.")
        if has_router and file.judge and not self.is_judged_in_pairs:
            raise Error('A router uses its [judge] only with require = "as-good" under [rule].')
        if self.is_routed:
            self.stages[0] = self.stages[0].but(may_lack_score=True)
        self.judge = (
            Judge.of_pairs(file.judge, self.stage, file.currency)
            if self.is_judged_in_pairs
            else Judge.of(file.judge, self.stage, self.judge_prompt, self.answer, file.currency)
        )
        self.looks_ahead = any(stage.scoring.looks_ahead for stage in self.stages)
        self.seeded = all(stage.sampling.seed is not None for stage in self.stages)
        for scoring in (stage.scoring for stage in self.stages if not stage.scoring.code):
            check_choice("scorer", scoring.name, self.scorer_names)
        self._check_prompts(file)
        if self.answer.fields:
            self.stages = self._scoring_fields(list(self.answer.fields)).stages

    @property
    def stage(self) -> Stage:
        """The only stage, or a cascade's last: the model of the full run."""
        return self.stages[-1]

    @property
    def scores_replies(self) -> bool:
        """False if only a router scores, which needs none."""
        return not self.is_routed or self.stages[0].scoring != FREE_SCORER

    @property
    def scoring(self) -> ScorerSettings:
        return self.stage.scoring

    def with_rule(self, rule: Mapping[str, Any]) -> Self:
        sections: dict[str, Any] = self._given | {"rule": rule}
        return type(self)(**sections)

    def as_recorded(self, record: TaskRecord) -> Self:
        other = copy.copy(self.scored_as(record))
        other._may_reason = "likelihood" not in record.outdated
        return other

    def scored_as(self, record: TaskRecord) -> Self:
        # Before format 3, a likelihood was that of the whole reply, whatever the answer's fields.
        if record.scorer is None or "'fields':" in str(record.scorer):
            return self
        return self._scoring_fields(None) if self.answer.fields else self

    def for_model(self, model: str | None, is_json: bool) -> Self:
        """Copy it for live requests that name this model, which is then that of the full run."""
        other = self.with_stages(lambda own: own.for_model(model) if own is self.stage else own)
        other.names_cheap_model = self.stage_of(model) is not self.stage
        if is_json and self.answer == AnswerKind():
            other.answer = AnswerKind("json")
        return other

    def stage_of(self, model: object) -> Stage:
        """Find the stage that has a model, also under a dated name; by default, the last."""
        name = _DATE.sub("", str(model))
        named = (own for own in self.stages[::-1] if own.settings.name in (model, name))
        return next(named, self.stage)

    def for_request(self, settings: Mapping[str, Any]) -> Self:
        """Copy it with a client's settings. Only a cheap stage's own go before those."""
        asked = Sampling.from_request(settings)

        def changed(stage: Stage) -> Stage:
            if not stage.steps:  # A judge of its own.
                return stage
            own_first = stage.has_own_sampling and stage is not self.stage
            sampling = stage.sampling.over(asked) if own_first else asked.over(stage.sampling)
            return stage.but(sampling=sampling)

        return self.with_stages(changed)

    def _scoring_fields(self, fields: list[str] | None) -> Self:
        def changed(stage: Stage) -> Stage:
            if self.kind != Task.kind or not scorers.of(stage.scoring).logprobs:
                return stage
            return stage.but(scoring=stage.scoring.model_copy(update={"fields": fields}))

        return self.with_stages(changed)

    def _check_prompts(self, file: TaskFile) -> None:
        asked = " ".join(stage.scoring.prompt or "" for stage in self.stages)
        for role, names in (
            ("prompt", file.prompt.columns),
            ("scorer's prompt", placeholders(asked)),
        ):
            hidden = {name for name in names if fold(name) == fold(file.columns.reference or "")}
            if unknown := hidden | set(names) - set(in_production(dict.fromkeys(names))):
                raise Error(
                    f"The {role} has {{{unknown.pop()}}}, which only a judge may see: production "
                    "does not know it."
                )
        if not file.prompt.columns and not file.prompt.history:
            raise Error(
                "The prompt has none of the input, so every example would be asked the same. Put "
                "{input}, or another column's name in braces, where it belongs."
            )
        judged = placeholders(file.judge.prompt or "{output}") if file.judge else ["output"]
        if self.kind != "clarify" and "output" not in judged and not self.is_judged_in_pairs:
            raise Error("The judge's prompt has no {output}, so it would not see what it judges.")

    @classmethod
    def load(cls, path: PathLike, kinds: Mapping[str, type[Task]] | None = None) -> Task:
        """Read a task file. It may name functions, so load only files that you would run.

        Its `kind`, if it has one, must be this class's or among `kinds`.
        """
        kinds = kinds or {cls.kind: cls}
        try:
            sections = tomllib.loads(read_text(path))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise Error(f"{path} is not valid TOML: {error}.") from None
        try:
            check_choice("kind of task", kind := sections.pop("kind", cls.kind), kinds)
            check_keys(
                sections, {"kind", *inspect.signature(kinds[kind]).parameters} - {"sections"}
            )
            if not {"model", "stage"} & set(sections):
                raise Error("It has no [model] section.")
            _import_functions(sections, Path(path).resolve().parent)
            return kinds[kind](**sections)
        except Error as error:
            raise Error(f"{path}: {error}") from None

    def local_model(self) -> Callable[..., Any] | None:
        is_local = len(self.stages) == 1 and not self.stage.provider.served
        return self.stage.model.generate if is_local else None

    def with_model(self, model: Callable[..., Awaitable[Any]], copies: int) -> Self:
        settings = self.stage.settings.model_copy(update={"concurrency": copies})
        remote = replace(self.stage, settings=settings)
        remote.model = cast(Model, SimpleNamespace(generate=model))
        return self.with_stages(lambda stage: remote if stage is self.stage else stage)

    def generator(self) -> dict[str, Any]:
        stages = [
            ({"name": stage.name, "samples": len(stage.steps)} if stage.name else {})
            | {"model": stage.settings.identity, "sampling": stage.sampling.described()}
            for stage in self.stages
        ]
        models = stages[0] if len(stages) == 1 else {"stages": stages}
        learning = (
            {"student": self.has_student, "encoder": Path(self.encoder).name}
            if self.encoder
            else {}
        )
        return models | learning | {"prompt": self.template.described()}

    def scorer(self) -> dict[str, Any]:
        scorers = [stage.scoring.described() for stage in self.stages]
        return scorers[0] if len(scorers) == 1 else {"stages": scorers}

    def prompt(self, fields: Fields) -> Messages:
        return self.template.messages(fields)

    def first_prompt(self, fields: Fields) -> Messages | None:
        return None if self.kind == "clarify" else self.prompt(fields)

    def depends_on(self, fields: Fields) -> Any:
        return self.prompt(fields)

    def input_of(self, fields: Fields) -> Any:
        given = column(fields, "input", required=False)
        return self.prompt(fields)[-1].get("content") if given is None else given

    def fields_of(self, text: str) -> dict[str, Any]:
        names = self.template.columns
        return {names[0] if len(names) == 1 else "input": text}

    def calls_left(self, fields: Fields, stored: Results) -> tuple[int, int]:
        samples = sum(len(stage.batches(stored, stage.steps)) for stage in self.stages)
        asked = sum(len(stage.steps) for stage in self.stages if scorers.of(stage.scoring).asks)
        return samples, samples + asked

    async def items(
        self, fields: Fields, calls: Calls, wanted: Wanted | None
    ) -> AsyncIterator[Item]:
        messages, known, tally = self.prompt(fields), in_production(fields), Tally()
        tries_n = self._votes or wanted is not None
        has_costs = all(stage.rates for stage in self.stages)
        for stage in self.stages:
            scorer = scorers.of(stage.scoring if calls.needs_scores else FREE_SCORER)
            replies, answers = list[Reply](), list[str | None]()
            for place, step in enumerate(stage.steps):
                steps = range(self.budget) if wanted is None or self.looks_ahead else wanted()
                if step < steps.start:
                    cost = {"cost": 0} if has_costs else {}
                    yield Item(None, 0, {"stage": stage.name, "skipped": True} | cost)
                    continue
                if stage.key(step) not in calls.results:
                    await stage.draw(calls, messages, steps, scorer.logprobs, tries_n)
                last = None if stage.scoring.looks_ahead else place + 1
                for new in stage.steps[len(replies) : last]:
                    replies.append(await stage.sample(calls, messages, new))
                    answers.append(await self._read(replies[-1].output, tally))
                reply, answer = replies[place], answers[place]
                asked_before = sum(calls.follow_up_costs.values())
                if not (reply.said if scorer.logprobs else answer) and scorer.lowest is not None:
                    score = scorer.lowest
                else:
                    so_far = _moved_last(replies, place), _moved_last(answers, place)
                    seen = scorers.Seen(known, messages, *so_far, stage, calls, self.answer)
                    score = await scorer.score(seen)
                columns = {"answer": answer} | self._columns(stage, reply, scorer.logprobs)
                if has_costs:
                    asked = sum(calls.follow_up_costs.values()) - asked_before
                    columns |= _costs(stage, reply, asked)
                yield Item(reply.output, score, columns)

    async def label(
        self, fields: Fields, calls: Calls, items: Sequence[Item], step: int
    ) -> float | None:
        if not (self.is_judged_in_pairs and self.judge):
            return await super().label(fields, calls, items, step)
        ours, full = items[step], items[-1]
        if ours is full or (answer := ours.columns["answer"]) is None:
            return float(ours is full)
        outputs = ours.output or "", full.output or ""
        return float(
            answer == full.columns["answer"]
            or await self.judge.is_as_good(fields, self.prompt(fields), *outputs, calls)
        )

    async def passes_second_run(self, fields: Fields, calls: Calls, full: Item) -> bool:
        """Have the judge of `as-good` compare another reply of the last stage with its first."""
        reply = await self.stage.sample(calls, self.prompt(fields), self.budget)
        second = Item(reply.output, 0, {"answer": await self._read(reply.output, Tally())})
        return await self.label(fields, calls, [second, full], 0) == 1

    def replies(self, calls: Calls, steps: Sequence[int]) -> tuple[Reply, ...]:
        keys = (stage.key(step) for step in steps for stage in self.stages if step in stage.steps)
        return tuple(Reply(**calls.results[key]) for key in keys if self.kind == Task.kind)

    async def _read(self, output: str, tally: Tally) -> str | None:
        def read() -> str | None:
            return tally.name(self.answer.answer(output))

        answer: str | None = await loop.call(read) if self.answer.is_slow else read()
        return answer

    def _columns(self, stage: Stage, reply: Reply, logprobs: bool) -> dict[str, Any]:
        if logprobs and reply.reasoning_tokens and not self._may_reason:
            raise Unusable(
                "This policy is from confgen 0.1.0, whose likelihood covered a model's reasoning "
                "too. Collect into a new store, and calibrate again."
            )
        tokens: int | None = max(reply.tokens, 1)
        if logprobs and not (reply.said and reply.shares_tokens):
            tokens = tokens if reply.said else 1
        elif reply.shares_tokens or (stage.provider.served and stage.batch > 1):
            tokens = None  # Only a batch's mean is known, while production knows the item's own.
        columns: dict[str, Any] = {
            "tokens": tokens,
            "ended": reply.ended,
            "failed": not reply.output.strip(),
        }
        if logprobs:
            known = reply if reply.said and reply.logprob is not None else Reply("", LOWEST_LOGPROB)
            columns |= {"logprob": known.logprob, "mean_logprob": known.mean_logprob}
        if reply.reasoning_tokens and not reply.shares_tokens:
            columns["reasoning_tokens"] = reply.reasoning_tokens
        return columns | ({"stage": stage.name} if stage.name else {})


def _moved_last(values: list[Any], place: int) -> list[Any]:
    return [*values[:place], *values[place + 1 :], values[place]]


def _costs(stage: Stage, reply: Reply, follow_ups: float) -> dict[str, float]:
    """Price an item as if drawn alone. Where the server takes `n`, also as it was really drawn."""
    cost, size, most = stage.cost(reply), len(stage.steps), (reply.bill or {}).get("n", 1)
    if min(most, size) == 1:
        return {"cost": cost.alone + follow_ups}
    # Where `n` is limited, a full run takes several requests, and shares less of the prompt.
    shared = cost.prompt * (size - math.ceil(size / most)) / (size - 1)
    paid = stage.paid(reply) + follow_ups
    return {"cost": cost.alone + follow_ups, "prompt_cost": shared, "paid": paid}


def _import_functions(section: Any, folder: Path) -> None:
    """Find the functions and folders that are named. Those under [sampling] are not ours."""
    for part in section if isinstance(section, list) else ():
        _import_functions(part, folder)
    for name, part in section.items() if isinstance(section, dict) else ():
        if name == "function" and isinstance(part, str):
            section[name] = imported(part, folder)
        elif name == "encoder" and isinstance(part, str) and (folder / part).is_dir():
            section[name] = str(folder / part)
        elif name in ("stage", "model", "scorer", "judge", "answer"):
            _import_functions(part, folder)
