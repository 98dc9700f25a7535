"""Refusals, messages and the doors for users' own functions."""

import numpy as np
import pytest
from cases import questions

import confgen
from confgen import Samples, calibrate

SCORES, LABELS = questions(np.random.default_rng(0), 300)
DATA = Samples(SCORES, LABELS)


def test_too_few_examples_says_how_many():
    with pytest.raises(confgen.Unreachable, match=r"too few examples.*at least 19") as caught:
        calibrate(Samples([[1]] * 18, [[1]] * 18), 0.95)
    assert (caught.value.examples_needed, caught.value.highest_gamma) == (19, 0.9473)
    assert calibrate(Samples([[1]] * 19, [[1]] * 19), 0.95).threshold == -np.inf


def test_poor_generations_say_the_highest_gamma():
    with pytest.raises(
        confgen.Unreachable, match=r"not good enough.*lower gamma to 0\.6,"
    ) as caught:
        calibrate(Samples([[1]] * 99, [[1]] * 60 + [[0]] * 39), 0.7)
    assert caught.value.examples_needed is None


@pytest.mark.parametrize(
    "options",
    [{"select": confgen.First(exhausted="abstain")}, {"select": "filter", "require": "all"}],
)
def test_a_policy_that_never_answers_is_refused(options):
    data = Samples([[1]] * 30 + [[0]] * 19, [[0]] * 30 + [[1]] * 19)
    with pytest.raises(confgen.Unreachable, match="never answers") as caught:
        calibrate(data, 0.9, **options)
    assert calibrate(data, caught.value.highest_gamma, **options).abstention_rate < 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Samples([[1, np.nan]], [[1, 0]]), "score of item 2 of example 0 is nan"),
        (lambda: Samples(np.ma.masked_equal([[1, 0]], 0)), "item 2 of example 0 is nan"),
        (lambda: Samples([[1], [np.inf]], ids=["a", "b"]), "example 'b' is inf"),
        (lambda: Samples([[1], [2]], [[1], [1.5]]), r"example 1 is 1\.5.*\[0, 1\]"),
        (lambda: Samples([[1], [2]], [[np.nan], [-1]]), r"example 1 is -1"),
        (lambda: Samples([[1, 2]], [[1]]), "1 labels but 2 scores"),
        (lambda: Samples([1, 2]), "2-D array"),
        (lambda: Samples([]), "no examples"),
        (lambda: Samples([[1], []]), "no items in example 1"),
        (lambda: Samples([["high"]]), "must be numbers"),
        (lambda: calibrate(Samples(SCORES), 0.5), "no labels"),
        (lambda: calibrate(SCORES, 0.5), "Expected Samples"),
        (lambda: calibrate(DATA, 90), r"write 0\.9"),
        (lambda: calibrate(DATA, np.nan), "finite number"),
        (lambda: calibrate(DATA, 0.5, select="top"), "negative score"),
        (lambda: calibrate(DATA, 0.5, select=confgen.First), "must be a selector"),
        (lambda: calibrate(DATA, 0.5, require="most"), "Choose one of: any, all"),
        (lambda: calibrate(DATA, 0.5, require="recall:2"), "Three take a number"),
        (lambda: calibrate(DATA, 0.5, monotone="maybe"), "enforce, average, assume"),
        (lambda: calibrate(DATA, 0.5, floor=0.1), "at least the floor"),
        (lambda: calibrate(DATA, 0.5, select=confgen.Prefix(distinct=True)), "none were given"),
        (lambda: calibrate(DATA, 0.5, select=confgen.Prefix(lambda _: np.nan)), "gets NaN"),
        (lambda: calibrate(DATA, 0.5, select=confgen.Prefix(post=lambda *_: [5])), "from 0 to 0"),
        (
            lambda: calibrate(DATA, 1, select=confgen.Prefix(exhausted="abstain"), require="sum"),
            "no meaning",
        ),
        (lambda: confgen.Prefix(exhausted="best"), "keep, abstain"),
        (lambda: confgen.Prefix("ema:2"), "Two take a number"),
        (lambda: confgen.Measured([("a", 0, 1), ("a", 0, 0)]), "new for its example"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(confgen.Error, match=message):
        make()


def test_a_missing_label_matters_only_if_it_could_move_the_threshold():
    after_first = LABELS.cumsum(axis=1) - LABELS > 0
    lazy = Samples(SCORES, np.where(after_first, np.nan, LABELS))
    assert calibrate(lazy, 0.8).threshold == calibrate(DATA, 0.8).threshold
    with pytest.raises(confgen.Error, match=r"missing \([\d,]+ in all; the first is that of item"):
        calibrate(lazy, 0.5, select="first")


def test_a_log_of_retries_serves_prefix_and_names_itself_as_the_cause_for_first():
    ends = np.where(LABELS.any(axis=1), LABELS.argmax(axis=1) + 1, 6)
    cut = Samples(
        *([row[:end] for row, end in zip(rows, ends, strict=True)] for rows in (SCORES, LABELS))
    )
    assert calibrate(cut, 0.8).threshold == calibrate(DATA, 0.8).threshold
    for select, require in (("first", "any"), ("prefix", "recall"), ("prefix", "precision")):
        with pytest.raises(confgen.Unreachable, match=r"cut short by their labels.*trust_lengths"):
            calibrate(cut, 0.6, select=select, require=require)
    assert confgen.evaluate(cut, 0.6, select="first", splits=2)["unreachable"][0] == 1
    assert calibrate(cut, 0.6, select="first", trust_lengths=True).n == 300


def test_calibration_counts_what_post_processing_returns():
    def newest(picked, scores, outputs):
        assert len(scores) == picked[-1] + 1
        return picked[-1:]

    processed = calibrate(DATA, 0.6, select=confgen.Prefix(post=newest), monotone="assume")
    assert (
        processed.threshold
        == calibrate(DATA, 0.6, select=confgen.First(exhausted="keep"), monotone="assume").threshold
    )
    assert processed.threshold != calibrate(DATA, 0.6).threshold


def test_a_judgement_is_called_once_for_each_distinct_selection():
    calls = []

    def judge(outputs, example):
        calls.append((example.id, tuple(outputs)))
        return example.reference in outputs

    outputs = np.where(LABELS, "right", "wrong").astype(object) + np.where(
        LABELS, "", np.arange(6).astype(str)
    )
    data = Samples(SCORES, outputs=outputs, columns={"reference": ["right"] * 300})
    policy = calibrate(data, 0.8, require=confgen.Judgement(judge))
    assert policy.threshold == calibrate(DATA, 0.8).threshold
    assert len(calls) == len(set(calls))


def test_a_custom_selector_is_used_in_production_as_it_was_calibrated():
    """Its breakpoints are incomplete, which must not let production see another selection."""
    own = confgen.Custom(
        lambda scores, at: range(int(np.clip(at, 1, 6))), lambda scores: [scores[0] + 4]
    )
    policy = calibrate(DATA, 0.7, select=own)
    picked = policy.apply(DATA).picked.reshape(LABELS.shape)
    assert (picked & LABELS).any(axis=1).sum() == np.ceil(301 * 0.7)


def test_the_level_is_null_where_nothing_proves_it():
    assert calibrate(DATA, 1.5, require="sum").level is None
    assumed = calibrate(DATA, 0.6, select="first", monotone="assume")
    assert assumed.level is None
    assert "cannot confirm" in assumed.promise
    assert calibrate(DATA, 0.6, monotone="assume").level == calibrate(DATA, 0.6).level


def test_an_abstaining_promise_states_its_abstention_rate():
    policy = calibrate(DATA, 0.9, select=confgen.First(exhausted="abstain"))
    assert "a wrong answer is shown for at most 13% of new examples" in policy.promise
    assert "Your target of at most 10% is met on average" in policy.promise
    assert f"gave no answer to {policy.apply(DATA).abstained.mean():.1%}" in policy.promise
