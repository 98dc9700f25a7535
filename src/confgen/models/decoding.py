"""Sampling from a transformers model, for several prompts at once.

A prompt's samples share its pass through the model, and each has a random stream of its own. So a
sample is the same, up to rounding, whatever else is in its batch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice, takewhile
from typing import Any

import torch
import transformers

from confgen.answers.replies import without_reasoning
from confgen.completions import Reply, answer_start, logprobs_of_fields, merged
from confgen.models.model import LOCAL_LIMIT, Request
from confgen.models.settings import Sampling

SETTINGS = {"temperature", "top_p", "max_tokens", "max_completion_tokens", "stop"}
SETTINGS |= {"chat_template_kwargs"}
_FIRST_TOKENS = 20


@dataclass
class _Sample:
    opening: str
    """The tag with which the prompt has begun the reasoning, if it has."""
    prompt_tokens: int
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    first_tokens: dict[str, float] | None = None
    ended: str = "length"


def decode(
    tokenizer: Any,
    model: Any,
    prompts: Sequence[tuple[list[int], Sequence[int]]],
    request: Request,
    abandoned: Callable[[], bool],
) -> list[list[Reply]]:
    """Sample a reply for each seed of each prompt, under the settings of `request`."""
    sampling, limit = request.sampling, request.sampling.limit or LOCAL_LIMIT
    listed = torch.tensor(model.generation_config.eos_token_id or []).flatten().tolist()
    ends = {tokenizer.eos_token_id, *listed}
    samples = [
        _Sample(_opening(tokenizer, prompt), 0 if place else len(prompt))
        for prompt, seeds in prompts
        for place in range(len(seeds))
    ]
    streams = (torch.Generator().manual_seed(seed) for _, seeds in prompts for seed in seeds)
    uniform = torch.stack([torch.rand(limit, generator=rng, dtype=torch.double) for rng in streams])
    uniform = uniform.float().to(model.device)
    tensor = partial(torch.tensor, device=model.device)
    state, mask = _read_prompts(model, [prompt for prompt, _ in prompts])
    rows = tensor([row for row, (_, seeds) in enumerate(prompts) for _ in seeds])
    logits, going = state.logits[rows, -1].float(), samples
    for step in range(limit):
        drawn = _draw(logits, sampling, uniform[:, step, None])
        logprobs = logits.log_softmax(-1)
        chosen = zip(drawn[:, 0].tolist(), logprobs.gather(1, drawn)[:, 0].tolist(), strict=True)
        for row, (sample, (token, logprob)) in enumerate(zip(going, chosen, strict=True)):
            sample.tokens.append(token)
            sample.logprobs.append(logprob)
            if request.first_tokens and _has_begun(tokenizer, sample):
                values, top = (part.tolist() for part in logprobs[row].topk(_FIRST_TOKENS))
                sample.first_tokens = merged(zip(map(tokenizer.decode, top), values, strict=True))
            if token in ends or (sampling.stop and _text(tokenizer, sample, sampling.stop)[1]):
                sample.ended = "stop"
        kept = [
            row
            for row, sample in enumerate(going)
            if sample.ended != "stop" and not sample.first_tokens
        ]
        if not kept or step == limit - 1 or abandoned():
            break
        going, drawn, uniform, rows = (
            [going[row] for row in kept],
            drawn[kept],
            uniform[kept],
            rows[kept],
        )
        if rows.tolist() != list(range(len(mask))):
            # The one way to repeat or drop rows that every kind of layer's cache has.
            state.cache.reorder_cache(rows)
            mask, rows = mask[rows], tensor(range(len(rows)))
        mask = torch.nn.functional.pad(mask, (0, 1), value=1)
        places = mask.sum(1, keepdim=True) - 1
        state = model(drawn, attention_mask=mask, position_ids=places, cache=state.cache)
        logits = state.logits[:, -1].float()
    replies = (_reply(tokenizer, sample, sampling) for sample in samples)
    return [list(islice(replies, len(seeds))) for _, seeds in prompts]


def _read_prompts(model: Any, prompts: list[list[int]]) -> tuple[Any, torch.Tensor]:
    """Return the model's state after each prompt, and the mask. A shared start is read once."""
    tensor, cache, shared = partial(torch.tensor, device=model.device), None, 0
    if len(prompts) > 1 and _ignores_gaps(model):
        columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
        shared = len([*takewhile(lambda ids: len(set(ids)) == 1, columns)])
    if shared:
        cache = model(tensor([prompts[0][:shared]]), logits_to_keep=1, use_cache=True).cache
        cache.reorder_cache(tensor([0] * len(prompts)))
    gaps = [[0] * (max(map(len, prompts)) - len(prompt)) for prompt in prompts]
    pairs = list(zip(gaps, (prompt[shared:] for prompt in prompts), strict=True))
    mask = tensor([[1] * shared + gap + [1] * len(own) for gap, own in pairs])
    state = model(
        tensor([gap + own for gap, own in pairs]),
        attention_mask=mask,
        position_ids=(mask.cumsum(1) - 1).clamp(min=0)[:, shared:],
        cache=cache,
        logits_to_keep=1,
        use_cache=True,
    )
    return state, mask


