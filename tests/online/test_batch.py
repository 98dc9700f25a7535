"""A file that calibrates itself."""

import json
import math
import random
import re
from dataclasses import replace
from fractions import Fraction
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from cases import GAMMAS, numbers
from hypothesis import given, settings
from hypothesis import strategies as st

import confgen
from confgen.core.guarantees.batch import OfBatch
from confgen.formats.store import Store


@settings(max_examples=150)
@given(
    n=st.integers(1, 6),
    rest=st.integers(1, 7),
    more=st.integers(0, 3),
    gamma=GAMMAS,
    confidence=st.sampled_from([None, 0.613, 0.897]),
)
def test_the_misses_are_the_most_that_every_sample_allows(n, rest, more, gamma, confidence):
    """Row k needs the k-th highest threshold. `more` rows ran in full without calibrating."""
    spare = (1 - gamma) * (n + rest + more)

    def keeps_the_promise(m):
        missed = [one[m] - m if m < n else rest for one in combinations(range(n + rest), n)]
        if confidence is None:
            return Fraction(sum(missed), len(missed)) <= spare
        return np.mean([one <= spare for one in missed]) >= confidence

    expected = max(filter(keeps_the_promise, range(n + 1)), default=-1)
    promise = OfBatch(n + rest + more, rest, confidence, gamma=gamma)
    assert promise.misses(n) == expected
    if 0 <= (m := expected) < n:
        missed = np.array([one[m] - m for one in combinations(range(n + rest), n)])
        most = round((1 - promise.level_of_rows(n)) * promise.rows)
        chances = [np.mean(missed <= count) - (confidence or 0.95) for count in (most - 1, most)]
        assert chances[0] < 1e-9 > -chances[1]


@pytest.mark.parametrize("rows", [1, 2, 30, 1000, 10**6])
@pytest.mark.parametrize("confidence", [None, 0.95])
def test_the_sample_allows_a_threshold_or_is_the_whole_file(rows, confidence):
    promise = OfBatch(rows, rows, confidence, gamma=Fraction("0.98"))
    n = promise.sample_size()
    assert 1 <= n <= min(rows, 150 + 15 * math.sqrt(rows))
    assert n == rows or replace(promise, rest=rows - n).misses(n) >= 0


def sorted_cascade(rows):
    """Simulated: the small model is ever less sure, and more often wrong, down the file."""
    luck = random.Random(0)
    wrong = [luck.random() < (k / rows) ** 2 for k in range(rows)]
    sure = [-k / rows + luck.gauss(0, 0.2) for k in range(rows)]

    async def small(messages):
        k = int(messages[0]["content"])
        return confgen.Reply("no" if wrong[k] else "yes", sure[k])

    async def large(messages):
        return "yes"

    stages = [{"model": {"function": one, "name": one.__name__}} for one in (small, large)]
    return confgen.Task(stage=[one | {"price": 20**k} for k, one in enumerate(stages)])


@pytest.mark.slow
@pytest.mark.parametrize("confidence", [None, 0.9])
def test_the_sentence_holds_for_a_file_that_is_sorted_from_easy_to_hard(confidence, tmp_path):
    task, shares, saved = sorted_cascade(120), [], []
    for seed in range(50):
        with Store(log := tmp_path / f"{seed}.db", create=True) as store:
            store.set("salt", seed)
        rows = [*map(str, range(120))]
        figures = confgen.run_all(task, rows, log, gamma=0.85, confidence=confidence).figures
        out = confgen.read(log).columns
        shares.append(np.mean(out.values("output")[out.numbers("picked") == 1] == "yes"))
        saved.append(figures["cost_saved"] / figures["full_cost"])
        assert figures["cost"] == pytest.approx(out.numbers("cost").sum())
    printed = re.search(
        r"the same as the .*? for at least ([\d.]+)% of these 120 rows", figures["promise"]
    )
    assert np.mean(saved) > 0.3
    if confidence:
        assert (figures["promise"][:19], printed[1]) == ("With 90% confidence", "85")
        assert np.mean(np.less(shares, 0.85)) < 0.1 + 3 * 0.042
    else:
        assert figures["promise"].startswith("With 95% confidence")
        assert np.mean(np.less(shares, float(printed[1]) / 100)) < 0.05 + 2 * 0.031
        assert (
            "Your target of at least 85% is met on average over the random choice of the rows"
            in (figures["promise"])
        )
        assert 0.85 - 0.02 < np.mean(shares) < 0.88


def test_a_batch_resumes_without_paying_twice(fake, cli, tmp_path):
    (tmp_path / "task.toml").write_text(
        f'budget = 9\n[model]\nname = "fake"\nbase_url = "{fake.url}"\nprice = 0.01\nbatch = 9\n'
    )
    pl.DataFrame(numbers(300)).write_csv(tmp_path / "q.csv")
    command = ["run", "task.toml", "q.csv", "--gamma", 0.9, "-o", "out.csv", "--store", "b.db"]
    for limit in (0.5, 6):
        assert "again to go on" in cli(*command, "--max-cost", limit).stdout
        assert not (tmp_path / "out.csv").exists()
    figures = json.loads(cli(*command, "--json").stdout)["batch"]
    out, drawn = pl.read_csv(tmp_path / "out.csv"), sum(one.get("n", 1) for one in fake.requests)
    assert out["input"].to_list() == [row["input"] for row in numbers(300)]
    assert drawn == figures["calls"] == out["used"].sum() < 0.7 * figures["full_calls"]
    assert 20 < figures["in_full"] == out["in_full"].sum() < 60
    said = cli(*command).stdout
    assert "made 0 calls" in said
    assert "against $27.00 for the full run" in said
    cli("export", "b.db", "--policy", "-o", "p.json")
    assert cli("run", "p.json", "Say 7").stdout
    assert "Add a target" in cli(*command[:3], status=2).stderr
    assert "not a policy" in cli("run", "p.json", "Q", "--gamma", 0.9, status=2).stderr


def test_a_full_run_that_fails_counts_at_its_worst_until_it_is_made_up(db):
    def model(messages):
        if broken and len(asked := seen.setdefault(messages[0]["content"], [])) < 99:
            asked.append(1)
            if len(seen) in (5, 6):
                raise confgen.CallFailed("down")
        return "a"

    broken, seen, rows = True, {}, [*map(str, range(200))]
    task = confgen.Task({"function": model, "name": "m"}, budget=5)
    with pytest.raises(confgen.CallFailed, match="2 of 200 examples failed"):
        confgen.run_all(task, rows, db, gamma=0.99)
    assert len(seen) < 100
    broken = False
    figures = confgen.run_all(task, rows, db, gamma=0.99).figures
    assert figures["calls"] == 200 + 2 * figures["in_full"] == 200 + 2 * len(seen)


def test_a_row_that_is_too_long_for_the_cheap_model_gets_the_large_ones_answer(fake, db):
    too_long = 400, {"error": {"message": "Too long", "code": "context_length_exceeded"}}
    fake.script = lambda body: (
        body["model"] == "small" and body["messages"][0]["content"][-1] == "3" and too_long
    )
    stages = [{"model": {"name": name, "base_url": fake.url}} for name in ("small", "large")]
    confgen.run_all(confgen.Task(stage=stages), numbers(40), db, gamma=0.6)
    log = confgen.read(db).columns
    assert set(log.values("stage")[log.numbers("picked") == 1][3::10]) == {"large"}
