"""A chatbot that asks until an order is complete, on simulated customers. Needs ".[local]"."""

import random

import confgen
from confgen.tasks.clarify import Chat, Clarifier

MODEL = {"provider": "transformers", "name": "HuggingFaceTB/SmolLM2-135M-Instruct"}
DETAILS = [["a shirt", "a coat", "a hat"], ["in red", "in blue", "in grey"], ["size S", "size L"]]


def customer(rng):
    """Knows three details, and starts by telling from one to all of them."""
    details, told = [rng.choice(options) for options in DETAILS], rng.randint(1, 3)
    labels = [told + turn >= 3 for turn in range(3)]
    return {
        "input": f"I want {' '.join(details[:told])}.",
        "untold": details[told:],
        "labels": labels,
    }


def user(example, messages):
    """Gives one more detail, whatever the question."""
    return [*example["untold"], "That is all.", "That is all."][len(messages) // 2 - 1]


rng = random.Random(0)
customers = [customer(rng) for _ in range(25)]

task = Clarifier(MODEL, user=user, judge="given", budget=3, sampling={"max_tokens": 12})
confgen.collect(task, customers, "clarify.db")
policy = confgen.calibrate(confgen.read("clarify.db"), gamma=0.8)
policy.save("clarify.json")

chat = Chat(policy, task)
turn = chat.reply("I want a hat.")
while turn.kind == "question":  # turn.state is plain JSON: keep it between web requests
    turn = chat.reply("In red, size L.", turn.state)
print(policy.promise, turn.text, sep="\n")
