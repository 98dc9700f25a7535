"""Each option against its definition, and in a simulation that the default promise fails."""

from fractions import Fraction
from math import comb

import numpy as np
import pytest
import reference
from cases import GAMMAS, NAMES, datasets, questions, rules, samples, selector, threshold_or_none
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import beta, binom

import confgen
from confgen import Samples, calibrate
from confgen.core.data import random_part
from confgen.core.guarantees.bounds import interval, lower_bound, p_value

ABSTAINING = confgen.First(exhausted="abstain")


def needing(thresholds, **columns):
    """Examples that are admissible from the given thresholds on."""
    n = len(thresholds)
    return Samples(np.c_[thresholds, np.full(n, 99)], np.tile([0, 1], (n, 1)), columns=columns)


def first_answering(rule, examples, points, reached):
    at = next((at for at, ok in zip(points, reached, strict=True) if ok), None)
    answers = at is not None and any(reference.select(rule, s, o, at)[0] for s, _, o in examples)
    return at if answers else None


@settings(max_examples=150)
@given(
    data=st.data(),
    gamma=GAMMAS,
    name=st.sampled_from(NAMES),
    confidence=st.sampled_from([0.61, 0.83]),
)
def test_confidence_is_the_exact_binomial_bound(data, gamma, name, confidence):
    rule, examples = data.draw(rules(name)), data.draw(datasets(name, fewest=4, most=12))
    points, rows = reference.curves(rule, "at-least:1", examples)
    n = len(rows)
    tails = [
        sum(comb(n, j) * gamma**j * (1 - gamma) ** (n - j) for j in range(int(sum(column)), n + 1))
        for column in zip(*rows, strict=True)
    ]
    expected = first_answering(rule, examples, points, [tail <= 1 - confidence for tail in tails])
    options = {"select": selector(rule), "require": "at-least:1", "confidence": confidence}
    assert threshold_or_none(samples(examples), gamma, **options) == expected


def test_confidence_for_fractions_is_a_mixture_of_bets_in_any_row_order():
    n, gamma, rng = 200, 0.6, np.random.default_rng(0)
    scores, labels = (
        np.c_[np.arange(n), np.full(n, 999)],
        np.c_[rng.integers(0, 5, n), rng.integers(6, 11, n)] / 10,
    )
    best = [
        (2 * np.log(20) / (n * gamma * (1 - gamma) * share)) ** 0.5 for share in (0.7, 0.3, 0.1)
    ]

    def wealth(at):
        values = np.where(scores[:, 0] <= at, labels[:, 1], labels[:, 0])
        return np.mean([np.prod(1 + min(b, 0.9 / gamma) * (values - gamma)) for b in best])

    expected = next(at for at in range(n) if wealth(at) >= 20)
    for order in (np.arange(n), rng.permutation(n)):
        assert (
            calibrate(Samples(scores[order], labels[order]), gamma, confidence=0.95).threshold
            == expected
        )


@pytest.mark.parametrize(("low", "high"), [(0.63, 0.87), (0.02, 0.98)])
def test_confidence_and_its_level_hold_for_fractions(low, high):
    rng, labels = np.random.default_rng(0), np.tile([low, high], (100, 1))
    sets = [Samples(np.c_[rng.random(100), np.full(100, 2)], labels) for _ in range(400)]
    for confidence in (0.95, 0.6):
        policies = [calibrate(data, 0.75, confidence=confidence) for data in sets]
        true = low + (high - low) * np.array([one.threshold for one in policies])
        assert np.mean(true < 0.75) <= 1 - confidence
        assert np.mean(true < policies[0].level) <= 0.05
        # Hoeffding–Bentkus needs a mean of 0.85, however little the values vary.
        assert true.mean() < (0.8 if low > 0.5 else 0.86)


def test_confidence_holds_where_the_default_fails_half_the_time():
    rng = np.random.default_rng(0)
    sets = [needing(rng.random(100)) for _ in range(3000)]
    assert np.mean([calibrate(data, 0.8).threshold < 0.8 for data in sets[:500]]) > 0.4
    failures = np.mean([calibrate(data, 0.8, confidence=0.95).threshold < 0.8 for data in sets])
    assert failures == pytest.approx(binom.sf(86, 100, 0.8), abs=0.011)
    assert binom.sf(86, 100, 0.8) < 0.05 < binom.sf(85, 100, 0.8)


