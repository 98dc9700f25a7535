"""The tables on the pages of docs/tasks/. `python benchmarks/tasks.py NAME` makes one page's."""

import contextlib
import copy
import sys

import clariq
import numpy as np
from matplotlib.figure import Figure
from run import write_in
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from tables import ROOT, STORES, markdown, public

import confgen
from confgen import First, Prefix
from confgen.evaluation.baselines import FIXED, MIX
from confgen.tasks.agents import Retrying
from confgen.tasks.forest import PrunedForestClassifier, forest_samples
from confgen.tasks.images import Unmemorized, dissimilar_to, open_image
from confgen.tasks.passages import by_rank

sys.path.append(str(ROOT / "examples"))
USUAL_BASELINES = {"fixed number": FIXED, "random mix": MIX}


def compared(rules, gammas, baselines=USUAL_BASELINES, **shared):
    """Evaluate each rule, and the first one's baselines, on the same splits: a row a target."""
    results, beside = {}, {}
    for name, (samples, options) in rules.items():
        comparison = confgen.evaluate(samples, gammas, splits=2000, **shared | options).comparison
        results[name] = comparison.table.filter(rule=comparison.compared[0]).to_dicts()
        beside = beside or {
            shown: comparison.table.filter(rule=rule).to_dicts()
            for shown, rule in baselines.items()
        }
    return results | beside


def tabled(parts, cost="calls", less=0):
    """Write results, by the name of their part, as the cost and then the rate achieved."""

    def cell(row):
        if row[cost] is None:
            return "no policy"
        notes = [f"{row['admissibility']:.1%}"]
        notes += [f"{row['abstention']:.0%} empty"] * (row["abstention"] >= 0.005)
        notes += [f"{row['unreachable']:.0%} no policy"] * (row["unreachable"] >= 0.005)
        return f"{row[cost] - less:.2f} ({'; '.join(notes)})"

    lines = []
    for part, results in parts.items():
        for own, *others in zip(*results.values(), strict=True):
            spread = "–" if own["low"] is None else f"{own['low']:.0%} to {own['high']:.0%}"
            lines.append(
                [f"{part} {own['gamma']:.0%}".strip(), cell(own), spread, *map(cell, others)]
            )
    name, *names = results
    return markdown([["target", name, "its rate in 9 splits of 10", *names], *lines])


def shown(rules, gammas, cost="calls", **shared):
    return tabled({"": compared(rules, gammas, **shared)}, cost)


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


def images():
    import digits

    if not (folder := STORES / "digits-pipeline").exists():
        digits.train().save_pretrained(folder)
    judge = dissimilar_to(map(digits.picture, digits.REPEATED.values()), below=0.97)
    task = Unmemorized(str(folder), judge, score_steps=2, **digits.OPTIONS)
    confgen.collect(task, digits.prompts(200), STORES / "images.db")
    stored = confgen.read(STORES / "images.db")
    runner = confgen.Runner(confgen.calibrate(stored, 0.8), task)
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
    figure.savefig(ROOT / "docs" / "images" / "memorized.png", dpi=90)
    return {
        "images": shown({"default": (stored, {})}, [0.6, 0.7, 0.8]),
        "blind": blind(stored, task),
    }


def blind(samples, task):
    """Compare with replacing words without a look at any score, which starts only one image."""
    lines = [["target", "default: steps", "words replaced", "blind: steps", "words replaced"]]
    whole, words = task.options["num_inference_steps"], len(samples.per_example("input")[0].split())
    labels = samples.labels.reshape(len(samples), -1)
    # Enforcing would have the baseline overshoot, since one more word can bring a copy back.
    mixed = {"select": First("mix", "keep"), "monotone": "assume"}
    for gamma in (0.6, 0.7, 0.8):
        lines.append([f"{gamma:.0%}"])
        for options, steps in (({}, task.score_steps), (mixed, 0)):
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
            lines[-1] += [f"{spent:.1f} ({good:.1%})", f"{replaced:.2f}"]
    return markdown(lines)


