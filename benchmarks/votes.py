"""A vote that stops early, beside Adaptive-Consistency and ESC on the same splits."""

from collections import Counter

import numpy as np
import polars as pl
from adaptive_consistency import AC
from tables import DATA, markdown, public, seconds

import confgen
from confgen.evaluation.baselines import FIXED, MIX

FILES = [
    *("gsm8k_4omini", "medqa_4omini", "math500_gptoss", "math500_phi4"),
    *("gsm8k_gpt35", "mathqa_gpt35", "dates_codex", "letters_gpt35"),
]
GAMMAS, BUDGET, WINDOW = (0.95, 0.98, 0.99, 0.995), 40, 5
ADAPTIVE = "Adaptive-Consistency"


def winner(answers):
    """The step of the earliest item with the most common answer. −1 is no answer."""
    counts = Counter(one for one in answers if one >= 0).most_common(1)
    return answers.index(counts[0][0]) if counts else 0


def adaptive(answers):
    """Like each peer, it returns the step that it picks, the calls and the rounds."""
    rule = AC(max_gens=BUDGET)
    for count in range(1, BUDGET + 1):
        given = [one for one in answers[:count] if one >= 0]
        if given and rule.should_stop(given):
            break
    return winner(answers[:count]), count, count


def early_stopping(answers):
    for end in range(WINDOW, BUDGET + 1, WINDOW):
        if len(set(answers[end - WINDOW : end])) == 1 and answers[end - 1] >= 0:
            return end - 1, end, end // WINDOW
    return full(answers)[0], BUDGET, BUDGET // WINDOW


def full(answers):
    return winner(answers), BUDGET, 1


def rounds(policy, answers, key):
    growing, count = policy.start(key=key), 0
    while steps := growing.wanted:
        count += 1
        for step in steps:
            growing.add(None if answers[step] < 0 else f"answer {answers[step]}")
    return count


def measure(name):
    samples = confgen.read(DATA / f"vote_{name}.parquet")
    tokens = "tokens" if samples.columns.has("tokens") else None
    result = confgen.evaluate(samples, GAMMAS, select={"vote": "vote"}, cost=tokens)
    plan, everyone = result.comparison.plan, np.arange(len(samples))
    tested = sum(plan.split(number)[0].astype(int) for number in range(plan.splits))
    answers, labels = (one.reshape(-1, BUDGET) for one in (samples.answers, samples.labels))
    lists, rows = answers.tolist(), result.table.to_dicts()
    for row in rows:
        row["rounds"] = 1.0
        if row["rule"] == "vote":
            policy = confgen.calibrate(samples, row["gamma"], select="vote")
            row["rounds"] = np.mean([rounds(policy, one, key) for key, one in enumerate(lists)])
    winners = answers[everyone, [*map(winner, lists)]]
    for rule, peer in {ADAPTIVE: adaptive, "ESC": early_stopping, "full vote": full}.items():
        step, calls, waits = np.array([*map(peer, lists)]).T
        own = {
            "admissibility": answers[everyone, step] == winners,
            "accuracy": labels[everyone, step],
            "calls": calls,
            "rounds": waits,
        }
        if tokens:
            spent = samples.columns.numbers(tokens).reshape(-1, BUDGET).cumsum(axis=1)
            own["cost"] = spent[everyone, calls - 1]
        rows.append({"rule": rule} | {k: np.average(v, weights=tested) for k, v in own.items()})
    whole = rows[-1]
    return pl.DataFrame(rows, infer_schema_length=None).select(
        "rule",
        "gamma",
        "calls",
        "admissibility",
        "rounds",
        file=pl.lit(name),
        lost=100 * (whole["accuracy"] - pl.col("accuracy")),
        tokens=whole["cost"] / pl.col("cost") if tokens else pl.lit(None, pl.Float64),
    )


def named(rule, gamma):
    return rule if gamma is None else f"{'`vote`' if rule == 'vote' else rule}, γ = {gamma}"