@settings(max_examples=150)
@given(data=st.data(), gamma=GAMMAS, name=st.sampled_from(NAMES))
def test_clusters_are_averaged(data, gamma, name):
    rule, examples = data.draw(rules(name)), data.draw(datasets(name, fewest=3, most=9))
    clusters = [data.draw(st.integers(0, 4)) for _ in examples]
    points, rows = reference.curves(rule, "any", examples)
    totals = [
        sum(
            value / clusters.count(cluster) for value, cluster in zip(column, clusters, strict=True)
        )
        for column in zip(*rows, strict=True)
    ]
    reached = [total >= (len(set(clusters)) + 1) * gamma for total in totals]
    found = threshold_or_none(samples(examples), gamma, select=selector(rule), cluster=clusters)
    assert found == first_answering(rule, examples, points, reached)


def test_clusters_hold_where_the_default_counts_copies():
    rng, users = np.random.default_rng(0), np.repeat(np.arange(9), 20)
    sets = [needing(rng.random(9)[users], user=users) for _ in range(1500)]
    assert np.mean([calibrate(data, 0.85).threshold for data in sets]) < 0.815
    assert np.mean(
        [calibrate(data, 0.85, cluster="user").threshold for data in sets]
    ) == pytest.approx(0.9, abs=0.01)


def test_groups_hold_where_the_default_fails_the_minority():
    rng, kinds = np.random.default_rng(0), np.array(["easy"] * 81 + ["hard"] * 19)
    sets = [
        needing(rng.random(100) * np.where(kinds == "easy", 0.5, 1), kind=kinds)
        for _ in range(1000)
    ]
    assert np.mean([calibrate(data, 0.8).threshold for data in sets]) < 0.5
    policies = [calibrate(data, 0.8, group="kind") for data in sets]
    assert np.mean([one.threshold_for("hard") for one in policies]) == pytest.approx(0.8, abs=0.01)
    assert (
        policies[0].threshold_for("easy") == calibrate(sets[0].take(kinds == "easy"), 0.8).threshold
    )
    assert "in any one group of 'kind'" in calibrate(sets[0], 0.6, group="kind").promise


def test_groups_are_never_guessed():
    data = needing(np.arange(43), kind=["a"] * 40 + ["tiny"] * 3)
    with pytest.raises(confgen.Unreachable, match="in group 'tiny': too few"):
        calibrate(data, 0.8, group="kind")
    policy = calibrate(data, 0.5, group="kind")
    with pytest.raises(confgen.Error, match="'new' was not among"):
        policy.select([1, 2], group="new")
    with pytest.raises(confgen.Error, match="needs each example's group"):
        policy.select([1, 2])


