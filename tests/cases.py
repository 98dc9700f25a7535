"""Small tied, ragged and fractional data sets, and every rule to try on them."""

import json
import sqlite3
import urllib.error
import urllib.request
from contextlib import closing
from fractions import Fraction

import numpy as np
import polars as pl
from hypothesis import strategies as st

import confgen
from confgen.core.calibration import Calibration
from confgen.core.data import Strata
from confgen.core.rules import RuleSpec

REQUIREMENTS = [
    "any",
    "all",
    "at-least:1",
    "at-least:2",
    "recall",
    "recall:0.5",
    "precision",
    "precision:0.5",
    "sum",
]
NAMES = ["prefix", "first", "top", "prefix-top", "filter", "cover", "span"]
LABELS = [Fraction(text) for text in ("0", "1", "1/10", "1/3", "1/2", "2/3", "9/10")]
GAMMAS = st.sampled_from(["0.1", "0.2", "0.25", "0.3", "0.4", "0.5", "0.55", "0.6", "0.75"]).map(
    Fraction
)


@st.composite
def rules(draw, name, require="any"):
    rule = {"name": name, "distinct": name != "span" and draw(st.booleans())}
    if name in ("prefix", "first"):
        rule["accumulate"] = draw(st.sampled_from(["max", "sum", "mean", "mean:2", "ema", "count"]))
        endings = ["keep"] + ["best"] * (name == "first") + ["abstain"] * (require != "sum")
        rule["exhausted"] = draw(st.sampled_from(endings))
    return rule


@st.composite
def datasets(draw, name, fewest=1, most=7):
    # Multiples of 3 keep every mean of up to four scores exact in floats.
    scores = st.integers(0 if "top" in name else -2, 3).map(lambda k: Fraction(3 * k))
    labels = st.sampled_from(draw(st.sampled_from([LABELS[:2], LABELS])))
    item = st.tuples(scores, labels, st.sampled_from("abc"))
    examples = draw(
        st.lists(st.lists(item, min_size=1, max_size=4), min_size=fewest, max_size=most)
    )
    return [tuple(map(list, zip(*example, strict=True))) for example in examples]


def selector(rule):
    options = {name: value for name, value in rule.items() if name != "name"}
    return RuleSpec(select=rule["name"], **options).build().selector


def samples(examples, **columns):
    scores, labels, outputs = zip(*examples, strict=True)
    return confgen.Samples(scores, labels, outputs=outputs, columns=columns)


def calibration(data, trust_lengths=False, **rule):
    return Calibration(data, RuleSpec(**rule).build(), Strata.of(data), 0, trust_lengths)


def threshold_or_none(data, gamma, **options):
    """The reference takes each sequence to end where production ends it."""
    try:
        return confgen.calibrate(data, float(gamma), **{"trust_lengths": True} | options).threshold
    except confgen.Unreachable:
        return None


def questions(rng, n, items=6, signal=1.5):
    """Simulated questions of mixed difficulty, whose right answers score higher."""
    labels = rng.random((n, items)) < rng.beta(2, 2, (n, 1))
    return rng.normal(size=(n, items)) + signal * labels, labels


def achieved(policy, scores, labels, **options):
    """Whether each example gets an admissible item, or an abstention."""
    picks = policy.apply(confgen.Samples(scores), **options)
    return (picks.picked.reshape(np.shape(labels)) & labels).any(axis=1) | picks.abstained


def numbers(n, start=0):
    """Questions for the fake endpoint."""
    return [
        {"id": f"q{k}", "input": f"Say {k}", "reference": str(k)} for k in range(start, start + n)
    ]


def fake_task(fake, model=(), **sections):
    model = {"name": "fake", "base_url": fake.url, "retries": 0, **dict(model)}
    return confgen.Task(
        model, **{"budget": 5, "sampling": {"seed": 1}, "judge": "match"} | sections
    )


def write_task(folder, url, more=""):
    (folder / "qa.toml").write_text(
        'budget = 5\nsampling.seed = 1\njudge.name = "match"\n'
        f'[model]\nname = "fake"\nbase_url = "{url}"\n{more}'
    )
    pl.DataFrame(numbers(100)).write_csv(folder / "questions.csv")


def policy_of(task, path, gamma=0.7):
    confgen.collect(task, numbers(30), path)
    policy = confgen.calibrate(confgen.read(path), gamma)
    policy.save(path.with_name("policy.json"))
    return policy


def chat(address, **more):
    messages = [{"role": "user", "content": "Say 7"}]
    return post(f"{address}/v1/chat/completions", {"messages": messages, **more})


def contents(path):
    with closing(sqlite3.connect(path)) as store:
        tables = ("examples", "calls", "items", "labels")
        return [sorted(store.execute(f"SELECT * FROM {table}")) for table in tables]


def post(address, body):
    sent = urllib.request.Request(address, json.dumps(body).encode())
    sent.add_header("Content-Type", "application/json")
    try:
        with urllib.request.urlopen(sent) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        with error:
            return error.code, json.load(error)
