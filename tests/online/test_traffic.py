"""The live promise as it is printed, on simulated traffic that is not exchangeable."""

import numpy as np
import pytest
from simulated_traffic import Requests, adversary, simulate

from confgen.online.credit import OVERDRAFT

pytestmark = pytest.mark.slow
N, BUDGET, GAMMA = 6000, 9, 0.9


def votes(rng, hard):
    """Easy questions nearly always get one answer, and hard ones any of three."""
    odd = rng.random((len(hard), BUDGET)) < np.where(hard, 0.9, 0.04)[:, None]
    return Requests(rng, odd * rng.integers(0, 3, odd.shape))


def cascade(rng, wrong, is_told=True, price=0.05):
    scores = np.c_[rng.normal(size=len(wrong)) - 2 * wrong * is_told, 0 * wrong]
    return Requests(rng, np.c_[wrong, 0 * wrong], scores, np.tile([price, 1], (len(wrong), 1)))


def traffic(name, rng):
    late, usual = np.arange(N) >= N // 2, rng.random(N) < 0.25
    if name == "steady":
        return votes(rng, usual), {}
    if name == "smoke tests, then spells":
        return votes(rng, np.arange(N) // 300 % 3 == 1), {}
    if name == "repeats":
        return cascade(rng, usual), {"choose": lambda _, number: number // 20}
    if name == "a swap that leaves the scores alone":
        return cascade(rng, usual & late, is_told=False), {"swaps": [N // 2]}
    if name == "an outage, then misses":
        return cascade(rng, late, is_told=False), {"down": range(200, N // 2)}
    if name == "kills":
        return votes(rng, usual), {"kills": range(1000, N, 1000)}
    requests = cascade(rng, usual, is_told=False)
    return requests, {"choose": adversary(requests, rng)}


TRAFFIC = [
    "steady",
    "smoke tests, then spells",
    "repeats",
    "a swap that leaves the scores alone",
    "an outage, then misses",
    "kills",
    "an adversary",
]


def runs(name, seeds, in_flight, **options):
    for seed in range(seeds):
        requests, own = traffic(name, np.random.default_rng(seed))
        yield simulate(requests, GAMMA, seed, in_flight, **own, **options)


@pytest.mark.parametrize("in_flight", [1, 200])
@pytest.mark.parametrize("name", TRAFFIC)
def test_the_promise_holds_on_average(name, in_flight):
    results = [*runs(name, 12, in_flight)]
    excess = [sum(one.missed) - (1 - GAMMA) * sum(one.counts) for one in results]
    allowed = OVERDRAFT * (in_flight > 1) * (6 if name == "kills" else 1)
    assert np.mean(excess) <= allowed + 2.5 * np.std(excess) / len(excess) ** 0.5
    assert np.mean([one.saving() for one in results]) > 1


@pytest.mark.parametrize("name", ["repeats", "an adversary"])
def test_with_a_confidence_few_runs_ever_pass_the_bound(name):
    results = [*runs(name, 30, 1, confidence=0.9)]
    assert np.mean([one.worst_excess(GAMMA) > 0 for one in results]) <= 0.1
    assert np.mean([one.saving() for one in results]) > 1


@pytest.mark.parametrize("in_flight", [1, 200])
@pytest.mark.parametrize("wrong", [1, 0.85, 0.5])
def test_a_cheap_stage_that_mostly_misses_keeps_the_promise_and_saves(wrong, in_flight):
    results = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        requests = cascade(rng, rng.random(N) < wrong, is_told=False)
        results.append(simulate(requests, GAMMA, seed, in_flight))
    excess = [sum(one.missed) - (1 - GAMMA) * N for one in results]
    assert np.mean(excess) <= OVERDRAFT * (in_flight > 1) + np.std(excess)
    if wrong == 1:  # Each miss is paid for, so the bound holds in every run and at every moment.
        assert max(one.worst_excess(GAMMA) for one in results) <= 1e-6
        assert not any(one.checks for one in results)
    # As much as sending a random share 1 − γ to the cheap stage, less 1% for learning.
    mix = GAMMA + (1 - GAMMA) * 0.05
    assert np.mean([1 / one.saving(N // 2) for one in results]) <= mix + 0.01


@pytest.mark.parametrize("price", [0.5, 0.9])
def test_a_dear_stage_that_guesses_is_a_random_mix_with_few_probes(price):
    rng = np.random.default_rng(0)
    result = simulate(cascade(rng, rng.random(N) < 0.75, False, price), GAMMA, 0)
    assert 1 / result.saving(N // 4) < GAMMA + (1 - GAMMA) * price + 0.004


def test_a_stage_that_does_not_pay_is_only_probed():
    rng = np.random.default_rng(0)
    result = simulate(cascade(rng, rng.random(N) < 0.9, False, price=0.5), 0.99, 0)
    assert 0.96 < result.saving(N // 2) < 1.02


def test_a_score_that_says_nothing_gives_a_random_mix():
    rng = np.random.default_rng(0)
    result = simulate(cascade(rng, rng.random(N) < 0.4, False, price=0.4), 0.9, 0)
    assert result.saving(N // 2) > 1  # Asking the cheap stage every time would cost 1.15.


def test_the_cost_is_normal_straight_after_an_outage():
    after = []
    for seed in range(10):
        requests = votes(rng := np.random.default_rng(seed), rng.random(N) < 0.25)
        usual, down = (simulate(requests, GAMMA, seed, down=at) for at in ((), range(3000, 4000)))
        after.append(down.saving(4000, 4400) / usual.saving(4000, 4400))
    assert np.mean(after) > 0.85
