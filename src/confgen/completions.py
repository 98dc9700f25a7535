"""A model's reply, and how it is read from a provider's chat completion."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from confgen.answers.replies import LOWEST_LOGPROB, without_reasoning
from confgen.answers.structured import field_spans, output_of

_REFUSED = re.compile(
    r"(?i)content.?(?:filter|policy|exists risk)|invalid_prompt|refusal|safety|prohibited|blocklist"
    r"|recitation|^spii$|^sensitive$|guardrail|data_inspection_failed"
)
_MODERATED = re.compile(
    r"(?i)moderation|flagged|content (?:exists risk|filter|(?:management )?policy)"
)
_BROKEN_OFF = re.compile(r"(?i)error|abort|cancel|insufficient_system_resource|time.?out")


@dataclass(frozen=True)
class Reply:
    """One generation. A user's model may return this in place of a string, to give more.

    >>> confgen.Reply("", tool_calls=[{"name": "add", "arguments": {"a": 1}}]).output
    '{"tool_calls": [{"name": "add", "arguments": {"a": 1}}]}'
    """

    text: str
    logprob: float | None = None
    """Of the answer, without any reasoning, and before temperature."""
    tokens: int = 0
    """All that were generated, the reasoning's too."""
    ended: str = "stop"
    """One of "stop", "length" and "refusal"."""
    first_tokens: dict[str, float] | None = None
    """The log-probabilities of the answer's likeliest first tokens."""
    prompt_tokens: int = 0
    reasoning: str = ""
    """What the provider sent apart from the text. Reasoning within the text stays there."""
    reasoning_tokens: int = 0
    tool_calls: Sequence[Mapping[str, Any]] = ()
    model: str | None = None
    """The model that really answered, if it is known."""
    shares_tokens: bool = False
    """Whether `tokens` is only the mean of a batch."""
    bill: Mapping[str, Any] | None = None
    """The provider's `usage` as if this had been drawn alone, and the other terms of its price."""
    of_fields: Mapping[str, Sequence[float]] | None = None
    """For a JSON answer: the log-probability of each field's value, and its number of tokens."""

    def __post_init__(self) -> None:
        if self.logprob is not None:
            object.__setattr__(self, "logprob", usable(self.logprob))
        if self.first_tokens:
            object.__setattr__(self, "first_tokens", merged(self.first_tokens.items()))

    @property
    def output(self) -> str:
        """What the user gets back: the tool calls if there are any, else the text."""
        return output_of({"tool_calls": list(self.tool_calls)}) or self.text

    @property
    def has_reasoning(self) -> bool:
        return bool(self.reasoning or self.reasoning_tokens or self.said != self.output.strip())

    @property
    def mean_logprob(self) -> float:
        return usable(self.logprob) / self.answer_tokens

    @property
    def answer_tokens(self) -> int:
        return max(self.tokens - self.reasoning_tokens, 1)

    @property
    def said(self) -> str:
        """The output without its reasoning."""
        return without_reasoning(self.output).strip()


class BrokenOff(Exception):
    """The provider did not finish a generation, whatever its status says."""

    def __init__(self, error: Any) -> None:
        self.error = error if isinstance(error, Mapping) else {"message": str(error)}
        super().__init__(self.error.get("message") or str(error))


def usable(logprob: float | None) -> float:
    """One that is no finite number counts as the lowest, in calibration as in production."""
    known = logprob is not None and math.isfinite(logprob)
    return float(logprob or 0) if known else LOWEST_LOGPROB


def merged(tokens: Iterable[tuple[str, float | None]]) -> dict[str, float]:
    """Log-probabilities by text, likeliest first. Tokens that read the same add up."""
    found: dict[str, float] = {}
    for text, logprob in tokens:
        low, high = sorted((usable(logprob), found.get(text, -math.inf)))
        found[text] = high + math.log1p(math.exp(low - high))
    return dict(sorted(found.items(), key=lambda pair: -pair[1]))


def answer_start(pieces: Sequence[str], said: str | None = None) -> int:
    """How many of a reply's tokens come before its answer. `said` is that answer, if known."""
    whole = "".join(pieces)
    answer = without_reasoning(whole)
    if answer == whole and not (said and said in whole):
        return 0
    answer = (said if answer == whole and said else answer).strip()
    return bisect_right(list(accumulate(map(len, pieces))), whole.rfind(answer))


