"""The budget of money against its definition: what is wasted on any stretch of traffic."""

from collections import deque
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from confgen.online.allowance import ADVANCE, SHARE_OF_BILL, Allowance

KEPT = 10
"""The most of its earlier savings that a bad spell may use up, in requests."""
SPELLS = st.lists(st.tuples(st.integers(1, 150), st.floats(0.1, 5), st.floats(0, 3)), max_size=6)
"""So many requests, each with a direct cost, and the multiple of it that a try costs in all."""


@given(spells=SPELLS)
def test_no_stretch_of_any_traffic_wastes_more_than_the_bound(spells):
    allowance, excess = Allowance(), []
    for count, direct, factor in spells:
        for _ in range(count):
            spent = factor * direct if allowance.is_open else direct
            allowance.count(spent, direct)
            excess.append(spent - (1 + SHARE_OF_BILL) * direct)
    dearest = max((direct for _, direct, _ in spells), default=0)
    one_try = max([0, *excess])
    sums = [0, *accumulate(excess)]
    assert max(sums) <= ADVANCE * dearest + one_try + 1e-6
    worst = max(total - min(sums[: end + 1]) for end, total in enumerate(sums))
    assert worst <= (ADVANCE + KEPT) * dearest + one_try + 1e-6


@given(price=st.floats(0.05, 1), in_flight=st.integers(1, 300))
def test_a_stage_that_never_helps_adds_less_than_2_percent_to_5000_requests(price, in_flight):
    allowance, running, wasted = Allowance(), deque(), 0
    for _ in range(5000):
        running.append(is_probe := allowance.is_open)
        allowance.probes += is_probe
        wasted += price * is_probe
        if len(running) == in_flight:
            allowance.probes -= (was_probe := running.popleft())
            allowance.count(1 + price * was_probe, 1, was_probe)
    # It is still tried, so it would be noticed if it began to help.
    assert 0.01 * 5000 < wasted < 0.02 * 5000


def test_savings_pay_for_later_tries_but_only_so_many():
    allowance = Allowance()
    for _ in range(1000):
        allowance.count(0.2, 2)
    assert allowance.balance == pytest.approx(2 * KEPT)
    allowance.count(2 * (KEPT + ADVANCE) - 0.01, 0)
    assert allowance.is_open
    allowance.count(0.02, 0)
    assert not allowance.is_open
    allowance.count(2, 2)
    assert allowance.is_open


def test_nothing_is_lent_twice_while_no_request_gets_an_answer():
    assert [Allowance(probes=count).is_open for count in (ADVANCE - 1, ADVANCE)] == [True, False]
    (allowance := Allowance()).count(0.1, 0)
    assert not allowance.is_open
