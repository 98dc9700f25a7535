"""The table and the plot on each page of docs/tasks/."""

import contextlib
import copy
import runpy
import sys

import clariq
import numpy as np
from matplotlib.figure import Figure
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from tables import ROOT, STORES, markdown, public

import confgen
from confgen import First, Prefix
from confgen.evaluation.baselines import FIXED, MIX
from confgen.evaluation.cells import cells
from confgen.evaluation.comparison import Comparison
from confgen.evaluation.results import Evaluation
from confgen.tasks.agents import Retrying
from confgen.tasks.forest import PrunedForestClassifier, forest_samples
from confgen.tasks.images import open_image
from confgen.tasks.passages import by_rank

IMAGES = ROOT / "docs" / "images"
sys.path.append(str(ROOT / "examples"))


def compared(rules, gammas, splits, **shared):
    """Rules that each have their own samples and options, and the first one's baselines.

    All of them meet the same splits.
    """
    trials, baselines = {}, None
    for name, (samples, options) in rules.items():
        one = confgen.evaluate(samples, gammas, splits=splits, **shared | options).comparison
        gammas = [float(guarantee.gamma) for guarantee in one.guarantees]
        trials[name] = one.main
        baselines = baselines or {key: one.trials[key] for key in (FIXED, MIX) if key in one.trials}
    comparison = Comparison(trials | baselines, tuple(rules), one.guarantees)
    return Evaluation(comparison, comparison.table)


def tabled(rules, gammas, **shared):
    return markdown(cells(compared(rules, gammas, 2000, **shared).table, "rule"))


def shown(name, rules, gammas, cost, **shared):
    """Draws the plot, and returns the table for a few targets."""
    sweep = compared(rules, None, 300, **shared)
    sweep.plot("admissibility", cost).savefig(IMAGES / f"{name}.png", dpi=90)
    samples = sweep.comparison.main.samples
    auroc = roc_auc_score(samples.labels, samples.scores)
    return f"{tabled(rules, gammas, **shared)}\n\nThe score's AUROC is {auroc:.2f}."


def with_scores(samples, scores):
    other = copy.copy(samples)
    other.scores = np.array(scores, float)
    return other


def ranked(samples):
    each = np.split(samples.scores, samples.offsets[1:-1])
    return with_scores(samples, np.concatenate([by_rank(scores) for scores in each]))


def mix_of_best(samples):
    """Scores by which a threshold keeps the k or the k + 1 best items, at random."""
    draws = np.random.default_rng(0).random(len(samples))
    return with_scores(samples, ranked(samples).scores + draws.repeat(samples.lengths))


def example(name):
    with contextlib.chdir(STORES):
        return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def images():
    made = example("images")
    digits, runner = made["digits"], confgen.Runner(made["policy"], made["task"])
    stored = confgen.read(STORES / "images.db")
    plain = dict(
        zip(stored.per_example("input"), stored.columns.values("output")[::5], strict=True)
    )
    captions = [caption for caption in digits.REPEATED if caption in plain][-8:]
    figure = Figure(figsize=(9.6, 3.7), layout="constrained")
    grid = figure.subplots(3, 8, subplot_kw={"xticks": [], "yticks": []})
    for column, caption in zip(grid.T, captions, strict=True):
        pictures = (open_image(uri) for uri in (plain[caption], runner.run(caption).outputs[0]))
        for axes, picture in zip(
            column, (digits.picture(digits.REPEATED[caption]), *pictures), strict=True
        ):
            axes.imshow(picture, cmap="gray_r")
        column[0].set_title(caption.replace(" by", "\nby"), fontsize=9)
    for axes, label in zip(
        grid[:, 0], ("training\nimage", "plain\ngeneration", "policy's\nchoice"), strict=True
    ):
        axes.set_ylabel(label, fontsize=9)
    figure.savefig(IMAGES / "memorized.png", dpi=90)
    return {
        "images": shown("images", {"first (default)": (stored, {})}, [0.6, 0.7, 0.8], "calls"),
        "blind": blind(stored, made["task"]),
    }


def blind(samples, task):
    """Against replacing words without a look at any score, which starts only one image."""
    lines = [["rule", "γ", "achieved", "words replaced", "denoising steps"]]
    whole, words = task.options["num_inference_steps"], len(samples.per_example("input")[0].split())
    labels = samples.labels.reshape(len(samples), -1)
    # Enforcing would have the baseline overshoot, since one more word can bring a copy back.
    mixed = {"select": First("mix", "keep"), "monotone": "assume"}
    rules = {"first (default)": ({}, task.score_steps), "k words, random mix": (mixed, 0)}
    for name, (options, steps) in rules.items():
        for gamma in (0.6, 0.7, 0.8):
            seen = []
            for seed in range(500):
                fit, test = train_test_split(
                    range(len(samples)), test_size=1 / 3, random_state=seed
                )
                policy = confgen.calibrate(samples.take(fit), gamma, seed=seed, **options)
                picks = policy.apply(samples.take(test), keys=[f"{seed} {at}" for at in test])
                step = picks.picked.reshape(len(test), -1).argmax(axis=1)
                spent = whole + steps * picks.used + words * (picks.used > 1)
                seen.append([labels[test, step].mean(), step.mean(), spent.mean()])
            good, replaced, spent = np.mean(seen, axis=0)
            lines.append([name, gamma, f"{good:.3f}", f"{replaced:.2f}", f"{spent:.1f}"])
    return markdown(lines)


