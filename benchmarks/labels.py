"""How many labels `confgen label --gamma` asks for, with the data's own labels as the rater."""

import http.client
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from tables import markdown, public

import confgen
from confgen.core.calibration import Calibration
from confgen.core.data import Strata
from confgen.core.guarantees import guarantee_of, stated_level
from confgen.core.needed_labels import highest_possible, wanted
from confgen.core.rules import RuleSpec, select_all
from confgen.labels.forecast import expected

SAMPLE, DRAWS = 150, 20
ANSWERED, ABSTAIN = {"among_answered": True}, {"exhausted": "abstain"}
CASES = [
    ("nq_gpt35", "logprob", 0.8, "first", ABSTAIN),
    ("nq_gpt35", "logprob", 0.45, "first", {}),
    ("nq_gpt35", "logprob", 0.6, "first", ANSWERED),
    ("triviaqa_llama13b", "count_so_far", 0.7, "first", ANSWERED),
    ("bestof_math", "score", 0.7, "first", ANSWERED),
    ("vote_gsm8k_gpt35", "score", 0.85, "vote", ANSWERED),
    ("vote_mathqa_gpt35", "score", 0.95, "vote", {"require": "no-worse"}),
    ("triviaqa_llama13b", "count_so_far", 0.7, "prefix", {}),
    ("nq_gpt35", "logprob", 0.55, "prefix", {}),
    ("claims_gpt4", "frequency", 0.8, "filter", {"require": "all", "group": "group"}),
]


def goal_of(samples, gamma, among_answered=False, group=None, **rule):
    rule = RuleSpec(**rule).build(among_answered)
    calibration = Calibration(samples, rule, Strata.of(samples, group), 0, False)
    return calibration, guarantee_of(gamma, among_answered=among_answered)


def copies_of(samples):
    """For each item, the first of its example that looks the same."""
    if (said := next(filter(samples.columns.has, ("output", "answer")), None)) is None:
        return np.arange(len(samples.scores))
    owners, seen = np.repeat(np.arange(len(samples)), samples.lengths), {}
    pairs = zip(owners, samples.columns.values(said), strict=True)
    return np.array([seen.setdefault(pair, item) for item, pair in enumerate(pairs)])


def labels_asked(samples, in_sheets=False, **options):
    """The number asked for, in how many rounds, and whether they give a policy."""
    (calibration, guarantee), copies = goal_of(samples, **options), copies_of(samples)
    asked, rounds = np.zeros(len(copies), bool), 0
    while True:
        partial = calibration.labelled(np.where(asked[copies], samples.labels, np.nan))
        if not len((plan := wanted(partial, guarantee)).items):
            break
        asked[copies[plan.items if in_sheets else plan.items[: plan.sure]]] = True
        rounds += 1
    spared, whole = (thresholds(one, guarantee) for one in (partial, calibration))
    assert spared == whole
    return int(asked.sum()), rounds, bool(whole)


def thresholds(calibration, guarantee):
    try:
        return [one.threshold for one in calibration.policy(guarantee).cutoffs]
    except confgen.Unreachable:
        return None


def counts():
    lines = [["data and rule", "γ", "all labels", "foreseen", "on the page", "at most"]]
    lines[0] += ["in sheets", "rounds", "within reach"]
    for name, score, gamma, select, more in CASES:
        data, options, rows = public(name, score), {"gamma": gamma, "select": select, **more}, []
        for seed in range(DRAWS):
            part = data.take(np.sort(np.random.default_rng(seed).permutation(len(data))[:SAMPLE]))
            copies, unknown = copies_of(part), np.full(len(part.scores), np.nan)
            page, sheets = (labels_asked(part, way, **options) for way in (False, True))
            foreseen = expected(*goal_of(part, **options), copies, unknown)
            rows.append([len(set(copies)), *foreseen, page[0], *sheets])
        everything, low, high, page, sheets, rounds, reached = np.mean(rows, axis=0)
        words = [one if isinstance(one, str) else key for key, one in more.items()]
        rule = f"`{name}`: {', '.join([select, *words])}".replace(
            "among_answered", "among answered"
        )
        lines.append([rule, gamma, f"{everything:,.0f}", f"{low:.0f}–{high:.0f}", f"{page:.0f}"])
        lines[-1] += [
            max(row[3] for row in rows),
            f"{sheets:.0f}",
            f"{rounds:.0f}",
            f"{reached:.0%}",
        ]
    return markdown(lines)


