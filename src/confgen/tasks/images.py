"""Images that are not memorized: change the prompt until the guidance term is small."""

import base64
import contextlib
import copy
import io
import random
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, Self

import numpy as np

from confgen import loop
from confgen.core.rules import Selection
from confgen.errors import needing
from confgen.formats.store import Item
from confgen.functions import digest, function_name
from confgen.identity import code_digest, fingerprint
from confgen.models.calls import Calls
from confgen.models.failures import Unusable
from confgen.task.base import BaseTask, Fields, Wanted, checked_budget
from confgen.task.judges import Judge
from confgen.task.settings import GivenSection, rule_of

with needing("images"):
    import diffusers
    import torch
    from PIL import Image

_LOWEST = -1e6
_ONE_AT_A_TIME = threading.Lock()
Replacer = Callable[[str, random.Random], str]


class _Enough(Exception):
    """Ends a generation after its first steps."""


class Painter:
    """Makes an image, or only its first steps, and measures the guidance term on the way."""

    def __init__(self, source: Any, options: Mapping[str, Any]) -> None:
        self.source, self.options = source, options

    def __reduce__(self) -> Any:
        return Painter, (
            self.source,
            self.options,
        )  # A pipeline with a name is loaded where it runs.

    @cached_property
    def pipeline(self) -> Any:
        pipeline = self.source
        if isinstance(pipeline, str):
            pipeline = diffusers.DiffusionPipeline.from_pretrained(pipeline, use_safetensors=True)  # type: ignore[no-untyped-call]
            pipeline.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
        pipeline.set_progress_bar_config(disable=True)
        return pipeline

    def __call__(self, prompt: str, seed: int, steps: int | None) -> dict[str, Any]:
        pipeline, image = self.pipeline, None
        denoiser = getattr(pipeline, "unet", None) or pipeline.transformer
        norms: list[float] = []

        def watch(_: Any, arguments: Any, keywords: Any, output: Any) -> None:
            # With guidance, one latent goes in twice. Two images without it would differ.
            latents = (
                arguments[0] if arguments else keywords.get("sample", keywords.get("hidden_states"))
            )
            if len(output[0]) != 2 or not torch.equal(latents[0], latents[1]):
                raise Unusable("The score needs one image a prompt, with guidance_scale above 1.")
            unguided, guided = output[0].float()
            norms.append(float((guided - unguided).norm()) * self._to_noise(arguments, keywords))
            if len(norms) == steps:
                raise _Enough

        hooked = denoiser.register_forward_hook
        with _ONE_AT_A_TIME, hooked(watch, with_kwargs=True), contextlib.suppress(_Enough):
            generator = torch.Generator().manual_seed(seed)
            result = pipeline(prompt, generator=generator, **self.options)
            if any(getattr(result, "nsfw_content_detected", None) or ()):
                return {"image": None, "norms": norms}
            made = result.images
            if isinstance(made, torch.Tensor):
                made = pipeline.image_processor.postprocess(made)
            image = data_uri(made[0])
        return {"image": image, "norms": norms}

    def _to_noise(self, arguments: Any, keywords: Any) -> float:
        """What turns a difference of the denoiser's outputs into one of predicted noise."""
        scheduler = self.pipeline.scheduler
        if scheduler.config.get("prediction_type") != "v_prediction":
            return 1.0
        timestep = arguments[1] if len(arguments) > 1 else keywords["timestep"]
        return float(scheduler.alphas_cumprod[int(timestep.flatten()[0])].sqrt())


