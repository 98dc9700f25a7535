"""A transformers chat model in this process, on a GPU if there is one."""

import asyncio
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import torch
import transformers

from confgen.completions import Reply
from confgen.identity import fingerprint
from confgen.models import decoding
from confgen.models.failures import TooLong, Unusable
from confgen.models.model import LOCAL_LIMIT, Request

ONE_AT_A_TIME = threading.Lock()
_MOST_ROWS = 256
_MOST_TOKENS = 65_536
"""The most in a batch, with its padding and all that it may generate."""
_PATIENCE = 0.005
"""Seconds that a batch waits for one more call."""


@lru_cache(maxsize=3)
def pretrained(name: str, kind: str) -> tuple[Any, Any]:
    """Load a tokenizer and a model. A stranger's policy may name them, so no code is loaded."""
    transformers.utils.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    device = torch.accelerator.current_accelerator(check_available=True)
    # Without instructions for it, a CPU is many times slower in bfloat16.
    halves = torch._C._has_mkldnn and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    dtype = "auto" if device or halves else torch.float32
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model = getattr(transformers, kind).from_pretrained(
            name, dtype=dtype, trust_remote_code=False, use_safetensors=True
        )
    except (OSError, ValueError) as error:
        raise Unusable(f"Cannot load the model {name!r}: {error}") from None
    return tokenizer, model.to(device or "cpu").eval()


@lru_cache(maxsize=3)
def _identity(name: str) -> str:
    return f"weights {fingerprint(pretrained(name, 'AutoModelForCausalLM')[1])}"


class LocalModel:
    """Decodes the calls that wait at the same time in one batch, with the task's settings alone."""

    def __init__(self, name: str) -> None:
        self.name = name

    async def generate(self, request: Request) -> list[Reply]:
        if others := set(request.sampling.sent()) - decoding.SETTINGS:
            raise Unusable(
                f"{', '.join(sorted(others))} under [sampling] is for servers. A local model takes "
                f"{', '.join(sorted(decoding.SETTINGS))} and seed."
            )
        return await asyncio.wrap_future(_QUEUE.add(_Call(self.name, request)))


@dataclass(eq=False)
class _Call:
    model: str
    request: Request
    replies: Future[list[Reply]] = field(default_factory=Future)
    prompt: list[int] = field(default_factory=list)

    @property
    def settings(self) -> Any:
        return self.model, self.request.sampling, self.request.first_tokens

    def end(self, outcome: list[Reply] | BaseException) -> None:
        if self.replies.done() or not self.replies.set_running_or_notify_cancel():
            return
        if isinstance(outcome, BaseException):
            self.replies.set_exception(outcome)
        else:
            self.replies.set_result(outcome)


class _Queue:
    def __init__(self) -> None:
        self._waiting: list[_Call] = []
        self._lock, self._working = threading.Lock(), False

    def add(self, call: _Call) -> Future[list[Reply]]:
        with self._lock:
            self._waiting.append(call)
            if not self._working:
                self._working = True
                threading.Thread(target=self._work, daemon=True).start()
        return call.replies

    def _work(self) -> None:
        while calls := self._next():
            try:
                with ONE_AT_A_TIME, torch.inference_mode():
                    _answer(calls)
            except Exception as error:
                for call in calls:
                    call.end(error)

    def _next(self) -> list[_Call]:
        """Take the oldest call and those with its settings, once no more are coming in."""
        count = -1
        while count < (count := len(self._waiting)):
            time.sleep(_PATIENCE)
        with self._lock:
            waiting = [call for call in self._waiting if not call.replies.done()]
            self._waiting = [call for call in waiting if call.settings != waiting[0].settings]
            self._working = bool(waiting)
            return [call for call in waiting if call.settings == waiting[0].settings]


_QUEUE = _Queue()


def _answer(calls: list[_Call]) -> None:
    name, sampling = calls[0].model, calls[0].request.sampling
    tokenizer, model = pretrained(name, "AutoModelForCausalLM")
    if not tokenizer.chat_template:
        raise Unusable(f"{name} has no chat template. Use an instruction-tuned model.")
    options = sampling.sent().get("chat_template_kwargs", {})
    for call in calls:
        call.prompt = tokenizer.apply_chat_template(
            call.request.messages, add_generation_prompt=True, **options
        )["input_ids"]
        if len(call.prompt) > getattr(model.config, "max_position_embeddings", len(call.prompt)):
            call.end(
                TooLong(f"The prompt has {len(call.prompt):,} tokens, too many for the model.")
            )
    _decode(sorted(calls, key=lambda call: len(call.prompt)))


def _decode(calls: list[_Call]) -> None:
    """Decode in one batch if that fits and is not mostly padding, or else in halves by length."""
    if not (calls := [call for call in calls if not call.replies.done()]):
        return
    name, request = calls[0].model, calls[0].request
    rows = sum(len(call.request.seeds) for call in calls)
    longest, limit = len(calls[-1].prompt), request.sampling.limit or LOCAL_LIMIT
    fits = rows <= min(_MOST_ROWS, _MOST_TOKENS // (longest + limit))
    padding = sum(longest - len(call.prompt) for call in calls)
    if len(calls) == 1 or (fits and padding <= len(calls) * (longest / 4 + limit)):
        try:
            replies = decoding.decode(
                *pretrained(name, "AutoModelForCausalLM"),
                [(call.prompt, call.request.seeds) for call in calls],
                request,
                lambda: all(call.replies.cancelled() for call in calls),
            )
            for call, own in zip(calls, replies, strict=True):
                call.end([replace(reply, model=_identity(name)) for reply in own])
            return
        except torch.OutOfMemoryError as error:
            if len(calls) == 1:
                calls[0].end(error)
                return
    _decode(calls[: len(calls) // 2])
    _decode(calls[len(calls) // 2 :])