def _ignores_gaps(model: Any) -> bool:
    """Whether padding may stand within a prompt. A window or a convolution would feel it."""
    layers = transformers.DynamicCache(config=model.config).layers
    is_full = all(type(layer) is transformers.DynamicLayer for layer in layers)
    return is_full and bool(getattr(model.config, "rope_parameters", None))


def _draw(logits: torch.Tensor, sampling: Sampling, uniform: torch.Tensor) -> torch.Tensor:
    if sampling.temperature == 0:
        return logits.argmax(-1, keepdim=True)
    chances = (logits / (sampling.temperature or 1)).softmax(-1)
    if sampling.top_p is not None:
        ordered, order = chances.sort(-1, descending=True)
        chances.scatter_(1, order, ordered * (ordered.cumsum(-1) - ordered < sampling.top_p))
    sums = chances.cumsum(-1)
    # Above 0 and at most the total, so that the token found has a chance, however it is rounded.
    return torch.searchsorted(sums, (uniform * sums[:, -1:]).clamp(min=1e-30)).clamp(
        max=sums.shape[1] - 1
    )


def _opening(tokenizer: Any, prompt: list[int]) -> str:
    last_line = "".join(tokenizer.decode(prompt[-8:]).split()[-1:])
    return "" if without_reasoning(f"{last_line}x") else "<think>\n"


def _has_begun(tokenizer: Any, sample: _Sample) -> bool:
    """Say whether the answer has begun. Half of a reasoning tag does not count."""
    said = without_reasoning(_text(tokenizer, sample, ())[0]).strip()
    return bool(said) and not (said[0] in "<[" and len(said) < len("<thinking>"))


@lru_cache(maxsize=3)
def _hidden_tokens(tokenizer: Any) -> frozenset[int]:
    """List the special tokens, except those that mark reasoning."""
    added = tokenizer.added_tokens_decoder.items()
    special = (id for id, token in added if token.special)
    return frozenset(
        id for id in special if without_reasoning(text := f"x{tokenizer.decode(id)}y") == text
    )


def _text(tokenizer: Any, sample: _Sample, stops: Sequence[str]) -> tuple[str, bool]:
    """Decode the text up to the first stop string, and say whether there was one."""
    hidden = _hidden_tokens(tokenizer)
    text = tokenizer.decode([token for token in sample.tokens if token not in hidden])
    cuts = [text.index(stop) for stop in stops if stop in text]
    return (sample.opening + text[: min(cuts, default=None)]).strip(), bool(cuts)


def _reply(tokenizer: Any, sample: _Sample, sampling: Sampling) -> Reply:
    text, start = _text(tokenizer, sample, sampling.stop or ())[0], 0
    if without_reasoning(text) != text:
        start = max(answer_start([sample.opening, *map(tokenizer.decode, sample.tokens)]) - 1, 0)
    pieces = [*map(tokenizer.decode, sample.tokens[start:])] if "{" in text else []
    return Reply(
        text,
        sum(sample.logprobs[start:]),
        len(sample.tokens),
        sample.ended,
        sample.first_tokens,
        sample.prompt_tokens,
        reasoning_tokens=start,
        of_fields=logprobs_of_fields(pieces, sample.logprobs[start:]),
    )
