"""Question answering: the task file, and the process that it describes."""

from __future__ import annotations

import asyncio
import copy
import inspect
import operator
import tomllib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, Self, cast

from confgen.answers import maths
from confgen.answers.kinds import AnswerKind, Tally
from confgen.answers.replies import LOWEST_LOGPROB
from confgen.completions import Reply
from confgen.errors import Error, check_choice, check_depth
from confgen.files import PathLike, read_text
from confgen.formats.store import Item
from confgen.functions import imported
from confgen.live import scorers, threads
from confgen.live.calls import Calls, Halted, Unusable
from confgen.live.judges import ANSWER_PROMPT, Judge
from confgen.live.misspelling import check_keys
from confgen.live.models import Model
from confgen.live.process import Fields, Process, Wanted, in_production
from confgen.live.settings import (
    Messages,
    Sampling,
    ScorerSettings,
    Setting,
    TaskFile,
    parsed,
    rule_of,
)
from confgen.live.stage import Stage
from confgen.live.stages import stages_of
from confgen.live.templates import column, placeholders
from confgen.tables.frames import fold


class Task(Process):
    """Sample answers from a chat model, score them and judge them.

    The arguments are the sections of a task file, as dicts. A string stands for a section's name
    (or the prompt's user message), and the model, answer, scorer and judge may be functions.

    >>> confgen.Task("gpt-4o-mini", prompt="Briefly: {input}", budget=20, rule={"select": "vote"})
    <Task: up to 20 of gpt-4o-mini; vote, same>

    Args:
        model: its name, its settings, or a function from messages to a reply.
        stage: for a cascade, in place of a model: its stages, with the full run last.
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

    def __init__(
        self,
        model: Setting | None = None,
        *,
        stage: Sequence[Mapping[str, Any]] | None = None,
        prompt: str | Mapping[str, Any] | None = None,
        sampling: Mapping[str, Any] | None = None,
        budget: int | None = None,
        answer: Setting | AnswerKind | None = None,
        scorer: Setting | None = None,
        judge: Setting | None = None,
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
        usual = {"select": "cascade"} if file.stage else self.defaults.get("rule", {})
        self.rule, self.template, self.currency = (
            rule_of(file.rule, **usual),
            file.prompt,
            file.currency,
        )
        self.stages = stages_of(file, self.rule.build().selector.reads_scores)
        self.budget = self.stage.steps.stop
        self.answer = AnswerKind.of(file.answer)
        if self.answer.needs_column:
            raise Error(
                "A task reads answers from its replies: give [answer] a kind or a function."
            )
        if self.answer.kind == "math":
            maths.check_installed()
        self.judge = Judge.of(file.judge, self.stage, self.judge_prompt, self.answer, file.currency)
        self.looks_ahead = any(stage.scoring.looks_ahead for stage in self.stages)
        self.seeded = all(stage.sampling.seed is not None for stage in self.stages)
        for scoring in (stage.scoring for stage in self.stages if not stage.scoring.code):
            check_choice("scorer", scoring.name, self.scorer_names)
        self._check_prompts(file)

    @property
    def stage(self) -> Stage:
        """The only stage, or a cascade's last: the model of the full run."""
        return self.stages[-1]

    @property
    def scoring(self) -> ScorerSettings:
        return self.stage.scoring

    def with_rule(self, rule: Mapping[str, Any]) -> Self:
        sections: dict[str, Any] = self._given | {"rule": rule}
        return type(self)(**sections)

    def varied(self, settings: Mapping[str, Any]) -> Self:
        """With a request's settings. Its `model` is that of the full run."""
        asked = Sampling.asked({name: one for name, one in settings.items() if name != "model"})
        other, model = copy.copy(self), settings.get("model")
        other.stages = [
            one.varied(model if one is self.stage else None, asked) for one in self.stages
        ]
        is_json = str((asked.response_format or {}).get("type")).startswith("json")
        if is_json and self.answer == AnswerKind():
            other.answer = AnswerKind("json")
        return other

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
        if self.kind != "clarify" and "output" not in judged:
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

    def use_model(self, model: Callable[..., Awaitable[Any]], copies: int) -> None:
        here, settings = self.stage, self.stage.settings.model_copy(update={"concurrency": copies})
        self.stages = [replace(here, settings=settings)]
        self.stage.model = cast(Model, SimpleNamespace(generate=model))
        if self.judge and self.judge.stage is here:
            self.judge = replace(self.judge, stage=self.stage)

    def generator(self) -> dict[str, Any]:
        models = [
            {"model": one.settings.identity, "sampling": one.sampling.described()}
            for one in self.stages
        ]
        if len(models) == 1:
            return models[0] | {"prompt": self.template.described()}
        own = ({"name": stage.name, "samples": len(stage.steps)} for stage in self.stages)
        return {"stages": [*map(operator.or_, own, models)], "prompt": self.template.described()}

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

    def calls_left(self, fields: Fields, stored: Mapping[str, Any]) -> tuple[int, int]:
        samples = sum(len(stage.batches(stored, stage.steps)) for stage in self.stages)
        asked = sum(len(one.steps) for one in self.stages if scorers.of(one.scoring).asks)
        return samples, samples + asked

    async def items(
        self, fields: Fields, calls: Calls, wanted: Wanted | None
    ) -> AsyncIterator[Item]:
        messages, known, tally = self.prompt(fields), in_production(fields), Tally()
        for stage in self.stages:
            scorer, replies, answers = scorers.of(stage.scoring), list[Reply](), list[str | None]()
            for place, step in enumerate(stage.steps):
                steps = range(self.budget) if wanted is None or self.looks_ahead else wanted()
                if step < steps.start:
                    yield Item(
                        None,
                        0,
                        {"stage": stage.name, "skipped": True}
                        | ({"cost": 0} if self.is_priced else {}),
                    )
                    continue
                if stage.key(step) not in calls.results:
                    await self.draw(messages, calls, steps)
                new = stage.steps[len(replies) : None if stage.scoring.looks_ahead else place + 1]
                for reply in await stage.sample(calls, messages, new, scorer.logprobs):
                    replies.append(reply)
                    answers.append(await self._read(reply.output, tally))
                reply, answer, before = (
                    replies[place],
                    answers[place],
                    sum(calls.follow_ups.values()),
                )
                if not (reply.said if scorer.logprobs else answer) and scorer.lowest is not None:
                    score = scorer.lowest
                else:
                    seen = scorers.Seen(
                        stage.scoring,
                        known,
                        messages,
                        [*replies[:place], *replies[place + 1 :], reply],
                        [*answers[:place], *answers[place + 1 :], answer],
                        stage,
                        calls,
                    )
                    score = await scorer.score(seen)
                columns = {"answer": answer} | _columns(stage, reply, scorer.logprobs)
                if self.is_priced:
                    columns["cost"] = stage.cost(reply) + sum(calls.follow_ups.values()) - before
                yield Item(reply.output, score, columns)

    def replies(self, calls: Calls, steps: Sequence[int]) -> tuple[Reply, ...]:
        keys = (one.key(step) for step in steps for one in self.stages if step in one.steps)
        return tuple(Reply(**calls.results[key]) for key in keys if self.kind == Task.kind)

    async def _read(self, output: str, tally: Tally) -> str | None:
        def read() -> str | None:
            return tally.name(self.answer.answer(output))

        answer: str | None = await threads.call(read) if self.answer.is_slow else read()
        return answer

    async def draw(
        self, messages: Messages, calls: Calls, steps: range, scored: bool = True
    ) -> None:
        """Draw the samples at these steps, in batches and side by side."""
        jobs = [
            partial(
                stage.sample, calls, messages, batch, scored and scorers.of(stage.scoring).logprobs
            )
            for stage in self.stages
            for batch in stage.batches(calls.results, steps)
        ]
        if len(jobs) == 1 or (jobs and not calls.meter.calls):
            await jobs.pop(0)()  # An endpoint that cannot do the job should cost one call.
        results = await asyncio.gather(*(job() for job in jobs), return_exceptions=True)
        if faults := [one for one in results if isinstance(one, BaseException)]:
            raise min(
                faults, key=lambda one: (not isinstance(one, Unusable), isinstance(one, Halted))
            )


def _columns(stage: Stage, reply: Reply, logprobs: bool) -> dict[str, Any]:
    tokens: int | None = max(reply.tokens, 1)
    if logprobs and not (reply.said and reply.shares_tokens):
        tokens = tokens if reply.said else 1
    elif reply.shares_tokens or (stage.provider.served and stage.batch > 1):
        tokens = None  # Only a batch's mean is known, while production would know the item's own.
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


def _import_functions(section: Any, folder: Path) -> None:
    """Sampling settings are left alone: a tool's `function` is not ours."""
    for part in section if isinstance(section, list) else ():
        _import_functions(part, folder)
    for name, part in section.items() if isinstance(section, dict) else ():
        if name == "function" and isinstance(part, str):
            section[name] = imported(part, folder)
        elif name in ("stage", "model", "scorer", "judge", "answer"):
            _import_functions(part, folder)