def clarify():
    samples = clariq.scored()
    said = [
        sum(len(line.split()) - 1 for line in talk.split("\n")[::2])
        for talk in samples.columns.values("input")
    ]
    labels = samples.labels.reshape(-1, 4)
    rules = {
        "sum (default)": (samples, {}),
        "max": (samples, {"select": First("max", "keep")}),
        "user's words": (with_scores(samples, said), {"select": First("max", "keep")}),
    }
    table = shown("clarify", rules, [0.7, 0.8, 0.9], "calls", cluster="topic")
    scores, turns = samples.scores.reshape(-1, 4), np.tile(range(4), len(samples))
    within = ", ".join(f"{roc_auc_score(labels[:, at], scores[:, at]):.2f}" for at in range(3))
    return (
        f"{table} The turn's number alone has {roc_auc_score(samples.labels, turns):.2f}.\n"
        f"Within each of the first three turns, the score has {within}."
    )


def forest():
    lines = [["data", "rule", "trees used", "at least 30 right", "accuracy", "unreachable"]]
    for name in ("digits", "breast_cancer"):
        inputs, classes = getattr(datasets, f"load_{name}")(return_X_y=True)
        seen = {}
        for seed in range(100):
            x_train, x, y_train, y = train_test_split(
                inputs, classes, train_size=0.5, random_state=seed
            )
            whole = RandomForestClassifier(100, random_state=seed).fit(x_train, y_train)
            votes = np.column_stack([tree.predict(x[100:]) for tree in whole.estimators_])
            for rule, picked in picked_trees(whole, x, y):
                counts = [(picked & (votes == at)).sum(axis=1) for at in whole.classes_]
                right = (picked & (votes == y[100:, None])).sum(axis=1)
                seen.setdefault(rule, []).append(
                    np.mean([picked.sum(axis=1), right >= 30, np.argmax(counts, 0) == y[100:]], 1)
                )
        for rule, rows in seen.items():
            trees, *shares = np.mean(rows, axis=0)
            shares = (f"{share:.3f}" for share in shares)
            lines.append([name, rule, f"{trees:.1f}", *shares, f"{100 - len(rows)}%"])
        if name == "digits":
            rules = {one: (forest_samples(whole, x, y, one), {}) for one in ("agreement", "leaf")}
            gammas = np.arange(70, 96, 5) / 100
            options = {"select": "top", "require": "at-least:30", "test_share": 8 / 9}
            sweep = compared(rules, gammas, 200, **options)
            sweep.plot("admissibility", "size").savefig(IMAGES / "forest.png", dpi=90)
    return markdown(lines)


def picked_trees(whole, x, y):
    """Each rule that reaches the target on the first 100 inputs, with its picks for the rest."""
    for scorer in ("agreement", "leaf"):
        with contextlib.suppress(confgen.Unreachable):
            pruned = PrunedForestClassifier(whole, 30, 0.9, scorer).fit(x[:100], y[:100])
            yield scorer, pruned.select_trees(x[100:])
    with contextlib.suppress(confgen.Unreachable):
        samples = forest_samples(whole, x[:100], y[:100])
        policy = confgen.calibrate(samples, 0.9, select=Prefix("count"), require="at-least:30")
        picks = policy.apply(forest_samples(whole, x[100:], y[100:]))
        yield FIXED, picks.picked.reshape(-1, 100)
    yield "whole forest", np.ones((len(x) - 100, 100), bool)


def agents():
    found = {}
    default = Retrying(str, max).rule.build().selector
    for name, samples, gammas in (
        ("tau-bench", public("taubench_airline_gpt4o", "neg_messages"), [0.45, 0.55]),
        ("terminal-bench", public("terminalbench20_gpt55", "neg_seconds"), [0.8, 0.85]),
    ):
        rules = {"prefix (default)": (samples, {"select": default})}
        if name == "tau-bench":
            rules["first"] = samples, {"select": "first"}
        found[name] = shown(name, rules, gammas, "calls")
    found["one-attempt"] = tabled({"first": (samples, {"select": "first"})}, [0.75, 0.8, 0.85])
    runs = public("whowhen_error_steps", "message_chars")
    rules = {
        "span": (runs, {"select": "span"}),
        MIX: (runs, {"select": Prefix("mix"), "trust_lengths": True}),
    }
    return found | {"errors": shown("errors", rules, [0.7, 0.8, 0.9], "size")}


def claims():
    samples = public("claims_gpt4", "frequency")
    rules = {"filter (default)": (samples, {}), "best k, random mix": (mix_of_best(samples), {})}
    return {
        "claims": shown("claims", rules, [0.7, 0.8, 0.85], "size", select="filter", require="all"),
        "most-claims": tabled(rules, [0.8, 0.9], select="filter", require="precision:0.8"),
    }


def passages():
    papers = public("summ_scitldr", "gemini20_flash_lite")
    rules = {
        "cover, ranked (default)": (ranked(papers), {}),
        "cover, by score": (papers, {}),
        "best k, random mix": (mix_of_best(papers), {}),
    }
    return shown("summaries", rules, [0.7, 0.8, 0.9], "size", select="cover", require="recall")


def sections(docs):
    pages = {"summaries": passages(), "forest": forest(), "clarify": clarify()}
    return agents() | claims() | images() | pages
