"""Asking only for the labels that can move the threshold."""

import copy
import runpy

import numpy as np
import pytest
from cases import (
    GAMMAS,
    NAMES,
    REQUIREMENTS,
    calibration,
    datasets,
    questions,
    rules,
    samples,
    selector,
    threshold_or_none,
)
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

import confgen
from confgen.core.guarantees import guarantee_of
from confgen.core.needed_labels import wanted


def label_as_asked(whole, gamma, select, require="any", confidence=None, trust=True):
    partial = copy.copy(whole)
    partial.labels = np.full(len(whole.scores), np.nan)
    goal = calibration(partial, trust, select=select, require=require)
    while len((plan := wanted(goal, guarantee_of(gamma, confidence))).items):
        batch = plan.items[: plan.sure]
        assert np.isnan(partial.labels[batch]).all()
        assert plan.possible[batch].all()
        partial.labels[batch] = whole.labels[batch]
    return partial, plan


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
    options = {"select": selector(rule), "require": require}
    partial, plan = label_as_asked(whole, float(gamma), **options, trust=trust)
    options["trust_lengths"] = trust
    assert (
        plan.threshold
        == threshold_or_none(partial, gamma, **options)
        == threshold_or_none(whole, gamma, **options)
    )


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
    partial, _ = label_as_asked(whole, 0.8, **options)
    assert np.mean(~np.isnan(partial.labels)) < most
    found, expected = (confgen.calibrate(data, 0.8, **options) for data in (partial, whole))
    assert (found.threshold, found.level) == (expected.threshold, expected.level)
    (low, high), (least, most) = (one.cutoffs[0].ceiling_interval for one in (found, expected))
    assert low <= least < most <= high
    with pytest.raises(confgen.Error, match="label"):
        confgen.calibrate(partial, 0.8, select="cover", require="recall")


@pytest.mark.parametrize(
    ("name", "score", "gamma", "most"),
    [("triviaqa_llama13b", "count_so_far", 0.7, 1708), ("nq_gpt35", "logprob", 0.55, 9791)],
)
def test_label_counts_on_real_data(public, monkeypatch, name, score, gamma, most):
    data = confgen.read(public(name), score=score)
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    labels_asked = runpy.run_path(str(ROOT / "benchmarks" / "labels.py"))["labels_asked"]
    assert labels_asked(data, gamma, "prefix", "any")[0] <= most
