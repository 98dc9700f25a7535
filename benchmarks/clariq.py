"""ClariQ's conversations, scored by `Clarifier` on a local model."""

import random

import polars as pl
from tables import STORES, public_table

import confgen
from confgen.tasks.clarify import Clarifier

MODEL = {"provider": "transformers", "name": "HuggingFaceTB/SmolLM2-1.7B-Instruct"}
PER_TOPIC = 2


def conversations():
    """A seeded few of each topic's conversations. Their labels follow a rule."""
    whole = public_table("clariq_conversations").filter(pl.col("step") == 3).sort("topic_id", "id")
    rng, found = random.Random(0), []
    for topic in whole.partition_by("topic_id"):
        for row in rng.sample(topic.to_dicts(), min(PER_TOPIC, len(topic))):
            request, *turns = (line.partition(": ")[2] or line for line in row["input"].split("\n"))
            found.append(
                {
                    "id": row["id"],
                    "input": request,
                    "exchanges": list(zip(turns[::2], turns[1::2], strict=True)),
                    "labels": [step >= row["clarification_need"] - 1 for step in range(4)],
                    "topic": row["topic_id"],
                }
            )
    # Neighbours share a batch, and those of like length need little padding.
    return sorted(found, key=lambda one: len(str([one["input"], one["exchanges"][:2]])))


def scored():
    task = Clarifier(MODEL | {"concurrency": 12}, judge="given")
    confgen.collect(task, conversations(), STORES / "clariq-1.7B.db")
    return confgen.read(STORES / "clariq-1.7B.db")
