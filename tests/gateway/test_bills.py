"""A small `benchmarks/bills.py`: what the provider itself charges for traffic through a gateway."""

import pytest
from simulated_bills import AT_ONCE, CASCADES, VOTES, measure

from confgen.online.allowance import ADVANCE

pytestmark = pytest.mark.slow
REQUESTS = 1000


def test_a_dear_and_useless_stage_costs_at_most_what_is_lent_for_learning():
    bill = measure(CASCADES["a useless stage at 90% of the price"], REQUESTS)
    # Over 5,000 requests, this much is 1.02. Those in flight may be larger than the average.
    assert bill.gateway < 1.01 + (ADVANCE + AT_ONCE) / REQUESTS


def test_prose_that_never_matches_becomes_a_random_mix():
    bill = measure(CASCADES["prose that never matches"], REQUESTS)
    assert bill.gateway < 1
    assert bill.agreement > 0.9


@pytest.mark.parametrize("name", ["the same, with `[answer] fields`", "Anthropic Messages"])
def test_a_good_stage_saves_more_than_a_random_mix(name):
    bill = measure(CASCADES[name], REQUESTS)
    assert bill.gateway < bill.mix
    assert bill.agreement > 0.85


def test_a_vote_on_prose_soon_stops():
    # The first ten votes, those in flight beside them, and a few later ones.
    assert measure(VOTES["a vote of 20 on prose"], REQUESTS).calls < 1 + 50 * 20 / REQUESTS


def test_a_vote_at_temperature_0_is_one_call():
    bill = measure(VOTES["a vote of 20 at temperature 0"], 100)
    assert (bill.calls, bill.agreement) == (1, 1)
