"""A transformers chat model in this process, on a GPU if there is one."""

from __future__ import annotations

import threading
from functools import lru_cache
from typing import Any

import torch
import transformers

from confgen.errors import CallFailed
from confgen.live import threads
from confgen.live.models import Reply, Request, Unusable
from confgen.live.settings import Sampling

MAX_TOKENS = 256
ONE_AT_A_TIME = threading.Lock()


@lru_cache(maxsize=3)
def pretrained(name: str, kind: str) -> tuple[Any, Any]:
    """A tokenizer and a model. The name may come from a stranger's policy, so no code is loaded."""
    transformers.utils.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    device = torch.accelerator.current_accelerator(check_available=True)
    # Without instructions for it, a CPU is many times slower in bfloat16.
    halves = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    dtype = "auto" if device or halves else torch.float32
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model = getattr(transformers, kind).from_pretrained(
            name, dtype=dtype, trust_remote_code=False, use_safetensors=True
        )
    except (OSError, ValueError) as error:
        raise Unusable(f"Cannot load the model {name!r}: {error}") from None
    return tokenizer, model.to(device or "cpu").eval()


class LocalModel:
    """The samples of one call share the prompt's cache, and each has a random stream of its own.

    So a sample is the same, up to rounding, whether it is drawn in a batch or alone. The model's
    own generation settings are not used: only the task's are.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    async def generate(self, request: Request) -> list[Reply]:
        if request.sampling.extra:
            raise Unusable("`extra` under [sampling] is for servers; a local model takes none.")
        replies: list[Reply] = await threads.call(self._generate, request)
        return replies

    def _generate(self, request: Request) -> list[Reply]:
        with ONE_AT_A_TIME, torch.inference_mode():
            tokenizer, model = pretrained(self.name, "AutoModelForCausalLM")
            if not tokenizer.chat_template:
                raise Unusable(f"{self.name} has no chat template. Use an instruction-tuned model.")
            prompt = tokenizer.apply_chat_template(
                request.messages, add_generation_prompt=True, return_tensors="pt"
            )["input_ids"].to(model.device)
            if prompt.shape[1] > getattr(model.config, "max_position_embeddings", prompt.shape[1]):
                raise CallFailed(
                    f"The prompt has {prompt.shape[1]:,} tokens, too many for the model."
                )
            return _decode(tokenizer, model, prompt, request)


def _decode(tokenizer: Any, model: Any, prompt: torch.Tensor, request: Request) -> list[Reply]:
    sampling, count = request.sampling, len(request.seeds)
    ends = {
        tokenizer.eos_token_id,
        *torch.tensor(model.generation_config.eos_token_id or []).flatten().tolist(),
    }
    streams = [torch.Generator().manual_seed(seed) for seed in request.seeds]
    state = model(prompt, logits_to_keep=1)
    cache, logits = state.cache, state.logits[:, -1].float().expand(count, -1)
    cache.batch_repeat_interleave(count)
    first = None
    if request.first_tokens:
        values, ids = logits[0].log_softmax(-1).topk(20)
        first = {
            tokenizer.decode(id): value for id, value in zip(ids, values.tolist(), strict=True)
        }
    tokens: list[list[int]] = [[] for _ in streams]
    logprobs, going = [0.0] * count, list(range(count))
    for left in range(sampling.max_tokens or sampling.max_completion_tokens or MAX_TOKENS, 0, -1):
        drawn = _draw(logits, sampling, [streams[row] for row in going])
        chosen = logits.log_softmax(-1).gather(1, drawn)[:, 0].tolist()
        for row, token, logprob in zip(going, drawn[:, 0].tolist(), chosen, strict=True):
            tokens[row].append(token)
            logprobs[row] += logprob
        kept = [
            place
            for place, row in enumerate(going)
            if tokens[row][-1] not in ends and not _text(tokenizer, tokens[row], sampling)[1]
        ]
        going = [going[place] for place in kept]
        if not going or left == 1:
            break
        if len(kept) < len(drawn):
            cache.batch_select_indices(torch.tensor(kept, device=model.device))
        logits = model(drawn[kept], cache=cache).logits[:, -1].float()
    return [
        Reply(
            _text(tokenizer, tokens[row], sampling)[0],
            logprobs[row],
            len(tokens[row]),
            "length" if row in going else "stop",
            first,
            0 if row else prompt.shape[1],
        )
        for row in range(count)
    ]


def _draw(logits: torch.Tensor, sampling: Sampling, streams: list[torch.Generator]) -> torch.Tensor:
    if sampling.temperature == 0:
        return logits.argmax(-1, keepdim=True)
    chances = (logits / (sampling.temperature or 1)).softmax(-1).cpu().double()
    if sampling.top_p is not None:
        ordered, order = chances.sort(-1, descending=True)
        chances.scatter_(1, order, ordered * (ordered.cumsum(-1) - ordered < sampling.top_p))
    sums = chances.cumsum(-1)
    uniform = torch.stack([torch.rand(1, generator=one, dtype=torch.double) for one in streams])
    return torch.searchsorted(sums, uniform * sums[:, -1:], right=True).to(logits.device)


def _text(tokenizer: Any, tokens: list[int], sampling: Sampling) -> tuple[str, bool]:
    """The text up to the first stop string, and whether there was one."""
    text = tokenizer.decode(tokens, skip_special_tokens=True)
    cuts = [text.index(stop) for stop in sampling.stop or () if stop in text]
    return text[: min(cuts, default=None)].strip(), bool(cuts)
