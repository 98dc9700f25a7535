"""Factual long answers (Mohri and Hashimoto 2024): keep the claims that further samples support."""

from collections.abc import AsyncIterator, Mapping
from statistics import fmean
from typing import Any, ClassVar

from confgen.answers import text
from confgen.answers.replies import LOWEST_LOGPROB
from confgen.answers.sentences import sentences
from confgen.formats.store import Item
from confgen.models.calls import Calls
from confgen.task import scorers
from confgen.task.base import Fields, Wanted, in_production
from confgen.task.task import Task
from confgen.task.templates import fill

_SUPPORT = "Text: {sample}\nClaim: {output}\nDoes the text support the claim? Reply Yes or No."
_USUAL_CLAIMS = 20


class Claims(Task):
    """The first sample is the answer, and its sentences are the claims.

    A claim's score is its mean support in the other `budget - 1` samples: by "overlap" of words, by
    "entailment", by the model's "self-assessment", or by a function of (example, claim, samples).
    """

    kind = "claims"
    own_lengths = True
    defaults: ClassVar[Mapping[str, Any]] = {
        "budget": 6,
        "scorer": "overlap",
        "rule": {"select": "filter", "require": "all"},
    }
    scorer_names = ("overlap", "entailment", "self-assessment")
    judge_prompt = (
        "Facts: {reference}\nClaim: {output}\nIs the claim true, given the facts? Reply Yes or No."
    )

    def most_items(self, fields: Fields) -> int:
        """An estimate, since the answer is not written yet."""
        return _USUAL_CLAIMS

    def calls_left(self, fields: Fields, stored: Mapping[str, Any]) -> tuple[int, int]:
        samples, asks = (
            len(self.stage.batches(stored, self.stage.steps)),
            self.scoring.name == "self-assessment",
        )
        return samples, samples + asks * _USUAL_CLAIMS * (self.budget - 1)

    async def items(
        self, fields: Fields, calls: Calls, wanted: Wanted | None
    ) -> AsyncIterator[Item]:
        messages = self.prompt(fields)
        await self.stage.draw(calls, messages, self.stage.steps, logprobs=False, tries_n=False)
        replies = [await self.stage.sample(calls, messages, step) for step in self.stage.steps]
        answer, *samples = (reply.said for reply in replies)
        for claim in sentences(answer):
            yield Item(claim, await self._support(in_production(fields), claim, samples, calls))
        if not answer.strip():
            yield Item("", LOWEST_LOGPROB, {"failed": True, "ended": replies[0].ended})

    async def _support(self, fields: Fields, claim: str, samples: list[str], calls: Calls) -> float:
        scoring = self.scoring
        if scoring.code:
            return await scorers.own_score(scoring, calls, fields, claim, samples)
        if scoring.name == "entailment":
            return fmean(await scorers.by_meaning(scoring, claim, samples) or [0])
        if scoring.name == "overlap":
            # Articles and words of the question are no evidence: every sample repeats them.
            asked = text.words(str(self.input_of(fields)))
            own = set(text.words(claim)) - {"a", "an", "the", *asked}
            return fmean(
                [len(own & set(text.words(one))) / max(len(own), 1) for one in samples] or [0]
            )
        chances = []
        for sample in samples:
            question = fill(
                scoring.prompt or _SUPPORT, {**fields, "sample": sample, "output": claim}
            )
            messages = [{"role": "user", "content": question}]
            chances.append(await scorers.chance_of_yes(self.stage, calls, messages, scoring))
        return fmean(chances or [0])
