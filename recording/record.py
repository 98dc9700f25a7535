"""Records the demo's data: `python recording/record.py src/confgen/demo/answers.csv`.

Needs torch and transformers, and about a second of one core for each question.
"""

import csv
import sys
from pathlib import Path

import torch
from questions import questions
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SAMPLES, TEMPERATURE, MAX_TOKENS = 10, 1.3, 6
PROMPT = [
    {"role": "system", "content": "Reply with the answer alone."},
    {"role": "user", "content": "What is the capital of Peru?"},
    {"role": "assistant", "content": "Lima"},
    {"role": "user", "content": "What is 3 plus 4?"},
    {"role": "assistant", "content": "7"},
]


@torch.inference_mode()
def sample(model, tokenizer, question):
    messages = [*PROMPT, {"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    state = model(prompt["input_ids"], logits_to_keep=1)
    cache, logits = state.past_key_values, state.logits[:, -1].float().expand(SAMPLES, -1)
    cache.batch_repeat_interleave(SAMPLES)
    tokens, logprobs = [[] for _ in range(SAMPLES)], torch.zeros(SAMPLES)
    going = torch.ones(SAMPLES, dtype=torch.bool)
    for _ in range(MAX_TOKENS):
        drawn = torch.multinomial((logits / TEMPERATURE).softmax(-1), 1)
        logprobs += going * logits.log_softmax(-1).gather(1, drawn)[:, 0]
        going &= drawn[:, 0] != tokenizer.eos_token_id
        for row in going.nonzero()[:, 0]:
            tokens[row].append(int(drawn[row]))
        if not going.any():
            break
        logits = model(drawn, past_key_values=cache).logits[:, -1].float()
    return zip(tokenizer.batch_decode(tokens), logprobs.tolist(), strict=True)


def main(path):
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(
            ["id", "step", "input", "output", "score", "admissible", "reference", "kind"]
        )
        for name, question, reference, kind in questions():
            for step, (text, logprob) in enumerate(sample(model, tokenizer, question)):
                right = text.strip().rstrip(".").lower() == str(reference).lower()
                row = [name, step, question, text.strip(), round(logprob, 4), int(right)]
                writer.writerow([*row, reference, kind])


if __name__ == "__main__":
    main(sys.argv[1])
