"""`as-good` on a table of verdicts: by brute force, in simulation, and from the command line."""

import json
import re

import numpy as np
import polars as pl
import pytest
from cases import GAMMAS, LABELS, calibration, threshold_or_none
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import one_answer_threshold, selection, stops
from scipy.special import expit

import confgen
from confgen import Samples, calibrate
from confgen.core.calibration import seeded
from confgen.core.guarantees import guarantee_of
from confgen.core.needed_labels import compared_items, wanted
from confgen.core.rules import select_all
from confgen.evaluation.study import Study

SELECTORS = pytest.mark.parametrize("select", ["cascade", "first"])
CASCADE = {"select": "cascade", "require": "as-good"}


@st.composite
def cases(draw, select, labels=LABELS):
    """Examples for the reference and as samples. "a" and "A." have one answer, but differ."""
    size = 2 if select == "cascade" else draw(st.integers(1, 4))
    values = ["a", "a", "A.", "b", None], [0.25, 0.5, 0.75], labels
    lists = (st.lists(st.sampled_from(one), min_size=size, max_size=size) for one in values)
    examples = draw(st.lists(st.tuples(*lists), min_size=1, max_size=8))
    outputs, scores, verdicts = zip(*examples, strict=True)
    for own, passed in zip(scores, verdicts, strict=True):
        passed[1 if select == "cascade" else own.index(max(own))] = 1
    if any(map(any, outputs)) and draw(st.booleans()):
        return examples, Samples(scores, verdicts, outputs=outputs)
    return [(list("wxyz")[:size], *one[1:]) for one in examples], Samples(scores, verdicts)


@SELECTORS
@settings(max_examples=150)
@given(data=st.data(), gamma=GAMMAS)
def test_the_policy_selects_as_the_definition_does(select, data, gamma):
    examples, samples = data.draw(cases(select))
    goal = calibration(samples, select=select, require="as-good")
    draws = seeded(goal.samples, goal.rule, 0)[0]
    paths = [stops(select, [1, 1], *pair, False) for pair in zip(examples, draws, strict=True)]
    at = one_answer_threshold(paths, examples, "as-good", gamma)
    samples.labels[samples.offsets[:-1] + [points[-1][1] for points in paths]] = np.nan
    try:
        policy = calibrate(samples, float(gamma), select=select, require="as-good")
    except confgen.Unreachable:
        assert at is None
        return
    found = select_all(goal.samples, policy.selector, np.full(len(paths), policy.threshold), draws)
    assert [(*one.indices, one.used) for one in found] == [selection(one, at) for one in paths]
    batch = policy.apply(samples, keys=range(len(paths)))
    for key, (outputs, scores, _) in enumerate(examples):
        live = policy.run(zip(outputs, scores, strict=True), key=key)
        assert (live.indices, live.used) == (batch[key].indices, batch[key].used)


@SELECTORS
@settings(max_examples=80)
@given(data=st.data(), gamma=GAMMAS)
def test_few_verdicts_give_the_threshold_of_all(select, data, gamma):
    _, samples = data.draw(cases(select, LABELS[:2]))
    options, labels = {"select": select, "require": "as-good"}, samples.labels
    expected, goal = threshold_or_none(samples, gamma, **options), guarantee_of(float(gamma))
    needed = compared_items(calibration(samples, **options), goal)
    samples.labels = np.full(len(labels), np.nan)
    while len((plan := wanted(calibration(samples, **options), goal)).items):
        samples.labels[plan.items[: plan.sure]] = labels[plan.items[: plan.sure]]
    assert threshold_or_none(samples, gamma, **options) == expected
    assert np.isnan(samples.labels[~needed]).all()
    assert (needed.reshape(len(samples), -1).sum(axis=1) < samples.budget).all()


def verdicts(rng, n, skills=(1,), costs=(1, 20)):
    """Simulated: a self-check in whole numbers, and a verdict on every reply but the last."""
    margin = rng.normal(size=(n, 1)) * 1.5 + skills
    passed = np.c_[rng.random(margin.shape) < expit(margin), np.full(n, np.nan)]
    scores = np.c_[(margin + rng.normal(size=margin.shape)).round(), np.full(n, 99)]
    return Samples(scores, passed, columns={"cost": np.tile(costs, (n, 1))})


@pytest.mark.parametrize(
    ("select", "n", "stages"),
    [("cascade", 99, ()), ("first", 99, ()), ("cascade", 249, ((-1, 1.5), (1, 3, 20)))],
)
def test_the_sentence_holds_as_it_is_printed(select, n, stages):
    rng, true, levels = np.random.default_rng(0), [], []
    fresh = verdicts(rng, 8000, *stages)
    for seed in range(120):
        policy = calibrate(
            verdicts(rng, n, *stages), 0.9, select=select, require="as-good", seed=seed
        )
        at, draws = np.full(8000, policy.threshold), rng.random(8000)
        picked = select_all(policy.as_calibrated(fresh), policy.selector, at, draws).mask
        true.append(np.mean(fresh.labels[picked] != 0))
        said = re.search(r"clearly worse than the .*? at least ([\d.]+)%", policy.promise)
        levels.append(float(said[1]) / 100)
    assert "The verdicts come from the table" in policy.promise
    assert 0.9 - 0.009 < np.mean(true) < 0.945
    assert np.mean(np.less(true, levels)) <= 0.09


