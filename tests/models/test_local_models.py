"""Decoding, on tiny untrained models of several architectures with a real tokenizer."""

import asyncio
import math

import pytest
from conftest import SMALL_MODEL

import confgen
from confgen.models.model import Request
from confgen.models.settings import Sampling

pytestmark = pytest.mark.model

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
ARCHITECTURES = {
    "llama": {},
    "mistral": {"sliding_window": 8},
    "qwen3_5_text": {"layer_types": ["linear_attention", "full_attention"], "head_dim": 32},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "granitemoehybrid": {
        "layer_types": ["mamba", "attention"],
        "mamba_n_heads": 4,
        "mamba_d_state": 8,
        "mamba_chunk_size": 16,
        "num_local_experts": 2,
    },
}
TEMPLATE = (
    "Answer the question below.\n{% for m in messages %}{{ m.content }}\n{% endfor %}"
    "{% if enable_thinking %}<think>\n{% endif %}"
)


@pytest.fixture
def tiny(needs, tmp_path):
    needs("torch", "transformers")
    import torch
    import transformers

    def save(kind="llama", seed=0):
        tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)
        tokenizer.chat_template = TEMPLATE
        torch.manual_seed(seed)
        config = transformers.AutoConfig.for_model(
            kind, vocab_size=len(tokenizer), **SIZES, **ARCHITECTURES[kind]
        )
        for part in (tokenizer, transformers.AutoModelForCausalLM.from_config(config)):
            part.save_pretrained(tmp_path / kind)
        return str(tmp_path / kind)

    return save


def generate(name, *requests):
    from confgen.models import local

    async def together():
        return await asyncio.gather(*map(local.LocalModel(name).generate, requests))

    with pytest.MonkeyPatch.context() as patch:
        if len(requests) > 1:
            patch.setattr(local, "_PATIENCE", 0.5)  # A busy machine must not split the batch.
        return asyncio.run(together())


def asking(text, seeds=(0,), first_tokens=0, **sampling):
    messages = [{"role": "user", "content": text}]
    return Request(messages, Sampling(**{"max_tokens": 8} | sampling), seeds, True, first_tokens)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_sample_is_the_same_alone_and_in_a_batch_with_other_questions(tiny, kind):
    from confgen.models.local import pretrained

    name, texts = tiny(kind), ["Hi", "What is the capital of Peru, and why?", "Count to five."]
    # Samples that end early leave the batch.
    options = {"stop": ["ing", "er"], "temperature": 0.2}
    passes = []
    pretrained(name, "AutoModelForCausalLM")[1].register_forward_hook(lambda *_: passes.append(1))
    batched = generate(name, *(asking(text, range(3), **options) for text in texts))
    assert len(passes) <= 8 + (kind == "llama")
    assert len({reply.tokens for replies in batched for reply in replies}) > 1
    for text, replies in zip(texts, batched, strict=True):
        for seed, reply in enumerate(replies):
            ((alone,),) = generate(name, asking(text, [seed], **options))
            assert (reply.text, reply.logprob) == (
                alone.text,
                pytest.approx(alone.logprob, abs=0.01),
            )


def forced(name, steps):
    """Make the model give each step's tokens these chances."""
    import torch

    from confgen.models.local import pretrained

    tokenizer, model = pretrained(name, "AutoModelForCausalLM")
    rest = iter(steps)

    def force(_, __, output):
        output.logits = torch.full_like(output.logits, -30)
        for token, chance in next(rest, {tokenizer.eos_token_id: 1}).items():
            output.logits[..., token] = math.log(chance)

    return tokenizer, model.register_forward_hook(force)


def test_reasoning_is_an_option_of_the_template_and_no_part_of_the_likelihood(tiny):
    name = tiny()
    tokenizer, hook = forced(name, [])
    hook.remove()
    (yes,), (no,) = tokenizer.encode("Yes"), tokenizer.encode("No")
    thought = [{token: 0.6, no: 0.4} for token in tokenizer.encode("Hm </think>\n")]
    options = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": True}}

    def reply(**more):
        with forced(name, [*thought, {yes: 0.9, no: 0.1}])[1]:
            return generate(name, asking("Hi", **options | {"max_tokens": 20} | more))[0][0]

    assert (reply().said, reply().logprob) == ("Yes", pytest.approx(math.log(0.9), abs=1e-4))
    assert reply(first_tokens=5).first_tokens["Yes"] == pytest.approx(math.log(0.9), abs=1e-4)
    assert reply(max_tokens=1).said == ""
    assert reply(max_tokens=1, chat_template_kwargs={"enable_thinking": False}).said == "H"


def test_tokens_that_read_the_same_add_up(tiny, monkeypatch):
    name = tiny()
    tokenizer, hook = forced(name, [{100: 0.8, 101: 0.1, 102: 0.1}])
    texts = {100: "Yes", 101: "Yes", 102: "No"}
    monkeypatch.setattr(
        tokenizer,
        "decode",
        lambda ids: "Yes" if ids == [100] else texts.get(str(ids).isdigit() and ids, "?"),
    )
    ((reply,),) = generate(name, asking("Hi", first_tokens=5, temperature=0))
    assert math.exp(reply.first_tokens["Yes"]) == pytest.approx(0.9, abs=1e-4)
    hook.remove()


def test_other_weights_in_the_same_folder_are_another_model(tiny, tmp_path, cli):
    (tmp_path / "qa.toml").write_text(
        "budget = 1\nsampling.max_tokens = 1\n"
        f'model = {{provider = "transformers", name = "{tiny()}"}}'
    )
    confgen.collect(confgen.Task.load(tmp_path / "qa.toml"), ["Hi"], tmp_path / "run.db")
    tiny(seed=1)
    (tmp_path / "q.txt").write_text("Hi\nHo")
    assert "The model behind" in cli("collect", "qa.toml", "q.txt", "-o", "run.db", status=1).stderr
