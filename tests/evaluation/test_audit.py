"""The audit: rare false alarms however often it is run, and quick to see a late fall."""

import numpy as np
import pytest
from cases import questions
from hypothesis import given
from hypothesis import strategies as st

import confgen
from confgen import Samples
from confgen.evaluation.audit import log_wealth

SCORES, LABELS = questions(np.random.default_rng(0), 500, items=10)
POLICY = confgen.calibrate(Samples(SCORES, LABELS), 0.9)


def watch(values, policy=POLICY, **columns):
    data = Samples(np.zeros((len(values), 1)), np.reshape(values, (-1, 1)), columns=columns)
    return confgen.audit(policy, data, as_shown=True).watches


@given(st.lists(st.sampled_from([0, 0.5, 1]), max_size=12), st.sampled_from([0.3, 0.877]))
def test_wealth_is_a_martingale_from_one_at_the_level(history, level):
    def wealth(values):
        return np.exp(log_wealth(np.array(values, float), level)[0][-1]) if values else 1

    expected = level * wealth([*history, 1]) + (1 - level) * wealth([*history, 0])
    assert expected == pytest.approx(wealth(history))


def test_false_alarms_at_the_stated_level_are_rare():
    rng = np.random.default_rng(0)
    alarms = [watch(rng.random(10_000) < POLICY.level)[0].alarm_at is not None for _ in range(600)]
    assert 0 < np.mean(alarms) <= 0.05


def test_a_late_fall_is_caught_quickly():
    rng, chance = np.random.default_rng(0), np.r_[np.full(5000, 0.9), np.full(1000, 0.7)]
    watches = [watch(rng.random(6000) < chance)[0] for _ in range(200)]
    assert 0 < np.median([one.alarm_at - 5000 for one in watches]) <= 200
    assert abs(np.median([one.since for one in watches]) - 5000) < 15


def test_an_alarm_stands_when_the_file_grows():
    fall = [1] * 100 + [0] * 20
    assert watch(fall)[0].alarm_at == watch(fall + [1] * 5000)[0].alarm_at > 100


@pytest.mark.parametrize("accumulate", ["max", "mix", "auto"])
def test_a_log_that_the_policy_cut_short_is_replayed_exactly(accumulate):
    policy = confgen.calibrate(
        Samples(SCORES.round(), LABELS), 0.85, select=confgen.Prefix(accumulate)
    )
    used = policy.apply(SCORES.round(), keys=np.arange(500) + 0.5).used
    scores, labels = (
        [row[:k] for row, k in zip(rows, used, strict=True)] for rows in (SCORES.round(), LABELS)
    )
    (found,) = confgen.audit(policy, Samples(scores, labels)).watches
    assert found.admissibility == np.mean([row.any() for row in labels])


def test_only_what_was_shown_needs_labels():
    shown = POLICY.apply(SCORES).picked.reshape(LABELS.shape)
    assert not confgen.audit(POLICY, Samples(SCORES, np.where(shown, LABELS, np.nan))).alarm
    with pytest.raises(confgen.Error, match="could hide a fall"):
        confgen.audit(POLICY, Samples(SCORES, np.where(shown, np.nan, LABELS)))


def test_each_group_is_watched_by_itself():
    policy = confgen.calibrate(Samples(SCORES, LABELS), 0.85, group=["a", "b"] * 250)
    a, b = watch([1, 1, 1, 0] * 100, policy, group=["a", "b"] * 200)
    assert a.alarm_at is None
    assert b.alarm_at is not None


def test_abstentions_cannot_hide_a_fall_among_the_answers():
    options = {"select": confgen.First(exhausted="abstain"), "among_answered": True}
    policy = confgen.calibrate(Samples(SCORES, LABELS), 0.8, **options)
    (found,) = watch(([1] * 9 + [0]) * 30, policy, abstained=([1] * 8 + [0, 0]) * 30)
    assert (found.n, found.admissibility) == (60, 0.5)
    assert found.alarm_at is not None


def test_the_groups_share_the_risk_of_a_false_alarm():
    policy = confgen.calibrate(Samples(SCORES, LABELS), 0.85, group=list("abcd") * 125)
    values = np.tile([1, 1, 0], 200)[:, None]
    data = Samples(values, values, columns={"group": ["a"] * 600})

    def alarm(policy, risk):
        found = confgen.audit(policy, data, level=0.8, false_alarm=risk, as_shown=True)
        return found.watches[0].alarm_at

    assert alarm(policy, 0.2) == alarm(POLICY, 0.05) > alarm(POLICY, 0.2)
