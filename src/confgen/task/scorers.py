"""Scorers. Each sees an item and those before it, never a later one, so it can stop generation."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from confgen import loop
from confgen.answers import verdicts
from confgen.answers.kinds import AnswerKind
from confgen.answers.replies import LOWEST_LOGPROB
from confgen.completions import Reply
from confgen.errors import Error, needing
from confgen.functions import as_in_version_2, digest
from confgen.models.calls import Calls
from confgen.models.failures import Suspect, Unusable
from confgen.models.model import BRIEF, WITHOUT_LOGPROBS
from confgen.models.settings import Messages, Sampling
from confgen.task.settings import ScorerSettings
from confgen.task.stage import Stage
from confgen.task.templates import fill

_SELF_ASSESSMENT = "Is that answer correct? Reply with Yes or No."
_STATED = "How likely is it that that answer is correct? Reply with a percentage alone."
_AGREED, _DISAGREED = math.log(0.9), math.log(1e-6)
"""What a second sample says of a reply, on the scale of a likelihood."""
_TOP_LOGPROBS = 5
"""The most that every provider gives."""


@dataclass(frozen=True)
class Seen:
    """All that is known when the latest of `replies` is scored."""

    fields: Mapping[str, Any]
    messages: Messages
    replies: Sequence[Reply]
    answers: Sequence[str | None]
    """The replies' answers, equal exactly where they are the same; None where there is none."""
    stage: Stage
    calls: Calls
    kind: AnswerKind

    @property
    def settings(self) -> ScorerSettings:
        return self.stage.scoring

    @property
    def outputs(self) -> list[str]:
        return [reply.output for reply in self.replies]

    def follow_up(self, default: str) -> Messages:
        """Extend the conversation with the latest answer and a question about it."""
        answer = self.replies[-1].said
        question = fill(self.settings.prompt or default, {**self.fields, "output": answer})
        turns = [{"role": "assistant", "content": answer}, {"role": "user", "content": question}]
        return self.messages + turns

    @property
    def sampling(self) -> Sampling:
        """The follow-up's settings. A model that did not reason needs no room for reasoning."""
        most = None if self.replies[-1].has_reasoning else BRIEF
        return self.settings.sampling or self.stage.follow_up(most=most)


@dataclass(frozen=True)
class Scorer:
    score: Callable[[Seen], Awaitable[float]]
    lowest: float | None = 0.0
    """The score of a reply with no answer (with `logprobs`, no text); None if `score` decides."""
    logprobs: bool = False
    asks: bool = False
    """Whether it makes a model call for each distinct answer."""


async def _likelihood(seen: Seen, per_token: bool = False) -> float:
    reply, fields = seen.replies[-1], seen.settings.fields
    if reply.logprob is None and seen.stage.may_lack_score:
        return LOWEST_LOGPROB
    if reply.logprob is None and seen.stage.samples_again:
        second = await seen.stage.second_sample(seen.calls, seen.messages)
        outputs = reply.output, second.output
        same = seen.kind.same
        agrees = await loop.call(same, *outputs) if seen.kind.is_slow else same(*outputs)
        return _AGREED if agrees else _DISAGREED
    if reply.logprob is None:
        raise Unusable(f"The stored samples have no log-probabilities. {WITHOUT_LOGPROBS}")
    logprob, tokens = reply.logprob, float(reply.answer_tokens)
    if fields and reply.of_fields and all(name in reply.of_fields for name in fields):
        logprob, tokens = map(sum, zip(*(reply.of_fields[name] for name in fields), strict=True))
    return max(logprob, LOWEST_LOGPROB) / (tokens if per_token else 1)


async def _self_assessment(seen: Seen) -> float:
    question = seen.follow_up(_SELF_ASSESSMENT)
    return await chance_of_yes(seen.stage, seen.calls, question, seen.settings, seen.sampling)


async def chance_of_yes(
    stage: Stage,
    calls: Calls,
    messages: Messages,
    settings: ScorerSettings,
    sampling: Sampling | None = None,
) -> float:
    """Ask for the probability of "yes" against "no" as the first token; 0 if neither is likely."""
    count = settings.top_logprobs or _TOP_LOGPROBS
    reply = await stage.ask(calls, messages, sampling or settings.sampling, count)
    calls.readings.append(("a score", bool(reply.said), reply))
    return verdicts.chance_of_yes((reply.said and reply.first_tokens) or {})


async def _stated_confidence(seen: Seen) -> float:
    reply = await seen.stage.ask(seen.calls, seen.follow_up(_STATED), seen.sampling)
    seen.calls.readings.append(("a score", any(map(str.isdigit, reply.said)), reply))
    cut_off = reply.ended == "length" and reply.text[-1:].isdigit()
    return 0.0 if cut_off else verdicts.confidence(reply.text)


async def _agreement(seen: Seen) -> float:
    return seen.answers.count(seen.answers[-1])


async def by_meaning(settings: ScorerSettings, text: str, others: Sequence[str]) -> list[float]:
    """Measure how well each of `others` supports `text`, by "embedding" or by "entailment"."""
    with needing("local"):
        from confgen.models import meaning
    measure, model = meaning.MEASURES[settings.name]
    alike: list[float] = await loop.call(measure, settings.model or model, text, others)
    return alike


async def _agreement_in_meaning(seen: Seen) -> float:
    *earlier, latest = (answer for answer in seen.answers if answer is not None)
    others = [answer for answer in earlier if answer != latest]
    alike = await by_meaning(seen.settings, latest, others) if others else []
    return len(earlier) + 1 - len(others) + sum(alike)


async def _own(seen: Seen) -> float:
    return await own_score(seen.settings, seen.calls, dict(seen.fields), seen.outputs)


async def own_score(settings: ScorerSettings, calls: Calls, *arguments: Any) -> float:
    """Call a user's scorer. It may well be costly, so each result is stored."""
    if (function := settings.function) is None:
        raise Error(f"The scorer {settings.name!r} is a function. Pass the task that has it.")

    async def work() -> float:
        return _finite(await loop.call(function, *arguments), settings.name)

    codes = settings.code, as_in_version_2(settings.code)
    key, old = (f"score {digest(settings.described() | {'code': c}, arguments)}" for c in codes)
    return float(await calls.once(old if old in calls.results else key, work, paid=False))


def _finite(score: Any, scorer: str) -> float:
    try:
        if math.isfinite(score):
            return float(score)
    except TypeError:
        pass
    raise Suspect(f"The scorer {scorer!r} returned {score!r}, which is not a finite number.")


SCORERS = {
    "likelihood": Scorer(_likelihood, LOWEST_LOGPROB, logprobs=True),
    "mean-likelihood": Scorer(partial(_likelihood, per_token=True), LOWEST_LOGPROB, logprobs=True),
    "self-assessment": Scorer(_self_assessment, asks=True),
    "stated-confidence": Scorer(_stated_confidence, asks=True),
    "agreement": Scorer(_agreement),
    "embedding": Scorer(_agreement_in_meaning),
    "entailment": Scorer(_agreement_in_meaning),
}
_OWN = Scorer(_own, lowest=None)


def of(settings: ScorerSettings) -> Scorer:
    return _OWN if settings.code else SCORERS[settings.name]
