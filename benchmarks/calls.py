"""Model calls, set size and achieved admissibility of each rule, on the same splits."""

from dataclasses import dataclass

import clm
import numpy as np
import polars as pl
from matplotlib import rc_context
from matplotlib.figure import Figure
from tables import markdown, public

import confgen
from confgen import Auto, Prefix
from confgen.evaluation import plots
from confgen.evaluation.baselines import FIXED, MIX

SPLITS = 600
"""Five times the usual 120, which leave the ratios uncertain by about 0.01."""


@dataclass(frozen=True)
class Case:
    name: str
    score: str
    gammas: tuple[float, ...]
    more: Auto | None
    """What else `auto` may use. Columns that look ahead are left out."""

    def samples(self):
        return public(self.name, self.score)


CASES = [
    Case("triviaqa_llama13b", "count_so_far", (0.6, 0.7), Auto(answers=True)),
    Case("nq_gpt35", "logprob", (0.5, 0.55, 0.58), Auto(["mean_logprob"])),
    Case("triviaqa_gpt35_scores", "verbalized_confidence", (0.83, 0.86), None),
]
COLUMNS = ["rule", "gamma", "admissibility", "calls", "size", "unreachable"]


def arrays(samples):
    """Qualities that are not negative, labels, and outputs as numbers (None without text)."""
    scores = samples.scores.reshape(len(samples), -1)
    answers = None
    if samples.columns.has("output"):
        answers = np.unique(samples.columns.values("output").astype(str), return_inverse=True)[1]
        answers = answers.reshape(scores.shape)
    quality = np.exp(scores) if scores.min() < 0 else scores
    return quality, samples.labels.reshape(scores.shape) > 0, answers


def rows_of(name, gammas, results):
    """Table rows from results by [split, γ, (admissibility, calls, size)]."""
    rows = []
    for gamma, seen in zip(gammas, np.swapaxes(results, 0, 1), strict=True):
        made = seen[~np.isnan(seen[:, 0])]
        means = made.mean(axis=0).tolist() if len(made) else [None] * 3
        rows.append([name, gamma, *means, 1 - len(made) / len(seen)])
    return pl.DataFrame(
        rows, [(c, pl.String if c == "rule" else pl.Float64) for c in COLUMNS], orient="row"
    )


def oracle(labels, gamma):
    """Knows the labels: goes on only where a right answer is nearest, and returns just that."""
    needed = np.sort(labels.argmax(axis=1)[labels.any(axis=1)])[: int(np.ceil(gamma * len(labels)))]
    return max(len(needed) / len(labels), labels[:, 0].mean()), 1 + needed.sum() / len(labels), 1


def measure(case):
    samples = case.samples()
    quality, labels, answers = arrays(samples)
    distinct = answers is not None

    def evaluate(data, select, **options):
        return confgen.evaluate(data, case.gammas, select=select, splits=SPLITS, **options)

    rules = {"auto": Prefix("auto", distinct=distinct), "running max": Prefix(distinct=distinct)}
    if case.more:
        rules["auto, more features"] = Prefix(case.more, distinct=distinct)
    main = evaluate(samples, rules)
    positive = confgen.Samples(quality, labels, outputs=answers, ids=samples.ids)
    sums = {
        "running sum": Prefix("sum", distinct=distinct),
        "prefix-top": confgen.PrefixTop(distinct=distinct),
    }
    confident = {
        "auto, confidence 0.95": rules["auto"],
        "running max, confidence 0.95": rules["running max"],
    }
    others = [evaluate(positive, sums), evaluate(samples, confident, confidence=0.95)]
    parts = [
        main.table,
        *(one.table.filter(pl.col("rule").is_in(one.comparison.compared)) for one in others),
    ]
    parts = [part.select(COLUMNS) for part in parts]
    splits = [main.comparison.plan.split(number) for number in range(SPLITS)]
    for stop in clm.STOPS:
        table = clm.outcomes(quality, labels, answers, stop)
        results = [clm.run(table, tested, case.gammas, rng) for tested, rng in splits]
        parts.append(rows_of(f"CLM, {stop}", case.gammas, np.array(results)))
    ideal = [[oracle(labels[tested], gamma) for gamma in case.gammas] for tested, _ in splits]
    parts.append(rows_of("oracle", case.gammas, np.array(ideal)))
    return pl.concat(parts).with_columns(data=pl.lit(case.name))


def by_data(table):
    text = []
    for case in CASES:
        lines = [["rule", *(f"γ = {gamma}" for gamma in case.gammas)]]
        for rows in table.filter(data=case.name).partition_by("rule"):
            lines.append([rows["rule"][0], *map(cell, rows.iter_rows(named=True))])
        text += [f"`{case.name}`, scored by `{case.score}`:", markdown(lines)]
    return "\n\n".join(text)