def summary(table):
    means = table.group_by("rule", "gamma", maintain_order=True).agg(
        pl.col("calls", "tokens").log().mean().exp(),
        pl.col("admissibility", "lost", "rounds").mean(),
        fewer=(BUDGET / pl.col("calls")).filter(pl.col("tokens").is_not_null()).log().mean().exp(),
    )
    header = ["rule", "calls", "times fewer", "the full vote's answer", "accuracy lost, points"]
    lines = [[*header, "rounds", "times fewer calls / tokens, four files"]]
    for row in means.filter(pl.col("rule") != MIX).iter_rows(named=True):
        figures = (
            f"{row['calls']:.1f}|{BUDGET / row['calls']:.2f}|{row['admissibility']:.3f}|"
            f"{row['lost']:z.2f}|{row['rounds']:.1f}|{row['fewer']:.1f} / {row['tokens']:.1f}"
        )
        lines.append([named(row["rule"], row["gamma"]), *figures.split("|")])
    return markdown(lines)


def by_file(table):
    rules = [("vote", 0.98), ("vote", 0.99), ("vote", 0.995), (ADAPTIVE, None), ("ESC", None)]
    cells = {
        (row["file"], row["rule"], row["gamma"]): f"{row['calls']:.1f} / {row['admissibility']:.3f}"
        for row in table.iter_rows(named=True)
    }
    lines = [[f"`{name}`", *(cells[name, *rule] for rule in rules)] for name in FILES]
    return markdown([["`vote_…`", *(named(*rule) for rule in rules)], *lines])


def best_of():
    result = confgen.evaluate(public("bestof_math", "score"), 0.95, select="first", require="same")
    whole = result.alternatives.row(-1, named=True)
    rows = [*result.table.filter(pl.col("rule") != MIX).iter_rows(named=True), whole]
    names = ["`first` with `same`", FIXED, "best of all 16"]
    lines = [
        [name, f"{row['calls']:.2f}", f"{row['admissibility']:.3f}", f"{row['accuracy']:.3f}"]
        for name, row in zip(names, rows, strict=True)
    ]
    return markdown([["rule", "calls", "the full run's answer", "accuracy"], *lines])


def speed():
    rng = np.random.default_rng(0)
    answers = rng.geometric(rng.beta(2, 0.7, (10**5, 1)), (10**5, BUDGET))
    texts = answers.astype(str)
    policy = confgen.calibrate(confgen.Samples(answers=texts), 0.99, select="vote")
    steps = np.c_[rng.random((500, 1)), np.zeros(500)]
    same = np.c_[steps[:, 0] > rng.random(500) ** 3, np.ones(500)].astype(str)
    cascade = confgen.calibrate(confgen.Samples(steps, answers=same), 0.95, select="cascade")

    def decide(policy, sequences):
        """The mean seconds that `add` takes."""
        started = [(policy.start(key=key), one) for key, one in enumerate(sequences)]
        taken = []

        def work():
            for growing, items in started:
                for item in items:
                    taken.append(item)
                    if not growing.add(item):
                        break

        return seconds(work, 1) / len(taken)

    took = seconds(lambda: confgen.calibrate(confgen.Samples(answers=texts), 0.99, select="vote"))
    each = [
        decide(policy, texts[:2000].tolist()),
        decide(cascade, [[("a", one), ("b", 0)] for one in rng.random(2000)]),
    ]
    lines = [
        ["calibrate a vote on 10⁵ examples of 40 answers", f"{took:.2f} s"],
        ["decide after an item: vote / cascade", " / ".join(f"{1e3 * s:.3f} ms" for s in each)],
    ]
    return markdown([["job, on simulated data", "measured"], *lines])


def sections(docs):
    table = pl.concat(map(measure, FILES))
    return {
        "votes": summary(table),
        "votes-by-file": by_file(table),
        "best-of": best_of(),
        "one-answer-speed": speed(),
    }
