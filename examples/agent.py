"""A small model retries sums until a cheap check is convinced. Needs ".[local]"."""

import random
import re

from transformers import AutoModelForCausalLM, AutoTokenizer

import confgen
from confgen.tasks.agents import Retrying

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")


def attempt(example):
    """Crashes if the model writes no number, which makes a failed item."""
    prompt = tokenizer(f"2 + 5 = 7\n11 + 12 = 23\n{example['input']} =", return_tensors="pt")
    tokens = model.generate(**prompt, do_sample=True, temperature=0.8, max_new_tokens=4)
    written = tokenizer.decode(tokens[0, prompt.input_ids.shape[1] :])
    return {"written": written, "result": int(re.search(r"\d+", written)[0])}


def check(example, trajectory):
    """Parity and a rough size: evidence, though no proof."""
    a, b = map(int, example["input"].split("+"))
    return ((a + b - trajectory["result"]) % 2 == 0) + (trajectory["result"] > max(a, b))


rng = random.Random(0)
pairs = [(rng.randint(2, 15), rng.randint(2, 9)) for _ in range(70)]
sums = [{"input": f"{a} + {b}", "reference": a + b} for a, b in pairs]

task = Retrying(attempt, check, judge="numeric", budget=4, timeout=60, rule={"select": "first"})
confgen.collect(task, sums[:40], "agent.db")
policy = confgen.calibrate(confgen.read("agent.db"), gamma=0.5)
runner = confgen.Runner(policy, task)
answers = [runner.run(example) for example in sums[40:]]

solved = [
    f": {example['reference']}}}" in one.outputs[0]
    for example, one in zip(sums[40:], answers, strict=True)
]
print(policy.promise)
print(
    f"Live: {sum(solved)} of {len(solved)} solved, in {sum(one.calls for one in answers)} attempts."
)