def clarify():
    samples = clariq.by_intents()
    assessed = with_scores(samples, clariq.self_assessments(samples))
    rules = {
        "`intents`": (samples, {}),
        "`clarity`": (assessed, {"select": First("sum", "keep")}),
        "`clarity` with `max`": (assessed, {}),
    }
    gammas = [0.6, 0.7, 0.75, 0.8, 0.85, 0.9]
    results = compared(rules, gammas, cluster="topic")
    # Enforcing has the mix overshoot, since one more question can spoil a right choice.
    lean = {"select": First("mix", "keep"), "monotone": "assume"}
    results |= compared({"lean mix": (samples, lean)}, gammas, {}, cluster="topic")
    steps = np.concatenate([np.arange(length) for length in samples.lengths])
    right = ", ".join(f"{samples.labels[steps == step].mean():.0%}" for step in range(4))
    several = {talk["id"] for talk in clariq.conversations() if len(talk["intents"]) > 1}
    rest = samples.take([place for place, id in enumerate(samples.ids) if id in several])
    rules = {"intents": (rest, {}), "lean": (rest, lean)}
    harder = compared(rules, [0.85], {"mix": MIX}, cluster="topic")
    own, least, mix = (f"{row['calls'] - 1:.2f}" for (row,) in harder.values())
    return {
        "clarify": f"{tabled({'': results}, less=1)}\n\nAfter 0 to 3 questions the choice is right "
        f"in {right} of conversations. Without the {len(samples) - len(rest)}\nwhose list has one "
        f"entry, 85% takes {own} questions, against {mix} for the random mix and {least} for the "
        "lean one."
    }


def forest():
    header, lines = ["rule"], {}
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
        header += [f"{name}: trees", "30 right", "accuracy"]
        for rule, rows in seen.items():
            trees, *shares = np.mean(rows, axis=0)
            shares = (f"{share:.1%}" for share in shares)
            refused = f" ({100 - len(rows)}% no policy)" * (len(rows) < 100)
            lines.setdefault(rule, [rule]).extend([f"{trees:.1f}{refused}", *shares])
    return {"forest": markdown([header, *lines.values()])}


def picked_trees(whole, x, y):
    """Each rule that reaches the target on the first 100 inputs, with its picks for the rest."""
    for scorer in ("agreement", "leaf"):
        with contextlib.suppress(confgen.Unreachable):
            pruned = PrunedForestClassifier(whole, 30, 0.9, scorer).fit(x[:100], y[:100])
            yield f"`{scorer}`", pruned.select_trees(x[100:])
    with contextlib.suppress(confgen.Unreachable):
        samples = forest_samples(whole, x[:100], y[:100])
        policy = confgen.calibrate(samples, 0.9, select=Prefix("count"), require="at-least:30")
        picks = policy.apply(forest_samples(whole, x[100:], y[100:]))
        yield "fixed number", picks.picked.reshape(-1, 100)
    yield "whole forest", np.ones((len(x) - 100, 100), bool)


def agents():
    default = {"select": Retrying(str, max).rule.build().selector}
    airline = public("taubench_airline_gpt4o", "neg_messages")
    terminal = public("terminalbench20_gpt55", "neg_seconds")
    first, runs = {"select": "first"}, public("whowhen_error_steps", "message_chars")
    spans = {
        "`span`": (runs, {"select": "span"}),
        "first steps, random mix": (runs, {"select": Prefix("mix"), "trust_lengths": True}),
    }
    parts = {
        "tau-bench, some attempt:": (airline, default, [0.45, 0.55]),
        "tau-bench, `first`:": (airline, first, [0.45, 0.55]),
        "Terminal-Bench, some attempt:": (terminal, default, [0.8, 0.85]),
        "Terminal-Bench, `first`:": (terminal, first, [0.75, 0.8, 0.85]),
    }
    results = {
        part: compared({"by the score": (samples, options)}, gammas)
        for part, (samples, options, gammas) in parts.items()
    }
    return {
        "attempts": tabled(results),
        "errors": shown(spans, [0.7, 0.8, 0.9], "size", baselines={"first steps, fixed": FIXED}),
    }


def claims():
    samples = public("claims_gpt4", "frequency")
    rules = {"default": (samples, {}), "best few": (mix_of_best(samples), {})}
    shared = {"select": "filter", "baselines": {"first few": FIXED}}
    results = {
        "all true:": compared(rules, [0.7, 0.8, 0.85], require="all", **shared),
        "`precision:0.8`:": compared(rules, [0.8, 0.9], require="precision:0.8", **shared),
    }
    return {"claims": tabled(results, "size")}


def passages():
    papers = public("summ_scitldr", "gemini20_flash_lite")
    rules = {
        "default": (ranked(papers), {}),
        "`ranked=False`": (papers, {}),
        "best few, random mix": (mix_of_best(papers), {}),
    }
    shared = {"select": "cover", "require": "recall", "baselines": {"first few": FIXED}}
    return {"summaries": shown(rules, [0.7, 0.8, 0.9], "size", **shared)}


def sections(docs):
    return agents() | claims() | clarify() | forest() | images() | passages()


if __name__ == "__main__":
    for name, text in globals()[sys.argv[1]]().items():
        print(f"{name}\n{text}\n")
        write_in(name, text)
