"""Asking only for the labels that can move the threshold."""

import runpy

import numpy as np
import pytest
from cases import (
    GAMMAS,
    NAMES,
    REQUIREMENTS,
    datasets,
    questions,
    rules,
    samples,
    selector,
)
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

import confgen
from confgen.core.calibration import Calibration
from confgen.core.data import Strata
from confgen.core.guarantees import guarantee_of
from confgen.core.needed_labels import compared_items, highest_possible, wanted
from confgen.core.rules import RuleSpec


def label_as_asked(whole, gamma, select, require="any", trust_lengths=True, group=None, **promise):
    guarantee, labels = guarantee_of(gamma, **promise), np.full(len(whole.scores), np.nan)
    rule = RuleSpec(select=select, require=require).build(guarantee.answers_only)
    goal = Calibration(whole, rule, Strata.of(whole, group), 0, trust_lengths)
    possible = np.ones(len(labels), bool)
    while len((plan := wanted(goal.labelled(labels), guarantee)).items):
        batch, possible = plan.items[: plan.sure], possible & plan.possible
        assert np.isnan(labels[batch]).all()
        assert possible[batch].all()
        labels[batch] = whole.labels[batch]
    return goal.labelled(labels).samples


def thresholds(data, gamma, **options):
    try:
        return [one.threshold for one in confgen.calibrate(data, gamma, **options).cutoffs]
    except confgen.Unreachable:
        return None


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=80)
@given(
    data=st.data(),
    gamma=GAMMAS,
    require=st.sampled_from(["any", "all", *REQUIREMENTS]),
    trust=st.booleans(),
)
def test_the_threshold_is_what_labelling_everything_gives(name, data, gamma, require, trust):
    rule, whole = data.draw(rules(name, require)), samples(data.draw(datasets(name, most=9)))
    options = {"select": selector(rule), "require": require, "trust_lengths": trust}
    if data.draw(st.booleans()):
        options["group"] = [k % 2 for k in range(len(whole))]
    partial = label_as_asked(whole, float(gamma), **options)
    assert thresholds(partial, gamma, **options) == thresholds(whole, gamma, **options)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    rule=st.sampled_from([("first", "any"), ("prefix", "any"), ("filter", "all"), ("vote", "any")]),
    gamma=st.sampled_from([0.4, 0.6, 0.75]),
    groups=st.sampled_from([None, [0, 1] * 40]),
    digits=st.sampled_from([0, 3]),
)
def test_among_answered_too(seed, rule, gamma, groups, digits):
    scores, labels = questions(np.random.default_rng(seed), 80, items=4)
    answers = np.where(labels, "right", scores.round().astype(str))
    whole = confgen.Samples(scores.round(digits), labels, answers=answers)
    options = {"select": rule[0], "require": rule[1], "group": groups, "among_answered": True}
    partial = label_as_asked(whole, gamma, **options)
    assert thresholds(partial, gamma, **options) == thresholds(whole, gamma, **options)


@settings(max_examples=30)
@given(
    seed=st.integers(0, 10**6),
    select=st.sampled_from(["first", "prefix"]),
    groups=st.sampled_from([None, [0, 1] * 15]),
    confidence=st.sampled_from([None, 0.9]),
)
def test_going_on_ends_at_the_highest_target_that_all_labels_reach(
    seed, select, groups, confidence
):
    whole = confgen.Samples(*questions(np.random.default_rng(seed), 30, items=2))
    goal = Calibration(whole, RuleSpec(select=select).build(), Strata.of(whole, groups), 0, True)
    labels, target = np.full(len(whole.scores), np.nan), guarantee_of(0.985, confidence)
    while (lower := highest_possible(goal.labelled(labels), target)) and len(
        asked := wanted(goal.labelled(labels), lower).items[:3]
    ):
        labels[asked] = whole.labels[asked]
    options = {"select": select, "group": groups, "confidence": confidence}
    reached = float(lower.gamma) if lower else 0
    assert thresholds(whole, round(reached + 0.01, 2), **options) is None
    if lower:
        partial = goal.labelled(labels).samples
        assert (
            thresholds(partial, reached, **options)
            == thresholds(whole, reached, **options)
            is not None
        )


