"""Question answering: the task file, and the process that it describes."""

from __future__ import annotations

import asyncio
import tomllib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, cast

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
from confgen.live.models import Model
from confgen.live.process import Fields, Process, in_production
from confgen.live.settings import Messages, Setting, TaskFile, parsed, rule_of
from confgen.live.stage import Stage
from confgen.live.templates import column, placeholders


class Task(Process):
    """Sample answers from a chat model, score them and judge them.

    The arguments are the sections of a task file, as dicts. A string stands for a section's name
    (or the prompt's user message), and the model, answer, scorer and judge may be functions.

    >>> Task(lambda messages: "Paris", prompt="Answer briefly: {input}", scorer="agreement").budget
    10
    """

    kind = "answers"
    stage: Stage
    defaults: ClassVar[Mapping[str, Any]] = {}
    scorer_names: ClassVar[Collection[str]] = scorers.SCORERS.keys()
    judge_prompt = ANSWER_PROMPT

    def __init__(self, model: Setting, **sections: Any) -> None:
        check_depth([model, sections], "The task")
        file = parsed(TaskFile, {"model": model, **self.defaults, **sections})
        self.budget, self.template = file.budget, file.prompt
        self.rule = rule_of(file.rule, **self.defaults.get("rule", {}))
        self.stage = Stage(file.model, file.sampling)
        self.answer = AnswerKind.of(file.answer)
        if self.answer.needs_column:
            raise Error(
                "A task reads answers from its replies: give [answer] a kind or a function."
            )
        if self.answer.kind == "math":
            maths.check_installed()
        self.judge = Judge.of(file.judge, self.stage, self.judge_prompt, self.answer)
        self.scoring, self.looks_ahead = file.scorer, file.scorer.looks_ahead
        self.seeded = file.sampling.seed is not None
        if not file.scorer.code:
            check_choice("scorer", file.scorer.name, self.scorer_names)
        self._check_prompts(file)

    def _check_prompts(self, file: TaskFile) -> None:
        for role, names in (
            ("prompt", file.prompt.columns),
            ("scorer's prompt", placeholders(file.scorer.prompt or "")),
        ):
            if unknown := set(names) - set(in_production(dict.fromkeys(names))):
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

    @property
    def _scorer(self) -> scorers.Scorer:
        return scorers.OWN if self.scoring.code else scorers.SCORERS[self.scoring.name]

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
        if "model" not in sections:
            raise Error(f"{path} has no [model] section.")
        try:
            judge = sections.get("judge")
            for section in (*sections.values(), isinstance(judge, dict) and judge.get("model")):
                if isinstance(section, dict) and isinstance(section.get("function"), str):
                    section["function"] = imported(section["function"], Path(path).resolve().parent)
            check_choice("kind of task", kind := sections.pop("kind", cls.kind), kinds)
            return kinds[kind](**sections)
        except Error as error:
            raise Error(f"{path}: {error}") from None

    def local_model(self) -> Callable[..., Any] | None:
        return None if self.stage.provider.served else self.stage.model.generate

    def use_model(self, model: Callable[..., Awaitable[Any]], copies: int) -> None:
        settings = self.stage.settings.model_copy(update={"concurrency": copies})
        here, self.stage = self.stage, Stage(settings, self.stage.sampling)
        self.stage.model = cast(Model, SimpleNamespace(generate=model))
        if self.judge and self.judge.stage is here:
            self.judge = replace(self.judge, stage=self.stage)

    def generator(self) -> dict[str, Any]:
        return {
            "model": self.stage.settings.identity,
            "prompt": self.template.described(),
            "sampling": self.stage.sampling.described(),
        }

    def scorer(self) -> dict[str, Any]:
        return self.scoring.described()

    def prompt(self, fields: Fields) -> Messages:
        return self.template.messages(fields)

    def depends_on(self, fields: Fields) -> Any:
        return self.prompt(fields)

    def input_of(self, fields: Fields) -> Any:
        given = column(fields, "input", required=False)
        return self.prompt(fields)[-1]["content"] if given is None else given

    def fields_of(self, text: str) -> dict[str, Any]:
        names = self.template.columns
        return {names[0] if len(names) == 1 else "input": text}

    def calls_left(self, fields: Fields, stored: Mapping[str, Any]) -> tuple[int, int]:
        samples = len(self.batches(stored))
        return samples, samples + self.budget * self._scorer.asks

    async def items(self, fields: Fields, calls: Calls, *, whole: bool) -> AsyncIterator[Item]:
        messages, scorer, known = self.prompt(fields), self._scorer, in_production(fields)
        if whole or self.looks_ahead:
            await self.draw_all(messages, calls, scorer.logprobs)
        replies: list[Reply] = []
        answers: list[str | None] = []
        tally = Tally()
        for step in range(self.budget):
            new = range(len(replies), self.budget if self.looks_ahead else step + 1)
            for reply in await self.stage.sample(calls, messages, new, scorer.logprobs):
                replies.append(reply)
                answers.append(await self._read(reply.output, tally))
            reply, answer = replies[step], answers[step]
            usable = reply.said if scorer.logprobs else answer
            if not usable and scorer.lowest is not None:
                score = scorer.lowest
            else:
                seen = scorers.Seen(
                    self.scoring,
                    known,
                    messages,
                    [*replies[:step], *replies[step + 1 :], reply],
                    [*answers[:step], *answers[step + 1 :], answer],
                    self.stage,
                    calls,
                )
                score = await scorer.score(seen)
            yield Item(reply.output, score, {"answer": answer} | self._columns(reply))

    async def _read(self, output: str, tally: Tally) -> str | None:
        def read() -> str | None:
            return tally.name(self.answer.answer(output))

        answer: str | None = await threads.call(read) if self.answer.is_slow else read()
        return answer

    def _columns(self, reply: Reply) -> dict[str, Any]:
        failed = not reply.output.strip()
        columns: dict[str, Any] = {
            "tokens": self._own_tokens(reply),
            "ended": reply.ended,
            "failed": failed,
        }
        if self._scorer.logprobs:
            known = reply if reply.said and reply.logprob is not None else Reply("", LOWEST_LOGPROB)
            columns |= {"logprob": known.logprob, "mean_logprob": known.mean_logprob}
        if reply.reasoning_tokens and not reply.shares_tokens:
            columns["reasoning_tokens"] = reply.reasoning_tokens
        return columns

    def _own_tokens(self, reply: Reply) -> int | None:
        """None where only a batch's mean is known, while production would know the item's own."""
        if self._scorer.logprobs and not (reply.said and reply.shares_tokens):
            return max(reply.tokens, 1) if reply.said else 1
        batched = self.stage.provider.served and self.stage.batch(self.budget) > 1
        return None if reply.shares_tokens or batched else max(reply.tokens, 1)

    def batches(self, stored: Mapping[str, Any]) -> list[list[int]]:
        """Fixed stretches of steps, so that a resumed run draws with a clean run's seeds."""
        size = self.stage.batch(self.budget)
        spans = (range(at, min(at + size, self.budget)) for at in range(0, self.budget, size))
        missing = ([step for step in span if self.stage.key(step) not in stored] for span in spans)
        return [steps for steps in missing if steps]

    async def draw_all(self, messages: Messages, calls: Calls, logprobs: bool = False) -> None:
        """Draw the whole budget of samples, in batches and side by side."""
        batches = self.batches(calls.results)
        if batches and not calls.meter.calls:
            # An endpoint that cannot do the job should cost one call.
            await self.stage.sample(calls, messages, batches.pop(0), logprobs)
        drawn = (self.stage.sample(calls, messages, steps, logprobs) for steps in batches)
        results = await asyncio.gather(*drawn, return_exceptions=True)
        if faults := [one for one in results if isinstance(one, BaseException)]:
            raise min(
                faults, key=lambda one: (not isinstance(one, Unusable), isinstance(one, Halted))
            )
