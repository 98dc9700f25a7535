"""`collect` on a local model, beside transformers' batched `generate` on the same questions."""

import tempfile

import torch
from tables import markdown, public_table, seconds

import confgen
from confgen.models.local import pretrained

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS = 32


def ours(questions, samples, tokens):
    task = confgen.Task(
        {"provider": "transformers", "name": MODEL}, budget=samples, sampling={"max_tokens": tokens}
    )
    with tempfile.TemporaryDirectory() as folder:
        confgen.collect(task, questions, f"{folder}/run.db")


def plain(questions, samples, tokens):
    tokenizer, model = pretrained(MODEL, "AutoModelForCausalLM")
    for at in range(0, len(questions), ROWS):
        prompts = tokenizer.apply_chat_template(
            [[{"role": "user", "content": one}] for one in questions[at : at + ROWS]],
            add_generation_prompt=True,
            tokenize=False,
        )
        inputs = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
        with torch.inference_mode():
            model.generate(
                **inputs.to(model.device),
                do_sample=True,
                top_k=None,
                max_new_tokens=tokens,
                num_return_sequences=samples,
            )


def sections(docs):
    questions = public_table("triviaqa_five_systems")["input"].unique(maintain_order=True)
    lines = [["SmolLM2-135M", "`collect`", f"`generate`, {ROWS} questions at a time"]]
    ours(["Hello"], 1, 1)
    for count, samples, tokens in ((128, 1, 8), (64, 1, 64), (32, 5, 16)):
        job = questions[:count].to_list(), samples, tokens
        times = (seconds(lambda work=work, job=job: work(*job), 2) for work in (ours, plain))
        lines.append(
            [f"{count} questions × {samples}, {tokens} tokens", *(f"{t:.1f} s" for t in times)]
        )
    return {"local": markdown(lines)}
