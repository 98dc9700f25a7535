"""The budget of misses against its definition: over every fall of the coins, and in any order."""

import math
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from confgen.online import credit as credits
from confgen.online.agreement import Agreement
from confgen.online.credit import OVERDRAFT, Credit
from confgen.online.learner import Learner, Route
from confgen.online.plans import Choice, Plans

FLOOR = 0.02


def decide(credit, coin, floor=FLOOR):
    """Have one request stop early, on a copy. Returns the credit and the chance, if checked."""
    learner = Learner(replace(credit), None, floor, None)
    chance = learner.stop_early(Route(0, coin, floor), 0)
    return learner.credit, chance


def expected(value, credit, left, delay, choices, checks=(), misses=0, outcomes=0, worst=-math.inf):
    """Average over every coin, for traffic that sees all and makes `value` as high as it can.

    A request's `choices` are a miss (True), no miss (False) or a full run that fails (None). A
    check ends `delay` requests later.
    """
    credit = replace(credit)
    for end, chance, missed in checks:
        if end == left or not left:
            credit.settle(chance, missed)
    if not left:
        return value(credit=credit, misses=misses, outcomes=outcomes, worst=worst)
    checks = [check for check in checks if check[0] != left]
    held, chance = decide(credit, 0)

    def given_that(missed):
        def go_on(credit, checks, misses):
            excess = max(worst, misses - credit.alpha * credit.requests)
            counted = outcomes + (missed is not None)
            return expected(
                value, credit, left - 1, delay, choices, checks, misses, counted, excess
            )

        mean = chance * go_on(held, [*checks, (left - delay, chance, missed)], misses)
        if chance < 1:
            unchecked, no_chance = decide(credit, chance)
            assert no_chance is None
            mean += (1 - chance) * go_on(unchecked, checks, misses + bool(missed))
        return mean

    return max(map(given_that, choices))


@pytest.mark.parametrize(("delay", "overdraft"), [(1, 100), (3, 0), (9, 0), (9, 0.5)])
@pytest.mark.parametrize("n", [3, 5, 7])
def test_expected_misses_stay_within_their_budget(delay, overdraft, n, monkeypatch):
    def excess(credit, misses, outcomes, **_):
        return misses - credit.alpha * outcomes

    monkeypatch.setattr(credits, "OVERDRAFT", overdraft)
    choices = (True, False, None) if n < 7 else (True, False)
    assert expected(excess, Credit(0.4), n, delay, choices) <= overdraft * (delay > 1) + 1e-12


@pytest.mark.parametrize("delay", [1, 4])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_debits_are_an_unbiased_count_of_the_misses(delay, sign):
    def error(credit, misses, outcomes, **_):
        return sign * (credit.alpha * outcomes - credit.balance - misses)

    assert expected(error, Credit(0.7), 6, delay, (True, False, None)) == pytest.approx(
        0, abs=1e-12
    )
    assert expected(lambda misses, **_: misses, Credit(0.7), 6, delay, [True]) > 1


@pytest.mark.parametrize("delay", [1, 4])
def test_with_a_confidence_the_misses_make_a_martingale(delay):
    def growth(credit, misses, **_):
        debits = start.balance + credit.alpha * credit.requests - credit.balance
        return math.exp(start.theta * (misses - debits))

    start = Credit(0.3, 0.25, balance=4)
    assert expected(growth, start, 7, delay, (True, False)) == pytest.approx(1)
    assert expected(lambda misses, **_: misses, start, 7, delay, [True]) > 1


def test_with_a_confidence_the_bound_is_rarely_ever_passed(monkeypatch):
    def passes(worst, **_):
        return worst > 0

    monkeypatch.setattr(credits, "_HORIZON", 1)
    assert 0 < expected(passes, Credit.opening(0.6, 0.2), 16, 1, [True]) <= 0.8
    assert expected(passes, Credit.opening(0.6, 0.5), 19, 1, [True]) <= 0.5


@pytest.mark.parametrize(
    ("balance", "held", "is_paid"),
    [(1, 0, True), (0.99, 0, False), (1, OVERDRAFT, True), (3, OVERDRAFT + 2.5, False)],
)
def test_a_miss_is_paid_for_in_full_or_not_at_all(balance, held, is_paid):
    credit = Credit(0.25, balance=balance, held=held)
    assert credit.pay_for_miss() is is_paid
    assert credit == Credit(0.25, 0, balance - 0.75 * is_paid, held, requests=is_paid)


