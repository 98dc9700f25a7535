"""Retrieval that keeps the passage with the answer, by a real embedding model. Needs ".[local]"."""

import csv
import random
from pathlib import Path

import confgen
from confgen.tasks.passages import Passages

with Path(__file__).with_name("questions.csv").open(encoding="utf-8") as file:
    rows = [row for row in csv.DictReader(file) if "capital" in row["input"]]
facts = [f"{row['reference']} is a large city, and a seat of government." for row in rows]
rng, queries = random.Random(0), []
for row, fact in zip(rows, facts, strict=True):
    passages = rng.sample([fact, *rng.sample([other for other in facts if other != fact], 7)], 8)
    queries.append(
        {"input": row["input"], "passages": passages, "labels": [p == fact for p in passages]}
    )

task = Passages(scorer="embedding", judge="given")
confgen.collect(task, queries, "passages.db")
policy = confgen.calibrate(confgen.read("passages.db"), gamma=0.8)

passages = ["Rome is a large city, and a seat of government.", "Penguins cannot fly."]
kept = confgen.Runner(policy, task).run(
    {"input": "What is the capital of Italy?", "passages": passages}
)
print(policy.promise, kept.outputs, sep="\n")
