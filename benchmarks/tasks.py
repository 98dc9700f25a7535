"""The table and the plot on each page of docs/tasks/."""

import contextlib
import runpy
import sys
from itertools import groupby

import numpy as np
from matplotlib.figure import Figure
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from tables import ROOT, STORES, markdown, public, public_table

import confgen
from confgen.evaluation.cells import cells
from confgen.evaluation.study import Study
from confgen.tasks.clarify import Clarifier
from confgen.tasks.forest import PrunedForestClassifier, forest_samples
from confgen.tasks.images import open_image

IMAGES = ROOT / "docs" / "images"
sys.path.append(str(ROOT / "examples"))


def shown(name, samples, gammas, cost, **options):
    """Draws the plot, and returns the table for a few targets."""
    sweep = confgen.evaluate(samples, splits=500, **options)
    sweep.plot("admissibility", cost).savefig(IMAGES / f"{name}.png", dpi=90)
    result = confgen.evaluate(samples, gammas, splits=2000, **options)
    table = markdown(cells(result.table, "rule"))
    return f"{table}\n\nThe score's AUROC is {Study(result.comparison).auroc:.2f}."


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
    return shown("images", stored, [0.6, 0.7, 0.8], "calls")


def clarify():
    conversations = []
    for name, rows in groupby(
        public_table("clariq_conversations").sort("id", "step").to_dicts(), lambda row: row["id"]
    ):
        *_, last = rows
        request, *turns = (line.partition(": ")[2] or line for line in last["input"].split("\n"))
        conversations.append(
            {
                "id": name,
                "input": request,
                "exchanges": list(zip(turns[::2], turns[1::2], strict=True)),
                "labels": [step >= last["clarification_need"] - 1 for step in range(4)],
                "topic": last["topic_id"],
            }
        )
    model = {"provider": "transformers", "name": "HuggingFaceTB/SmolLM2-360M-Instruct"}
    confgen.collect(Clarifier(model, judge="given"), conversations, STORES / "clariq.db")
    samples = confgen.read(STORES / "clariq.db")
    return shown("clarify", samples, [0.7, 0.8, 0.9], "calls", cluster="topic")


def forest():
    lines = [
        [
            "data",
            "trees used",
            "at least 30 right",
            "at most 59 picked",
            "accuracy",
            "whole forest's",
            "unreachable",
        ]
    ]
    for name in ("digits", "breast_cancer"):
        inputs, classes = getattr(datasets, f"load_{name}")(return_X_y=True)
        seen = []
        for seed in range(100):
            x_train, x, y_train, y = train_test_split(
                inputs, classes, train_size=0.5, random_state=seed
            )
            whole = RandomForestClassifier(100, random_state=seed).fit(x_train, y_train)
            try:
                pruned = PrunedForestClassifier(whole, 30, 0.9).fit(x[:100], y[:100])
            except confgen.Unreachable:
                continue
            picked, samples = pruned.select_trees(x[100:]), forest_samples(whole, x[100:], y[100:])
            sizes, right = (
                picked.sum(axis=1),
                (picked & samples.labels.reshape(picked.shape)).sum(axis=1),
            )
            scores = (model.score(x[100:], y[100:]) for model in (pruned, whole))
            seen.append([sizes.mean(), (right >= 30).mean(), (sizes <= 59).mean(), *scores])
        trees, *shares = np.mean(seen, axis=0)
        lines.append(
            [name, f"{trees:.1f}", *(f"{share:.3f}" for share in shares), f"{100 - len(seen)}%"]
        )
        if name == "digits":
            sweep = confgen.evaluate(
                forest_samples(whole, x, y), select="top", require="at-least:30", test_share=8 / 9
            )
            sweep.plot("admissibility", "size").savefig(IMAGES / "forest.png", dpi=90)
    return markdown(lines)


def agents():
    rules = {"prefix": confgen.Prefix(), "first": confgen.First()}
    tau, terminal = (
        public("taubench_airline_gpt4o", "neg_messages"),
        public("terminalbench20_gpt55", "neg_seconds"),
    )
    return {
        "tau-bench": shown("tau-bench", tau, [0.45, 0.55], "calls", select=rules),
        "terminal-bench": shown("terminal-bench", terminal, [0.8, 0.85], "calls", select=rules),
        "errors": shown(
            "errors",
            public("whowhen_error_steps", "message_chars"),
            [0.7, 0.8, 0.9],
            "size",
            select="span",
        ),
    }


def sections(docs):
    claims, papers = (
        public("claims_gpt4", "frequency"),
        public("summ_scitldr", "gemini20_flash_lite"),
    )
    most = confgen.evaluate(
        claims, [0.8, 0.9], select="filter", require="precision:0.8", splits=2000
    )
    return agents() | {
        "claims": shown("claims", claims, [0.7, 0.8, 0.85], "size", select="filter", require="all"),
        "most-claims": markdown(cells(most.table, "rule")),
        "summaries": shown(
            "summaries", papers, [0.7, 0.8, 0.9], "size", select="cover", require="recall"
        ),
        "forest": forest(),
        "images": images(),
        "clarify": clarify(),
    }