def test_confidence_holds_in_all_groups_at_once():
    data = needing(np.arange(400) % 100, kind=np.arange(400) // 100)
    alone = calibrate(data.take(slice(100)), 0.8, confidence=0.975).threshold
    assert calibrate(data, 0.8, confidence=0.9, group="kind").threshold_for(0) == alone


@settings(max_examples=150)
@given(data=st.data(), gamma=GAMMAS, name=st.sampled_from(NAMES), new=st.integers(0, 6))
def test_weights_follow_their_formula(data, gamma, name, new):
    rule, examples = data.draw(rules(name)), data.draw(datasets(name, fewest=2))
    weights = [data.draw(st.integers(1, 5)) for _ in examples]
    points, rows = reference.curves(rule, "any", examples)

    def expected(weight):
        totals = (
            sum(w * a for w, a in zip(weights, column, strict=True))
            for column in zip(*rows, strict=True)
        )
        return next(
            (
                at
                for at, total in zip(points, totals, strict=True)
                if total >= gamma * (sum(weights) + weight)
            ),
            None,
        )

    try:
        policy = calibrate(
            samples(examples),
            float(gamma),
            select=selector(rule),
            weight=weights,
            trust_lengths=True,
        )
    except confgen.Unreachable:
        for (scores, _, outputs), weight in zip(examples, weights, strict=True):
            assert (
                expected(weight) is None
                or not reference.select(rule, scores, outputs, expected(weight))[0]
            )
        return
    found = policy.threshold_for(weight=new)
    assert np.isnan(found) if expected(new) is None else found == expected(new)


def test_weights_hold_under_a_shift_that_the_default_fails():
    """Production's difficulty has density 2x where calibration's is uniform."""
    rng, plain, weighted = np.random.default_rng(0), [], []
    for _ in range(600):
        x, new = rng.random(60), np.sqrt(rng.random(200))
        plain.append(np.mean(new <= calibrate(needing(x), 0.8).threshold))
        picks = calibrate(needing(x), 0.8, weight=2 * x).apply(needing(new), weight=2 * new)
        weighted.append(np.mean((picks.used == 2) | picks.abstained))
    assert np.mean(plain) < 0.68
    assert 0.795 < np.mean(weighted) < 0.83


def test_too_high_a_weight_abstains_before_any_call():
    policy = calibrate(needing(np.arange(50)), 0.8, weight=np.ones(50))
    pairs = iter([("a", 1)])
    assert policy.run(pairs, weight=1000) == confgen.Selection((), 0, True, ())
    assert list(pairs)
    assert policy.level is None


def confident(rng, n):
    """Right with probability equal to the score: above λ, (1 + λ) / 2 of the answers are right."""
    scores = rng.random((n, 1))
    return Samples(scores, rng.random((n, 1)) < scores)


def test_among_answered_holds_where_the_default_hides_behind_abstentions():
    rng = np.random.default_rng(0)
    sets = [confident(rng, 1500) for _ in range(600)]
    assert (
        np.mean(
            [(1 + calibrate(data, 0.85, select=ABSTAINING).threshold) / 2 for data in sets[:50]]
        )
        < 0.75
    )
    found = [threshold_or_none(data, 0.85, select=ABSTAINING, among_answered=True) for data in sets]
    true = np.array([(1 + at) / 2 for at in found if at is not None])
    assert len(true) > 570
    assert np.sum(true < 0.85) <= 0.05 * len(sets)
    assert true.mean() < 0.905


@pytest.mark.slow
def test_among_answered_rarely_certifies_a_useless_score():
    rng = np.random.default_rng(0)
    sets = [Samples(rng.random((400, 1)), rng.random((400, 1)) < 0.799) for _ in range(1500)]
    made = [
        threshold_or_none(data, 0.8, select=ABSTAINING, among_answered=True) is not None
        for data in sets
    ]
    assert 0.01 < np.mean(made) <= 0.05


@pytest.mark.parametrize("seed", range(12))
def test_among_answered_is_the_fallback_procedure(seed):
    rng = np.random.default_rng(seed)
    scores = rng.random(600).round(2 - seed % 2)
    labels = rng.random(600) < scores**0.5
    aside = random_part(np.arange(600), 60, np.random.default_rng(0))
    thresholds = [*sorted(set(scores[aside]), reverse=True), -np.inf]
    fewest = np.log(0.01) / np.log(0.8) / 540
    starts = [
        next(at for at in thresholds if np.mean(scores[aside] > at) >= rate)
        for rate in np.geomspace(fewest, 1, 5)
    ]
    risk, expected = 0, None
    for at in thresholds:
        shown = labels[~aside & (scores > at)]
        risk += 0.01 * starts.count(at)
        if risk and binom.sf(shown.sum() - 1, len(shown), 0.8) <= risk:
            expected = at
        else:
            risk = 0
    data = Samples(scores[:, None], labels[:, None])
    assert (
        threshold_or_none(data, Fraction(4, 5), select=ABSTAINING, among_answered=True) == expected
    )


def test_the_abstention_cap_is_kept_or_refused():
    data, options = (
        confident(np.random.default_rng(0), 3000),
        {"select": ABSTAINING, "among_answered": True},
    )
    policy = calibrate(data, 0.8, max_abstain=0.75, **options)
    assert policy.threshold < 0.75
    assert "at least 80% of the new examples that get an answer" in policy.promise
    assert "at most 75% of new ones" in policy.promise
    with pytest.raises(confgen.Unreachable, match="abstaining at most 50%") as caught:
        calibrate(data, 0.8, max_abstain=0.5, **options)
    assert calibrate(data, caught.value.highest_gamma, max_abstain=0.5, **options).threshold < 0.5


@pytest.mark.parametrize(
    "options",
    [
        {"confidence": 0.9, "weight": "w"},
        {"confidence": 0.9, "monotone": "assume"},
        {"confidence": 0.9, "require": "sum"},
        {"weight": "w", "cluster": "w"},
        {"weight": "w", "monotone": "average"},
        {"among_answered": True, "cluster": "w", "select": ABSTAINING},
        {"among_answered": True, "max_abstain": 0.5, "select": confgen.Filter(post=max)},
        {"among_answered": True, "weight": "w", "select": ABSTAINING},
    ],
)
def test_combinations_without_a_proof_are_refused(options):
    data = Samples(*questions(np.random.default_rng(0), 100), columns={"w": range(100)})
    with pytest.raises(confgen.Error, match="No proof covers"):
        calibrate(data, 0.5, **options)


@pytest.mark.parametrize(
    ("gamma", "tolerance", "confidence"), [(0.9, 0.02, 0.95), (0.8, 0.1, 0.9), (0.95, 0.05, 0.99)]
)
def test_examples_needed_is_the_last_crossing(gamma, tolerance, confidence):
    n = np.arange(1, 5000)
    k = np.ceil(np.round((n + 1) * gamma, 9))
    enough = (k <= n) & (beta.ppf(1 - confidence, k, np.maximum(n + 1 - k, 1)) >= gamma - tolerance)
    assert confgen.examples_needed(gamma, tolerance, confidence) == n[~enough].max() + 1
    assert (
        confgen.examples_needed(gamma, tolerance, confidence, binary=False) > n[~enough].max() + 1
    )


def test_the_cap_is_on_the_upper_bound_of_the_abstention_rate():
    data = confident(np.random.default_rng(0), 1000)
    options = {"select": ABSTAINING, "among_answered": True}
    free = calibrate(data, 0.8, **options)
    silent = round(free.abstention_rate * free.n)
    bound = beta.ppf(0.95, silent + 1, free.n - silent)
    assert calibrate(data, 0.8, max_abstain=bound + 1e-6, **options).threshold == free.threshold
    with pytest.raises(confgen.Unreachable, match=f"up to {bound:.1%} of new ones"):
        calibrate(data, 0.8, max_abstain=bound - 1e-6, **options)


def test_a_weighted_ceiling_is_weighted_and_as_unsure_as_its_effective_size():
    labels = np.c_[np.zeros(100), np.arange(100) >= 11]
    weights = np.where(np.arange(100) < 10, 3.0, 1.0)
    policy = calibrate(Samples(np.tile([0, 1], (100, 1)), labels), 0.5, weight=weights)
    (cutoff,) = policy.cutoffs
    assert cutoff.ceiling == pytest.approx(89 / 120)
    assert cutoff.ceiling_interval == pytest.approx(interval(178 / 3, 178 / 3, 80, binary=False))
    assert "at 74.2%, with a 95% interval" in policy.promise


@pytest.mark.parametrize(("floor", "top"), [(0, 1), (-0.5, 1), (0.05, 1), (0, 3)])
def test_the_level_and_the_ceiling_are_on_the_scale_from_the_floor_to_the_top(floor, top):
    n, values = 200, np.linspace(0.4123, top, 200)
    rows = [row for k in range(n) for row in ((k, -np.inf, 0.1), (k, k, values[k]))]
    (cutoff,) = calibrate(confgen.Measured(rows), 0.5, floor=floor).cutoffs
    height, total = top - floor, (values - floor).sum() / (top - floor)
    assert cutoff.ceiling == pytest.approx(values.mean())
    expected = floor + height * np.array(interval(total, total, n, binary=False))
    assert cutoff.ceiling_interval == pytest.approx(tuple(expected))
    level = lower_bound((n + 1) * (0.5 - floor) / height, n, 0.95, binary=False)
    assert cutoff.level == (pytest.approx(floor + height * level) if top == 1 else None)


@pytest.mark.parametrize(("total", "n", "mean"), [(80, 100, 0.7), (9.5, 10, 0.5), (3, 10, 0.5)])
def test_the_bounds_are_their_formulas(total, n, mean):
    tail, seen = binom.sf(int(total) - 1, n, mean), max(total / n, mean)
    divergence = seen * np.log(seen / mean) + (1 - seen) * np.log((1 - seen) / (1 - mean))
    assert p_value(total, n, mean, binary=True) == pytest.approx(tail)
    both = min(np.exp(-n * divergence), np.e * tail)
    assert p_value(total, n, mean, binary=False) == pytest.approx(both)
    bound = lower_bound(total, n, 0.9, binary=False)
    assert p_value(total, n, bound, binary=False) == pytest.approx(0.1)
    k = int(total)
    exact = beta.ppf(0.025, k, n + 1 - k), beta.ppf(0.975, k + 1, n - k)
    assert interval(k, k, n, binary=True) == pytest.approx(exact)


def measured(values, floor=0):
    """Example k rises from `values[k, 0]` to `values[k, 1]` at λ = k, above the floor."""
    scaled = floor + (1 - floor) * values
    return confgen.Measured(
        [row for k, (low, high) in enumerate(scaled) for row in ((k, -np.inf, low), (k, k, high))]
    )


FRACTIONS = np.random.default_rng(0).integers([0, 6], [5, 9], (300, 2)) / 8


@pytest.mark.parametrize("cluster", [None, np.arange(300) // 2])
def test_confidence_does_not_depend_on_where_the_floor_lies(cluster):
    options = {"confidence": 0.7, "cluster": cluster}
    plain = calibrate(measured(FRACTIONS), 0.625, **options)
    lowered = calibrate(measured(FRACTIONS, -1), 0.25, floor=-1, **options)
    assert 100 < plain.threshold == lowered.threshold < 299
    assert lowered.level == pytest.approx(2 * plain.level - 1)


def test_confidence_for_clusters_is_the_hoeffding_bentkus_bound():
    totals = [(FRACTIONS[: k + 1, 1].sum() + FRACTIONS[k + 1 :, 0].sum()) / 2 for k in range(300)]
    expected = next(k for k in range(300) if p_value(totals[k], 150, 0.6, binary=False) <= 0.1)
    policy = calibrate(measured(FRACTIONS), 0.6, confidence=0.9, cluster=np.arange(300) // 2)
    assert policy.threshold == expected


def test_the_level_of_a_bet_is_what_the_same_examples_show_at_five_percent():
    policy = calibrate(measured(FRACTIONS), 0.6, confidence=0.6)
    stakes = [(2 * np.log(2.5) / (300 * 0.24 * share)) ** 0.5 for share in (0.7, 0.3, 0.1)]
    # The value that grows least when the mean is lowered is 1, under the smallest stake.
    growth = (1 + stakes[0] * (1 - policy.level)) / (1 + stakes[0] * 0.4)
    assert growth**300 == pytest.approx(0.4 / 0.05)
    assert calibrate(measured(FRACTIONS), 0.6, confidence=0.99).level == pytest.approx(0.6)


def test_examples_needed_for_fractions_is_the_last_crossing():
    def enough(n):
        return lower_bound((n + 1) * 0.8, n, 0.9, binary=False) >= 0.7

    expected = max(n for n in range(5, 300) if not enough(n)) + 1
    assert confgen.examples_needed(0.8, 0.1, 0.9, binary=False) == expected


def test_totals_that_cannot_be_added_exactly_are_refused():
    with pytest.raises(confgen.Error, match="too large to add exactly"):
        calibrate(measured(np.tile([0, 2.0**25], (64, 1))), 0.5)
    assert calibrate(measured(np.tile([0, 2.0**24], (64, 1))), 0.5).threshold == 0


def test_evaluate_counts_an_example_too_heavy_for_any_threshold_as_an_abstention():
    weights = np.where(np.arange(60) == 0, 1e9, 1)
    hopeless = Samples(np.tile([0, 1], (60, 1)), np.c_[np.zeros(60), np.arange(60) > 0])
    row = confgen.evaluate(hopeless, 0.5, weight=weights, splits=30).table.row(0, named=True)
    assert (row["admissibility"], row["abstention"]) == pytest.approx((1, 1), abs=1e-6)


def test_a_missing_label_is_not_taken_for_the_floor():
    labels = np.c_[np.full(40, np.nan), np.ones(40)]
    with pytest.raises(confgen.Error, match="missing"):
        calibrate(Samples(np.tile([0, 1], (40, 1)), labels), 0.5, floor=-1)
    with pytest.raises(confgen.Error, match="missing"):
        calibrate(Samples(np.tile([0, 1], (40, 1)), labels), 0.5, require=max)