def logprobs_of_fields(
    pieces: Sequence[str], logprobs: Sequence[float]
) -> dict[str, list[float]] | None:
    """Sum the tokens of each value in a JSON answer. None if it has no fields."""
    if not (spans := field_spans("".join(pieces))):
        return None
    ends = list(accumulate(map(len, pieces)))
    places = {name: (bisect_right(ends, a), bisect_left(ends, b) + 1) for name, (a, b) in spans}
    return {name: [sum(map(usable, logprobs[a:b])), b - a] for name, (a, b) in places.items()}


def is_refusal(error: Any, status: int | None = None) -> bool:
    """Whether an error only says that the provider will not answer this prompt."""
    if not isinstance(error, Mapping):
        return False
    moderated = (status or error.get("code")) in (400, 403) and _MODERATED.search(str(error))
    return bool(moderated or any(_REFUSED.search(str(error.get(k))) for k in ("code", "type")))


def replies_of(completion: Mapping[str, Any]) -> list[Reply]:
    """A reply for each choice. Raises `BrokenOff`, and never returns a fragment."""
    if error := completion.get("error"):
        raise BrokenOff(error)
    if not (choices := completion["choices"]):
        raise BrokenOff("The completion has no choices.")
    replies = [_reply(choice, completion, not place) for place, choice in enumerate(choices)]
    if not (usage := completion.get("usage")):
        return replies
    unseen = max(_billed_tokens(usage) - sum(reply.tokens for reply in replies), 0) / len(replies)
    prompt = {name: value for name, value in usage.items() if name.startswith("prompt") and value}
    terms = {name: completion[name] for name in ("created", "service_tier") if completion.get(name)}
    return [
        replace(
            reply, bill=terms | {"usage": prompt | {"completion_tokens": reply.tokens + unseen}}
        )
        for reply in replies
    ]


def _billed_tokens(usage: Mapping[str, Any]) -> int:
    """Count the tokens that were generated. Gemini's thinking shows only in the total."""
    beyond_prompt = (usage.get("total_tokens") or 0) - (usage.get("prompt_tokens") or 0)
    return int(max(usage.get("completion_tokens") or 0, beyond_prompt))


def _reply(choice: Mapping[str, Any], completion: Mapping[str, Any], is_first: bool) -> Reply:
    reason, error = str(choice.get("finish_reason") or "stop"), choice.get("error")
    refused = bool(_REFUSED.search(reason)) or is_refusal(error)
    if not refused and (error or _BROKEN_OFF.search(reason)):
        raise BrokenOff(error or f"The generation was broken off: {reason}.")
    message = {} if refused else choice["message"]
    text, reasoning = _parts(message)
    refused = refused or bool(message.get("refusal"))
    tokens = [] if refused else (choice.get("logprobs") or {}).get("content") or []
    pieces = [one.get("token") or "" for one in tokens]
    start = answer_start(pieces, text if reasoning else None)
    answer = tokens[start:]
    usage, count = completion.get("usage") or {}, len(completion["choices"])
    billed, details = _billed_tokens(usage), usage.get("completion_tokens_details") or {}
    hidden = billed - (usage.get("completion_tokens") or billed)
    unseen = max(details.get("reasoning_tokens") or 0, hidden) // count
    if reasoning and tokens and not unseen:
        unseen = max(billed // count - len(tokens), 0)
    unseen *= not start
    top = answer[0].get("top_logprobs") if answer else None
    return Reply(
        "" if refused else text,
        logprob=sum(usable(one["logprob"]) for one in answer) if answer else None,
        # Some servers' usage counts only one of several choices.
        tokens=len(tokens) + unseen if tokens else billed // count,
        ended="refusal" if refused else "length" if reason in ("length", "max_tokens") else "stop",
        first_tokens=merged((one["token"], one["logprob"]) for one in top) if top else None,
        prompt_tokens=(usage.get("prompt_tokens") or 0) * is_first,
        reasoning=reasoning,
        reasoning_tokens=start + unseen,
        tool_calls=message.get("tool_calls") or (),
        model=completion.get("model") or None,
        shares_tokens=count > 1 and bool(unseen or not tokens),
        of_fields=logprobs_of_fields(pieces[start:], [one["logprob"] for one in answer]),
    )


def _parts(message: Mapping[str, Any]) -> tuple[str, str]:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    return content.strip(), str(message.get("reasoning_content") or message.get("reasoning") or "")
