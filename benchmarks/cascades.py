"""Cascades that end in GPT-4o: a hand-picked pair, all cheaper models, and the best random mix."""

import polars as pl
from tables import markdown, public_table

import confgen
from confgen.evaluation.alternatives import FULL, MIX

FILES = ("mmlu", "medmcqa", "triviaqa")
GAMMAS = (0.9, 0.95)
MINI, LARGE = 2, 7
"""The steps of GPT-4o mini and GPT-4o. The models are in order of price."""
RULES = {"GPT-4o mini first": confgen.Cascade([MINI, LARGE]), "all seven": confgen.Cascade()}


def samples_of(name):
    table = public_table(f"cascade_{name}").filter(pl.col("step") <= LARGE)
    return confgen.read(table, score="logprob", answer="text" if name == "triviaqa" else None)


def measure(name):
    samples = samples_of(name)
    result = confgen.evaluate(samples, GAMMAS, select=RULES)
    others = confgen.evaluate(samples, GAMMAS, splits=2, select="cascade").alternatives
    whole = others.filter(pl.col("rule").str.starts_with(FULL)).row(0, named=True)
    return pl.concat([result.table, others.filter(rule=MIX)], how="diagonal").select(
        "rule",
        "gamma",
        "admissibility",
        file=pl.lit(f"`cascade_{name}`"),
        less=whole["cost"] / pl.col("cost"),
        lost=100 * (whole["accuracy"] - pl.col("accuracy")),
    )


def sections(docs):
    table, names = pl.concat(map(measure, FILES)), [*RULES, MIX]
    means = table.group_by("rule", "gamma").agg(
        pl.col("admissibility", "lost").mean(),
        pl.col("less").log().mean().exp(),
        file=pl.lit("**mean**"),
    )
    rows = pl.concat([table, means], how="diagonal").iter_rows(named=True)
    cells = {
        (one["file"], one["gamma"], one["rule"]): (
            f"**{one['less']:.2f}** / {one['admissibility']:.3f} / {one['lost']:z.2f}"
        )
        for one in rows
    }
    files = [*table["file"].unique(maintain_order=True), "**mean**"]
    lines = [
        [file, gamma, *(cells[file, gamma, name] for name in names)]
        for gamma in GAMMAS
        for file in files
    ]
    return {"cascades": markdown([["file", "γ", *names], *lines])}
