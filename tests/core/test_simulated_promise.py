"""The default promise by simulation. True admissibility is known exactly or from a large sample."""

import numpy as np
import pytest
from cases import calibration, threshold_or_none
from scipy.special import expit

import confgen


def uniform(rng, n):
    """The true admissibility of threshold λ is λ itself."""
    return confgen.Samples(np.c_[rng.random(n), np.full(n, 2)], np.tile([0, 1], (n, 1)))


@pytest.mark.parametrize(("n", "gamma"), [(9, 0.5), (19, 0.9), (24, 0.7), (12, 0.55)])
def test_mean_admissibility_is_between_gamma_and_one_example_more(n, gamma):
    rng = np.random.default_rng(n)
    true = np.array([confgen.calibrate(uniform(rng, n), gamma).threshold for _ in range(3000)])
    error = 3 * true.std() / np.sqrt(len(true))
    assert error < 0.25 / (n + 1)
    assert gamma - error <= true.mean() <= gamma + 1 / (n + 1)
    assert true.mean() == pytest.approx(np.ceil(round((n + 1) * gamma, 9)) / (n + 1), abs=error)


def test_the_stated_level_fails_one_time_in_twenty():
    rng = np.random.default_rng(0)
    policies = [confgen.calibrate(uniform(rng, 50), 0.9) for _ in range(4000)]
    assert policies[0].level == pytest.approx(0.826, abs=5e-4)
    assert np.mean([one.threshold < one.level for one in policies]) == pytest.approx(
        0.05, abs=0.011
    )


def test_the_level_for_fractions_holds():
    rng = np.random.default_rng(0)
    failures = []
    for _ in range(500):
        data = confgen.Samples(np.c_[rng.random(80), np.full(80, 2)], np.tile([0.1, 0.9], (80, 1)))
        policy = confgen.calibrate(data, 0.6)
        failures.append(0.1 + 0.8 * policy.threshold < policy.level)
    assert 0.45 < policy.level < 0.5
    assert np.mean(failures) <= 0.05


def unrelated(rng, n):
    return np.arange(10) + rng.normal(0, 0.2, (n, 10)), rng.random((n, 10)) < 0.75


def weakly_related(rng, n):
    scores = rng.normal(size=(n, 10))
    return scores, rng.random((n, 10)) < expit(1.2 + 0.25 * scores)


@pytest.mark.parametrize(
    ("simulate", "n", "expected"),
    [
        (unrelated, 50, {"assume": 0.751, "average": 0.810, "enforce": 0.811}),
        (unrelated, 300, {"assume": 0.773, "average": 0.802, "enforce": 0.802}),
        (weakly_related, 300, {"assume": 0.794, "average": 0.809, "enforce": 0.852}),
    ],
)
def test_only_enforce_and_average_survive_falling_curves(simulate, n, expected):
    rng, select = np.random.default_rng(n), confgen.First(exhausted="abstain")
    population = confgen.Samples(*simulate(rng, 200_000))
    whole = calibration(population, select=select, monotone="assume")
    truth = whole.curves(whole.rule).sums(np.arange(len(population))).admissibility
    sets = [confgen.Samples(*simulate(rng, n)) for _ in range(1000)]
    for monotone, published in expected.items():
        found = [threshold_or_none(data, 0.8, select=select, monotone=monotone) for data in sets]
        true = [1 if at is None else truth.value(at) / 2**32 / len(population) for at in found]
        assert np.mean(true) == pytest.approx(published, abs=0.007)


def test_tied_top_scores_are_a_ceiling_too():
    """Above the tie nothing is picked, so a policy exists only if the tied items were lucky."""
    data = confgen.Samples([[1]] * 40 + [[0]] * 10, [[1]] * 37 + [[0]] * 13)
    policy = confgen.calibrate(data, 0.9, select="filter", require="all")
    assert policy.cutoffs[0].ceiling == 0.94
    assert "at 94.0%, with a 95% interval from 83.5% to 98.7%" in policy.promise
