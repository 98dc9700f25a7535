"""A verdict says what is saved and what is given up, and a report what it is about."""

import re
from datetime import date

import numpy as np
import polars as pl
import pytest
from cases import questions

import confgen
from confgen.core.data import TaskRecord
from confgen.evaluation.study import Study
from confgen.evaluation.verdict import verdict


def two_models(small_cost=None, n=600):
    """The small model is wrong on the unsure fifth, and the large one is always right."""
    sure = np.random.default_rng(0).random(n)
    rows = {
        "id": np.arange(2 * n) // 2,
        "model": ["small", "large"] * n,
        "answer": np.c_[np.where(sure > 0.2, "Paris", "Lyon"), ["Paris"] * n].ravel(),
        "score": np.c_[sure, 0 * sure].ravel(),
        "admissible": np.c_[sure > 0.2, [True] * n].ravel(),
    }
    return pl.DataFrame(rows | ({"cost": [small_cost, 1.0] * n} if small_cost else {}))


def judged(data, gamma, **options):
    result = confgen.evaluate(data, gamma, splits=10, **options)
    return verdict(Study(result.comparison)), result.table.row(0, named=True)


@pytest.mark.parametrize(
    ("small_cost", "holds", "words"),
    [
        (0.1, True, lambda cost: f"and saves {1 - cost:.1%} of the full run's cost"),
        (0.82, False, lambda cost: f"but saves only {1 - cost:.1%} of the full run's cost"),
        (0.9, False, lambda cost: f"but costs {cost - 1:.1%} more than the full run"),
    ],
)
def test_a_cascade_holds_only_if_it_saves(small_cost, holds, words):
    found, row = judged(confgen.read(two_models(small_cost)), 0.95, select="cascade")
    assert found.holds == holds
    assert words(row["cost"]) in found.headline
    assert f"gives up {100 * (1 - row['accuracy']):.1f} points of accuracy" in found.headline


def test_without_costs_no_money_is_claimed():
    found, _ = judged(confgen.read(two_models()), 0.95, select="cascade")
    assert re.search(r"saves 8\d\.\d% of the calls to 'large'", found.headline)
    assert "No costs are known" in " ".join(found.findings)
    answers = np.random.default_rng(0).choice(list("aaaab"), (300, 20))
    result = confgen.evaluate(confgen.Samples(answers=answers), 0.95, select="vote", splits=10)
    found = verdict(Study(result.comparison))
    assert f"saves {1 - result['calls'][0] / 20:.1%} of the full run's samples" in found.headline
    assert not re.search("cost|call|request|accuracy", f"{found.headline} {result}")


def test_accuracy_is_compared_on_the_same_test_examples():
    """Both models always agree, so nothing is given up, whichever examples are tested."""
    right = np.random.default_rng(0).random((60, 1)) < [0.5, 0.5]
    data = confgen.Samples(0 * right, right, answers=[["a", "a"]] * 60)
    assert "gives up no accuracy" in judged(data, 0.9, select="cascade")[0].headline


def test_a_set_of_answers_is_set_against_all_the_items():
    data = confgen.Samples(*questions(np.random.default_rng(0), 600))
    found, row = judged(data, 0.8)
    assert found.holds
    assert f"saves {1 - row['calls'] / 6:.1%} of the full run's samples" in found.headline
    lost = float(re.search(r"gives up ([\d.]+) points", found.headline)[1])
    assert lost == pytest.approx(100 * (data.summary()["any_right"] - row["admissibility"]), abs=2)
    last_alone = confgen.Samples([range(6)] * 99, [[0] * 5 + [1]] * 99)
    assert not judged(last_alone, 0.8)[0].holds


def test_a_report_names_its_data_and_shows_the_full_runs_answer(tmp_path):
    two_models(0.9).write_csv(tmp_path / "march.csv")
    samples, days = confgen.read(tmp_path / "march.csv")[:500], {date.today()}
    samples.record = TaskRecord(currency="EUR")
    confgen.evaluate(samples, 0.95, select="cascade", splits=5).report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert 'class="verdict fails"' in page
    assert "march.csv" in page
    assert tmp_path.name not in page
    assert any(str(day) in page for day in {*days, date.today()})
    assert "Costs are in EUR" in page
    assert "Answer: Lyon. The full run's: Paris" in page.split('class="example"')[-1]


def test_a_report_on_several_files_shows_no_path_to_them(cli, tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
        two_models(0.1, 100).write_csv(tmp_path / name / "run.csv")
    files = [tmp_path / name / "run.csv" for name in ("old", "new")]
    cli("evaluate", *files, "--select", "cascade", "--splits", 2, "--report", "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "new/run.csv: cascade" in page
    assert tmp_path.name not in page
