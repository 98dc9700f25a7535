"""One answer that is right when it is given, beside a single sample with the same promise."""

import numpy as np
from tables import markdown, public_table

import confgen

CASES = [
    ("vote_gsm8k_gpt35", "vote", None, (0.8, 0.9)),
    ("vote_medqa_4omini", "vote", None, (0.8,)),
    ("bestof_math", "first", "score", (0.7, 0.8)),
    ("nq_gpt35", "first", "logprob", (0.6, 0.7)),
    ("triviaqa_llama13b", "first", "count_so_far", (0.7, 0.8)),
]


def cell(samples, gamma, select):
    row = confgen.evaluate(samples, gamma, select=select, among_answered=True).table.row(
        0, named=True
    )
    if row["unreachable"] > 0.5:
        return "out of reach"
    missed = f" ({row['unreachable']:.0%} unreachable)" if row["unreachable"] >= 0.01 else ""
    return (
        f"**{1 - row['abstention']:.0%}** / {row['admissibility']:.2f} / {row['calls']:.1f}{missed}"
    )


def sections(docs):
    lines = [
        ["data and rule", "the first sample is right", "γ", "the rule", "one sample and its score"]
    ]
    for name, select, score, gammas in CASES:
        table = public_table(name)
        whole, one = (
            confgen.read(rows, score=score or "score") for rows in (table, table.filter(step=0))
        )
        for gamma in gammas:
            alone = cell(one, gamma, "first") if score and np.ptp(one.scores) else "has no score"
            lines.append([f"`{name}`: {select}", f"{one.labels.mean():.2f}", gamma])
            lines[-1] += [cell(whole, gamma, select), alone]
    return {"among-answered": markdown(lines)}
