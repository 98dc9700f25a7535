"""Keeps the columns and digits that the demo needs: `python recording/trim.py STORE CSV`."""

import sys

import polars as pl

from confgen.tables.table import Table

table = Table.open(sys.argv[1], "score").frame.data
columns = ("id", "step", "input", "output", "score", "admissible", "reference", "kind")
table.select(columns).with_columns(
    pl.col("score").round(4), pl.col("admissible").cast(int)
).write_csv(sys.argv[2])