def chosen_targets(draws=1000):
    """How often the 95% level is false on the whole data set, if the labels chose the target."""
    lines = [["data and rule", "mean target", "false: target chosen", "false: target fixed"]]
    for name, score, _, select, more in (CASES[1], CASES[2], CASES[4], CASES[7]):
        data, targets, chosen = public(name, score), [], []
        rng, goals = np.random.default_rng(0), []
        for _ in range(draws):
            part = data.take(np.sort(rng.integers(len(data), size=SAMPLE)))
            goals.append(goal_of(part, 0.99, select=select, **more))
        for calibration, guarantee in goals:
            if lower := highest_possible(calibration, guarantee):
                targets.append(float(lower.gamma))
                chosen.append(is_false(calibration, lower, data))
        usual = guarantee_of(round(np.mean(targets), 2), **more)
        fixed = [is_false(calibration, usual, data) for calibration, _ in goals]
        rule = f"`{name}`: {select}{', among answered' * bool(more)}"
        lines.append(
            [rule, f"{float(usual.gamma):g}", *(f"{sum(c) / draws:.1%}" for c in (chosen, fixed))]
        )
    return markdown(lines)


def is_false(calibration, guarantee, data):
    """Whether a policy is made, and all the data fall short of its level."""
    try:
        policy = calibration.policy(guarantee)
    except confgen.Unreachable:
        return False
    picked = select_all(data, policy.selector, np.full(len(data), policy.threshold), None)
    right = np.logical_or.reduceat(picked.mask & (data.labels == 1), data.offsets[:-1])
    return right[picked.sizes > 0].mean() < stated_level(policy.level)


def clicks(command, count=300):
    """The seconds from a label to the next item, as the page sends it."""
    with subprocess.Popen([*command, "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        port = next(found[1] for line in server.stdout if (found := re.search(r":(\d+)/", line)))
        connection, times = http.client.HTTPConnection("127.0.0.1", int(port)), []
        body = {"rater": "r", "action": "next"}
        for click in range(count):
            start = time.perf_counter()
            connection.request(
                "POST", "/act", json.dumps(body), {"Content-Type": "application/json"}
            )
            state = json.load(connection.getresponse())
            times.append(time.perf_counter() - start)
            body |= {"action": "yes" if click % 4 else "no", "item": state["item"]["key"]}
            body["question"] = state["question"]
        server.terminate()
    return np.array(times[1:])


def speed(examples=100_000, items=10):
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(examples), items)
    table = pl.DataFrame({"id": ids, "score": rng.normal(size=len(ids))}).with_columns(
        input=pl.format("What is the answer to question number {}, in a word?", "id"),
        output=pl.format("It is {}, I think.", pl.Series(rng.integers(0, 6, len(ids)))),
    )
    lines = [["flags", "`--export`, from the table", "from its store", "a click", "the slowest"]]
    for flags in ([], ["--gamma", "0.9"], ["--gamma", "0.6", "--examples", "150"]):
        with tempfile.TemporaryDirectory() as folder:
            table.write_csv(path := Path(folder) / "t.csv")
            command, row = [sys.executable, "-m", "confgen", "label", path, *flags], []
            for sheet in ("1.csv", "2.csv"):
                start = time.perf_counter()
                subprocess.run(
                    [*command, "--export", path.with_name(sheet)], check=True, capture_output=True
                )
                row.append(f"{time.perf_counter() - start:.1f} s")
            times = 1000 * clicks(command, 100 if "150" in flags else 300)
        row += [f"{np.median(times):.0f} ms", f"{times.max():.0f} ms"]
        lines.append([f"`{' '.join(flags)}`" if flags else "none", *row])
    return markdown(lines)


def sections(docs):
    return {"labels": counts(), "chosen-targets": chosen_targets(), "labelling-speed": speed()}
