"""ClariQ's 499 conversations, with each topic's facets as the intents to choose among."""

import polars as pl
from tables import STORES, public_table

import confgen
from confgen.tasks.clarify import Clarifier

MODEL = {"provider": "transformers", "name": "HuggingFaceTB/SmolLM2-360M-Instruct"}


def conversations():
    facets = {}
    for facet in public_table("clariq_facets").iter_rows(named=True):
        facets.setdefault(facet["topic_id"], {})[facet["id"]] = facet["reference"][0]
    whole = public_table("clariq_conversations").filter(
        pl.col("step") == pl.col("step").max().over("id")
    )
    found = []
    for row in whole.iter_rows(named=True):
        request, *turns = (line.partition(": ")[2] or line for line in row["input"].split("\n"))
        found.append(
            {
                "id": row["id"],
                "input": request,
                "exchanges": list(zip(turns[::2], turns[1::2], strict=True)),
                "intents": facets[row["topic_id"]],
                "reference": row["facet_id"],
                "topic": row["topic_id"],
            }
        )
    # Neighbours share a batch, and those of like length need little padding.
    return sorted(found, key=lambda talk: len(str([talk["input"], talk["exchanges"][:2]])))


def collected(store, **options):
    task = Clarifier(MODEL | {"concurrency": 12}, **options)
    confgen.collect(task, conversations(), STORES / store)
    return confgen.read(STORES / store)


def by_intents():
    return collected("clariq-intents.db", scorer="intents")


def self_assessments(samples):
    """Return the model's `clarity` for each item. The last turn answers whatever it scores."""
    scorer = {"name": "clarity", "top_logprobs": 20}
    own = collected("clariq-360M.db", scorer=scorer, budget=3)
    scores = dict(zip(own.ids, own.scores.reshape(-1, 3), strict=True))
    rows = zip(samples.ids, samples.lengths, strict=True)
    return [score for id, length in rows for score in [*scores[id], 0][:length]]