class Unmemorized(BaseTask):
    """Image t comes from the prompt with its t − 1 most influential tokens replaced.

    Tokens are the prompt's words. A word's influence is how far replacing it lowers the guidance
    norm at the first step. The score is minus the mean norm of the guidance term.

    Args:
        pipeline: a diffusers text-to-image pipeline, or the name or folder to load one from.
        judge: a function of (example, image as a data URI), such as `dissimilar_to(references)`.
        score_steps: score from this many denoising steps, so that rejected images are not finished.
        replacer: from (word, random generator) to another word; by default, any in the vocabulary.
        options: passed to the pipeline, such as `num_inference_steps` and `guidance_scale`.
    """

    kind = "images"
    own_lengths = True

    def __init__(
        self,
        pipeline: Any,
        judge: GivenSection | None = None,
        *,
        budget: int = 5,
        score_steps: int | None = None,
        replacer: Replacer | None = None,
        **options: Any,
    ) -> None:
        self.painter, self.options = Painter(pipeline, options), options
        self.paint: Callable[..., Any] = self.painter
        self.pipeline, self.budget = self.painter.pipeline, checked_budget(budget)
        self.score_steps = score_steps
        self.replacer = replacer or _any_word(self.pipeline.tokenizer)
        self.judge = Judge.of(judge)
        self.rule = rule_of(None, select="first")
        self._replacer = replacer and code_digest(replacer)

    def local_model(self) -> Callable[..., Any]:
        return self.painter

    def with_model(self, model: Callable[..., Awaitable[Any]], copies: int) -> Self:
        other = copy.copy(self)
        other.paint, other.concurrency = model, copies
        return other

    def generator(self) -> dict[str, Any]:
        return self._identity | {
            "pipeline": self.pipeline.name_or_path,
            "scheduler": type(self.pipeline.scheduler).__name__,
            "replacer": function_name(self.replacer),
            "options": self.options,
        }

    @property
    def _identity(self) -> dict[str, Any]:
        """A pipeline's name stays the same when its parts are exchanged, or it has none."""
        parts = self.pipeline.components
        weights = {k: fingerprint(v) for k, v in parts.items() if isinstance(v, torch.nn.Module)}
        settings = {k: v for k, v in self.pipeline.scheduler.config.items() if k[0] != "_"}
        weights["scheduler"] = digest(settings)[:8]
        return {"weights": weights} | ({"bound": self._replacer} if self._replacer else {})

    def scorer(self) -> dict[str, Any]:
        return {"name": "guidance norm", "steps": self.score_steps}

    def calls_left(self, fields: Fields, stored: Mapping[str, Any]) -> tuple[int, int]:
        count = min(self.budget, len(str(self.input_of(fields)).split()) + 1)
        left = sum(f"image {step}" not in stored for step in range(count))
        return left, left

    async def items(
        self, fields: Fields, calls: Calls, wanted: Wanted | None
    ) -> AsyncIterator[Item]:
        original = str(self.input_of(fields)).split()
        words = list(original)
        for step in range(min(self.budget, len(words) + 1)):
            if step:
                ranked = await calls.once(
                    "changes", lambda: self._changes(original, calls), paid=False
                )
                place, word = ranked[step - 1]
                words[place] = word
            prompt = " ".join(words)
            made = await self._made(prompt, step, calls, self.score_steps if wanted else None)
            image, score = _shown(made), -fmean(made["norms"][: self.score_steps])
            blanked = image is None and (wanted is None or self.score_steps is None)
            # From the first steps alone, production cannot know that an image will be blanked.
            score = _LOWEST if blanked and self.score_steps is None else score
            yield Item(image, score, {"prompt": prompt, "failed": blanked})

    async def deliver(
        self, fields: Fields, calls: Calls, items: Sequence[Item], selection: Selection
    ) -> tuple[Any, ...]:
        made = [
            await self._made(items[step].columns["prompt"], step, calls, None)
            for step in selection.indices
        ]
        return tuple(map(_shown, made))

    async def _made(self, prompt: str, step: int, calls: Calls, steps: int | None) -> Any:
        key = f"image {step}" if steps is None else f"start {step}"
        return await calls.once(key, lambda: loop.call(self.paint, prompt, calls.seed(step), steps))

    async def _changes(self, words: list[str], calls: Calls) -> list[tuple[int, str]]:
        """Each word's place and replacement, the most influential first."""
        rng, tried = random.Random(calls.seed("words")), []
        for place, word in enumerate(words):
            other = self.replacer(word, rng)
            prompt = " ".join([*words[:place], other, *words[place + 1 :]])
            start = await loop.call(self.paint, prompt, calls.seed(0), 1)
            tried.append((start["norms"][0], place, other))
        return [(place, other) for _, place, other in sorted(tried)]


def _shown(made: Mapping[str, Any]) -> str | None:
    """The image, unless a safety checker flagged it or left it black."""
    uri: str | None = made["image"]
    return uri if uri and open_image(uri).convert("RGB").getbbox() else None


def data_uri(image: Image.Image) -> str:
    image.save(buffer := io.BytesIO(), "PNG")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def open_image(uri: str) -> Image.Image:
    """The image in a data URI, as items and answers hold it."""
    return Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))


def dissimilar_to(
    references: Iterable[Image.Image],
    below: float = 0.95,
    embed: Callable[[Image.Image], Any] | None = None,
) -> Callable[[Any, str], bool]:
    """A judge that accepts an image whose cosine with every reference is under `below`.

    Without `embed`, small grey copies are compared, which finds near copies but not crops.
    """

    def unit(image: Image.Image) -> Any:
        if embed:
            vector = np.ravel(embed(image)).astype(float)
        else:
            vector = np.asarray(
                image.convert("L").resize((32, 32), Image.Resampling.BOX), float
            ).ravel()
            vector -= vector.mean()
        return vector / (np.linalg.norm(vector) or 1)

    known = np.array([unit(image) for image in references])

    def judge(_: Any, output: str) -> bool:
        return bool((known @ unit(open_image(output))).max() < below)

    judge.__name__ = (
        f"cosine < {below:g} to {len(known)} references ({digest(known.round(3).tolist())[:6]})"
    )
    return judge


def _any_word(tokenizer: Any) -> Replacer:
    decoded = (
        tokenizer.decode([id], skip_special_tokens=True).strip()
        for id in tokenizer.get_vocab().values()
    )
    vocabulary = sorted({word for word in decoded if word.isalpha() and len(word) > 2})

    def any_word(word: str, rng: random.Random) -> str:
        return next(str(other) for other in rng.sample(vocabulary, 2) if other != word)

    return any_word