@pytest.mark.parametrize(
    ("select", "is_ragged"), [("vote", False), ("vote", True), ("first", True), ("cascade", False)]
)
def test_no_worse_needs_only_the_compared_items_for_any_target(select, is_ragged):
    rng = np.random.default_rng(0)
    answers = [rng.choice(3, 4 - is_ragged * (k % 9 == 0), p=[0.8, 0.1, 0.1]) for k in range(300)]
    whole = confgen.Samples(
        [rng.random(len(row)) for row in answers],
        [row == k % 2 for k, row in enumerate(answers)],
        answers=[row.astype(str) for row in answers],
        columns={"stage": [list("abcd")] * 300, "cost": [[1, 2, 4, 8]] * 300}
        if select == "cascade"
        else {},
    )
    options = {"select": select, "require": "no-worse"}
    goal = Calibration(whole, RuleSpec(**options).build(), Strata.of(whole), 0, False)
    needed = compared_items(goal, guarantee_of(0.9))
    assert needed.mean() < 0.6
    partial = goal.labelled(np.where(needed, whole.labels, np.nan)).samples
    for gamma in (0.5, 0.85, 0.88, 0.92, 0.95, 0.99):
        assert thresholds(partial, gamma, **options) == thresholds(whole, gamma, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"among_answered": True},
        {"among_answered": True, "group": [0, 1] * 200},
        {"select": confgen.First(exhausted="abstain"), "group": [0, 1] * 200},
    ],
)
def test_one_answer_takes_few_labels(options):
    whole = confgen.Samples(*questions(np.random.default_rng(0), 400))
    options = {"select": "first"} | options
    partial = label_as_asked(whole, 0.75, **options)
    assert np.sum(~np.isnan(partial.labels)) < 1.7 * len(whole)
    assert thresholds(partial, 0.75, **options) == thresholds(whole, 0.75, **options) is not None


def test_labels_that_were_spared_are_not_held_against_the_model():
    whole = confgen.Samples(np.zeros((100, 1)), [[1], [1], [1], [0]] * 25)
    partial = label_as_asked(whole, 0.9, "first")
    assert np.isnan(partial.labels).mean() > 0.5
    with pytest.raises(confgen.Unreachable, match=r"reaches at most 0\.9 ") as error:
        confgen.calibrate(partial, 0.9, select="first")
    assert error.value.highest_gamma >= 0.75


@pytest.mark.parametrize(
    ("select", "require", "confidence", "most"),
    [
        ("prefix", "any", None, 0.4),
        ("prefix", "any", 0.95, 0.45),
        ("filter", "all", None, 0.5),
        (confgen.First(exhausted="abstain"), "any", None, 0.3),
        (confgen.Prefix("auto"), "any", None, 0.6),
    ],
)
def test_few_labels_are_asked(select, require, confidence, most):
    whole = confgen.Samples(*questions(np.random.default_rng(0), 300))
    options = {"select": select, "require": require, "confidence": confidence}
    partial = label_as_asked(whole, 0.8, **options)
    assert np.mean(~np.isnan(partial.labels)) < most
    found, expected = (confgen.calibrate(data, 0.8, **options) for data in (partial, whole))
    assert (found.threshold, found.level) == (expected.threshold, expected.level)
    (low, high), (least, most) = (one.cutoffs[0].ceiling_interval for one in (found, expected))
    assert low <= least < most <= high
    with pytest.raises(confgen.Error, match="label"):
        confgen.calibrate(partial, 0.8, select="cover", require="recall")


@pytest.mark.parametrize(
    ("name", "score", "flags", "most"),
    [
        ("triviaqa_llama13b", "count_so_far", {"gamma": 0.7}, 1708 / 500),
        ("nq_gpt35", "logprob", {"gamma": 0.55}, 9791 / 3610),
        ("nq_gpt35", "logprob", {"gamma": 0.7, "select": "first", "among_answered": True}, 1.5),
        ("vote_gsm8k_gpt35", "score", {"gamma": 0.85, "select": "vote", "among_answered": True}, 1),
    ],
)
def test_label_counts_on_real_data(public, monkeypatch, name, score, flags, most):
    data = confgen.read(public(name), score=score)
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    labels_asked = runpy.run_path(str(ROOT / "benchmarks" / "labels.py"))["labels_asked"]
    assert labels_asked(data, **flags)[0] <= most * len(data)