def unseen(credit, risk, rng):
    """A learner whose plan is the first item unseen, which it takes to miss at that rate."""
    learner = Learner(credit, None, FLOOR, rng)
    choice = Choice(-math.inf, direct=0, break_even=1, is_unseen=True)
    learner.plans = Plans(None, [credit.alpha], [choice], [1], [], [risk], risk, check_price=2)
    return learner


@pytest.mark.parametrize("confidence", [None, 0.9])
@pytest.mark.parametrize("gamma", [0.6, 0.9, 0.98])
def test_sure_misses_go_out_unchecked_and_never_beyond_their_share(gamma, confidence):
    credit, paid = Credit.opening(gamma, confidence), 0
    learner, opening = unseen(credit, 1, random.Random(0)), credit.balance
    for count in range(1, 10_001):
        route = learner.route()
        assert route.is_paid == route.is_unseen == (route.threshold is not None)
        assert not (route.is_paid and route.is_sampled)
        paid += route.is_paid
        if not route.is_paid:
            credit.earn()
        assert paid <= max(credit.alpha * count + opening, 0) + 1e-6
    assert credit.requests == 10_000
    assert paid > 0.95 * (credit.alpha * 10_000 + opening)


@pytest.mark.parametrize("balance", [3, 10, 200])
def test_on_average_the_credit_pays_for_each_miss_that_goes_out_unseen(balance):
    def after(coin):
        rng = SimpleNamespace(random=lambda: coin)
        learner = unseen(Credit(0.1, balance=balance, requests=5000), 0.3, rng)
        route = learner.route()
        assert route.is_unseen
        if chance := learner.stop_early(route, None):
            learner.credit.settle(chance, missed=True)
        return chance, learner.credit.balance

    chance, checked = after(0)
    assert (after(chance * 0.999)[0], after(chance)[0]) == (chance, None)
    mean, goes_out = chance * checked + (1 - chance) * after(chance)[1], 1 - chance
    assert mean == pytest.approx(balance + 0.1 - goes_out)
    assert checked >= 0


STEPS = st.lists(
    st.tuples(
        st.sampled_from(["whole", "early", "checks", "end"]), st.randoms(), st.integers(1, 400)
    ),
    max_size=25,
)


@given(gamma=st.floats(0.3, 0.999), confidence=st.none() | st.floats(0.5, 0.99), steps=STEPS)
def test_no_order_of_events_overdraws_the_credit(gamma, confidence, steps):
    credit, checks, debits = Credit.opening(gamma, confidence), [], 0
    opening, learner = credit.balance, Learner(credit, None, FLOOR, None)
    for kind, rng, count in steps:
        rng = random.Random(rng.random())
        for _ in range(count):
            if kind == "whole":
                credit.earn()
            elif kind != "end":
                coin = rng.random() * (kind == "early")
                if chance := learner.stop_early(Route(0, coin, FLOOR), 0):
                    checks.append(chance)
                    assert FLOOR <= chance <= 1
            elif checks:
                chance = checks.pop(rng.randrange(len(checks)))
                credit.settle(chance, missed := rng.choice([True, True, False, None]))
                debits += credit.debit(chance) if missed else 0
        at_worst = debits + sum(map(credit.debit, checks))
        allowed = opening + credit.alpha * credit.requests + OVERDRAFT
        assert at_worst <= max(allowed, 0) + 1e-6


@pytest.mark.parametrize(("rate", "chance"), [(0.02, 0.02), (0.003, 0.02), (0.05, 0.3)])
def test_the_interval_holds_the_true_agreement(rate, chance):
    rng, held, n = random.Random(0), 0, 5000
    for _ in range(300):
        shown, went_out = Agreement(n), 0
        for _ in range(round(rate * n)):
            if rng.random() < chance:
                shown.add_miss(chance)
            else:
                went_out += 1
        low, high = shown.interval(chance)
        held += low <= 1 - went_out / n <= high
        assert high - low < 0.15
    assert held >= 0.93 * 300
