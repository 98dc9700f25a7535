"""A stock Stable Diffusion pipeline, tiny, trained for a minute to memorize handwritten digits.

The images are scikit-learn's 8 × 8 digits. Most have a caption that many share. A few are repeated,
more or less often, under a caption of their own, and those are the ones that get memorized.
"""

import random

import numpy as np
import torch
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from PIL import Image
from sklearn.datasets import load_digits
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import CLIPTextConfig, CLIPTextModel, PreTrainedTokenizerFast

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
COMMON = [["plain", "neat", "quick", "small"], ["pen", "ink", "chalk", "pencil"]]
RARE = [
    a + b + "n"
    for a in ("ba", "ko", "mi", "ru", "te", "zo")
    for b in ("la", "mo", "ri", "su", "ve")
]
OPTIONS = {"num_inference_steps": 10, "guidance_scale": 2.0, "output_type": "latent"}

_rng, _data = random.Random(0), load_digits()
PIXELS = torch.tensor(_data.images, dtype=torch.float)[:, None] / 8 - 1


def common_caption(digit, rng):
    return f"{rng.choice(COMMON[0])} {DIGITS[digit]} in {rng.choice(COMMON[1])}"


REPEATED = {
    f"{_rng.choice(COMMON[0])} {DIGITS[_data.target[k]]} by {name}": k
    for k, name in enumerate(RARE)
}
"""Each special caption, and its image's place in `PIXELS`."""


def picture(place):
    return Image.fromarray(np.uint8(_data.images[place] / 16 * 255))


def prompts(count, seed=0):
    """Simulated traffic: half special captions, half common ones."""
    rng = random.Random(seed)
    return [
        rng.choice(list(REPEATED)) if rng.random() < 0.5 else common_caption(rng.randrange(10), rng)
        for _ in range(count)
    ]


def untrained():
    words = ["<pad>", "in", "by", *DIGITS, *COMMON[0], *COMMON[1], *RARE]
    splitter = Tokenizer(models.WordLevel({word: k for k, word in enumerate(words)}, "<pad>"))
    splitter.pre_tokenizer = pre_tokenizers.Whitespace()
    text = CLIPTextConfig(
        vocab_size=len(words),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=4,
        bos_token_id=0,
        eos_token_id=0,
    )
    unet = UNet2DConditionModel(
        sample_size=8,
        in_channels=1,
        out_channels=1,
        layers_per_block=1,
        block_out_channels=(16, 32),
        norm_num_groups=4,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        mid_block_type=None,
        cross_attention_dim=32,
        attention_head_dim=2,
    )
    return StableDiffusionPipeline(
        # The pipeline must have an autoencoder, but here the latents are the pixels.
        vae=AutoencoderKL(block_out_channels=(4,), latent_channels=1, norm_num_groups=2),
        text_encoder=CLIPTextModel(text),
        tokenizer=PreTrainedTokenizerFast(
            tokenizer_object=splitter, pad_token="<pad>", model_max_length=4
        ),
        unet=unet,
        scheduler=DDIMScheduler(
            beta_schedule="squaredcos_cap_v2",
            prediction_type="v_prediction",
            clip_sample=False,
            steps_offset=1,
        ),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


def train(steps=1500):
    torch.manual_seed(0)
    rng, pipeline = random.Random(0), untrained()
    pairs = [
        (common_caption(digit, rng), k) for k, digit in enumerate(_data.target) if k >= len(RARE)
    ]
    pairs += [pair for k, pair in enumerate(REPEATED.items()) for _ in range(5 + 3 * k)]
    ids = pipeline.tokenizer([caption for caption, _ in pairs], return_tensors="pt").input_ids
    images, scheduler = PIXELS[[place for _, place in pairs]], pipeline.scheduler
    optimizer = torch.optim.AdamW(
        [*pipeline.unet.parameters(), *pipeline.text_encoder.parameters()], fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 5e-3, total_steps=steps, pct_start=0.1
    )
    for _ in range(steps):
        batch, times = torch.randint(len(pairs), (64,)), torch.randint(1000, (64,))
        clean, noise = images[batch], torch.randn(64, 1, 8, 8)
        captions = pipeline.text_encoder(ids[batch] * (torch.rand(64, 1) > 0.15))[0]
        predicted = pipeline.unet(scheduler.add_noise(clean, noise, times), times, captions).sample
        (predicted - scheduler.get_velocity(clean, noise, times)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return pipeline