def test_a_policy_that_saw_no_replies_does_not_look_at_them(tmp_path):
    data = verdicts(np.random.default_rng(0), 2000, (0, 2), (1, 3, 20))
    calibrate(data, 0.9, **CASCADE).save(tmp_path / "p.json")
    policy = confgen.load(tmp_path / "p.json")
    for key, scores in enumerate(data.scores.reshape(-1, 3)[:50]):
        picked = policy.select(scores, key=key).indices
        for replies in (["same"] * 3, [""] * 3):
            assert policy.run(zip(replies, scores, strict=True), key=key).indices == picked


def test_a_missing_verdict_is_refused_only_if_it_could_move_the_threshold():
    data = verdicts(np.random.default_rng(0), 300)
    threshold = calibrate(data, 0.9, **CASCADE).threshold
    data.labels[data.scores < threshold - 1] = np.nan
    assert calibrate(data, 0.9, **CASCADE).threshold == threshold
    data.labels[data.scores > threshold] = np.nan
    with pytest.raises(confgen.Error, match="label"):
        calibrate(data, 0.9, **CASCADE)


def test_equal_answers_do_not_overrule_a_verdict():
    given, answers = ([[1, 0]] * 30, [[0, None]] * 30), [["4", "4"]] * 30
    with pytest.raises(confgen.Error, match="Add the column 'output'"):
        calibrate(Samples(*given, answers=answers), 0.9, **CASCADE)
    whole = Samples(*given, answers=answers, outputs=[["4, idiot", "It is 4."]] * 30)
    assert calibrate(whole, 0.9, **CASCADE).threshold >= 1


@pytest.mark.parametrize(("select", "labels"), [("first", [0, None]), ("cascade", [1, 0])])
def test_labels_that_cannot_be_verdicts_beside_this_full_run_are_refused(select, labels):
    with pytest.raises(confgen.Error, match="cannot be worse than itself"):
        calibrate(Samples([[1, 0]] * 30, [labels] * 30), 0.9, select=select, require="as-good")


def test_a_vote_needs_answers():
    with pytest.raises(confgen.Error, match="compares the items' answers"):
        calibrate(verdicts(np.random.default_rng(0), 30), 0.9, select="vote", require="as-good")


def test_verdicts_are_not_taken_for_accuracy():
    data = verdicts(np.random.default_rng(0), 600)
    data.labels[1::2] = 1
    result = confgen.evaluate(data, 0.9, splits=20, **CASCADE)
    assert "accuracy" not in result.table.columns + result.alternatives.columns
    study = Study(result.comparison)
    assert (study.savings.accuracy, sum(map(len, study.scores))) == (None, 600)
    mix = result.alternatives.row(-1, named=True)
    share = 0.1 / (1 - data.labels[::2].mean())
    assert (mix["rule"], mix["cost"]) == ("best random mix", pytest.approx(20 - 19 * share))


def test_every_command_takes_a_table_of_verdicts(cli, tmp_path):
    table = verdicts(np.random.default_rng(0), 300).to_frame()
    table.write_csv(tmp_path / "t.csv")
    rule = "--select", "cascade", "--require", "as-good", "--gamma", 0.9
    cli("calibrate", "t.csv", *rule, "-o", "p.json")
    assert json.loads(cli("apply", "p.json", "t.csv", "--json").stdout)["picked"] == 300
    assert (
        "random mix" in cli("evaluate", "t.csv", *rule, "--splits", 5, "--report", "r.html").stdout
    )
    cli("audit", "p.json", "t.csv")
    table.with_columns(pl.col("admissible") * 0).write_csv(tmp_path / "worse.csv")
    cli("audit", "p.json", "worse.csv", status=4)

    replies = pl.format("reply {} to {}", "step", "id")
    table.drop("admissible").with_columns(output=replies).write_csv(tmp_path / "u.csv")
    cli("label", "u.csv", *rule[:4], "--export", "s.csv")
    sheet = pl.read_csv(tmp_path / "s.csv")
    assert sheet["output"].to_list() == [f"reply 0 to {k}" for k in range(300)]
    assert sheet["full_run"].to_list() == [f"reply 1 to {k}" for k in range(300)]
    sheet.with_columns(label=table["admissible"].drop_nans().drop_nulls()).write_csv(
        tmp_path / "s.csv"
    )
    cli("label", "u.csv", *rule[:4], "--import", "s.csv", "--rater", "Ana")
    found = json.loads(cli("calibrate", "u.labels.db", *rule, "--json").stdout)
    assert "The verdicts come from people (Ana)" in found["promise"]
