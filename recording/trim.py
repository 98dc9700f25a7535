"""Keeps the columns and digits that the demo needs: `python recording/trim.py STORE CSV`."""

import sys

import polars as pl

import confgen

PARAMETERS = {"SmolLM2-360M": 0.36, "SmolLM2-1.7B": 1.71}
"""In billions. A call costs in proportion."""

table = confgen.read(sys.argv[1]).to_frame()
columns = ["id", "step", "input", "output", "score", "admissible", "reference", "kind"]
if "stage" in table.columns:
    model = pl.col("stage").str.strip_suffix("-Instruct")
    table = table.with_columns(model=model, cost=model.replace_strict(PARAMETERS))
    columns += ["model", "cost"]
table.select(columns).with_columns(
    pl.col("score").round(4), pl.col("admissible").cast(int)
).write_csv(sys.argv[2])