def cell(row):
    if row["calls"] is None:
        return "unreachable"
    missed = f" ({row['unreachable']:.0%} unreachable)" if row["unreachable"] >= 0.005 else ""
    return f"**{row['calls']:.2f}** / {row['size']:.2f} / {row['admissibility']:.3f}{missed}"


def ratios(table):
    def calls(rule):
        return table.filter(rule=rule)["calls"].to_numpy()

    clm_best = np.min([calls(f"CLM, {stop}") for stop in clm.STOPS], axis=0)
    rows = {
        rule: calls(rule) / calls("auto") for rule in ("running max", "running sum", FIXED, MIX)
    }
    rows["CLM's best rule for each row"] = clm_best / calls("auto")
    rows["the same, with `confidence=0.95`"] = clm_best / calls("auto, confidence 0.95")
    lines = [["times fewer calls than", "over the seven rows", "in the worst"]]
    for rule, ratio in rows.items():
        lines.append([rule, f"{np.exp(np.log(ratio).mean()):.2f}", f"{ratio.min():.2f}"])
    return markdown(lines)


def equal_admissibility(table):
    """Pruned sets against CLM's, with γ set to what CLM achieved."""
    samples = CASES[0].samples()
    select = {"pruned": Prefix(Auto(answers=True, prune=True), distinct=True)}
    theirs = table.filter(pl.col("rule").str.starts_with("CLM"), data=CASES[0].name)
    lines = [["baseline", "its γ", "CLM", "auto, pruned"]]
    for row in theirs.iter_rows(named=True):
        ours = confgen.evaluate(
            samples, round(row["admissibility"], 3), select=select, splits=SPLITS
        )
        lines.append([row["rule"], row["gamma"], cell(row), cell(ours.table.row(0, named=True))])
    return markdown(lines)


def small_sets():
    """Other scores, with up to 500 examples: `auto`'s calls over those of the best simple rule."""
    rng = np.random.default_rng(0)
    sources = [
        ("triviaqa_llama13b", "count_so_far"),
        ("bestof_math", "score"),
        ("nq_gpt35", "mean_logprob"),
        ("nq_gpt35", "logprob"),
        ("triviaqa_gpt35_scores", "verbalized_confidence"),
    ]
    lines = [["examples", "20% of the way", "50%", "70%"]]
    for name, score in sources:
        whole = public(name, score)
        samples = whole.take(rng.permutation(len(whole))[:500])
        labels = samples.labels.reshape(len(samples), -1)
        gammas = np.interp(
            [0.2, 0.5, 0.7], [0, 1], [labels[:, 0].mean(), labels.max(axis=1).mean()]
        ).round(3)
        rules = {rule: Prefix(rule) for rule in ("auto", "max", "sum", "count")}
        calls = confgen.evaluate(samples, gammas, select=rules, splits=SPLITS)["calls"].to_numpy()
        own, *simple = calls[:12].reshape(4, 3)
        lines.append(
            [
                f"{len(samples)} of `{name}`, `{score}`",
                *(f"{ratio:.2f}" for ratio in own / np.min(simple, axis=0)),
            ]
        )
    return markdown(lines)


def plot(path):
    ranges = [(0.5, 0.76), (0.47, 0.59), (0.8, 0.865)]
    looks = {
        "running max": {"color": plots.COLOURS[1], "marker": "s"},
        FIXED: {"color": plots.GREY, "linestyle": "--"},
        MIX: {"color": plots.GREY, "linestyle": ":"},
        "auto": {"color": plots.COLOURS[0], "marker": "o"},
    }
    titles = ["TriviaQA, LLaMA-13B", "NQ, GPT-3.5", "TriviaQA, GPT-3.5"]
    with rc_context(plots.STYLE):
        figure = Figure(figsize=(9, 3), layout="constrained")
        for axes, case, ends, title in zip(
            figure.subplots(1, 3), CASES, ranges, titles, strict=True
        ):
            select = {"auto": Prefix("auto"), "running max": Prefix()}
            gammas = np.linspace(*ends, 9).round(3)
            table = confgen.evaluate(case.samples(), gammas, select=select, splits=120).table
            for name, look in looks.items():
                axes.plot(*table.filter(rule=name)["gamma", "calls"], label=name, **look)
            axes.set(title=title, xlabel="target γ", ylim=(0, None))
        figure.axes[0].set_ylabel("model calls per question")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
        figure.savefig(path, dpi=130)


def sections(docs):
    table = pl.concat(map(measure, CASES))
    plot(docs / "images" / "calls.png")
    return {
        "ratios": ratios(table),
        "calls": by_data(table),
        "sets": equal_admissibility(table),
        "small-sets": small_sets(),
    }
