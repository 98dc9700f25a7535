"""The engine against the brute-force reading of the definitions."""

import asyncio
from dataclasses import replace
from fractions import Fraction
from itertools import product

import cases
import numpy as np
import pytest
import reference
from cases import GAMMAS, NAMES, REQUIREMENTS, datasets, rules, samples, selector, threshold_or_none
from hypothesis import given, settings
from hypothesis import strategies as st

import confgen


def at_threshold(rule, at, budget=4):
    policy = confgen.calibrate(confgen.Samples([[1.0] * budget] * 9, [[1] * budget] * 9), 0.5)
    cutoffs = (replace(policy.cutoffs[0], threshold=float(at)),)
    rule = replace(policy.rule, selector=selector(rule))
    return replace(
        policy, rule=rule, cutoffs=cutoffs, provenance=replace(policy.provenance, shortest=1)
    )


@pytest.mark.parametrize("require", REQUIREMENTS)
@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=40)
@given(data=st.data(), gamma=GAMMAS)
def test_threshold_is_the_definitions(name, require, data, gamma):
    rule, examples = data.draw(rules(name, require)), data.draw(datasets(name))
    for monotone in ("enforce", "average", "assume"):
        options = {"select": selector(rule), "require": require, "monotone": monotone}
        expected = reference.threshold(rule, require, examples, gamma, monotone)
        assert threshold_or_none(samples(examples), gamma, **options) == expected


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=25)
@given(data=st.data(), gamma=GAMMAS, require=st.sampled_from(REQUIREMENTS))
def test_wide_blocks_give_the_same_threshold(name, data, gamma, require):
    rule, examples = data.draw(rules(name, require)), data.draw(datasets(name, most=3))
    copies = 130
    # With every example repeated, the sum is a multiple, and this γ puts the bar in the same place.
    alike = gamma * (len(examples) * copies + 1) / ((len(examples) + 1) * copies)
    found = threshold_or_none(
        samples(examples * copies),
        gamma,
        select=selector(rule),
        require=require,
        trust_lengths=True,
    )
    assert found == reference.threshold(rule, require, examples, alike)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=40)
@given(data=st.data())
def test_every_way_of_selecting_agrees_and_pulls_no_more_than_needed(name, data):
    rule, examples = data.draw(rules(name)), data.draw(datasets(name, most=4))
    at = data.draw(st.sampled_from(reference.candidates(rule, examples)))
    policy = at_threshold(rule, at)
    for (scores, _, outputs), batch in zip(examples, policy.apply(samples(examples)), strict=True):
        indices, used, abstained = reference.select(rule, scores, outputs, at)
        expected = confgen.Selection(
            tuple(indices), used, abstained, tuple(outputs[t] for t in indices)
        )
        pairs = list(zip(outputs, map(float, scores), strict=True))
        rest, async_rest = iter(pairs), iter(pairs)

        async def stream(rest=async_rest):
            for pair in rest:
                yield pair

        assert batch == policy.select(scores, outputs) == policy.run(rest) == expected
        assert asyncio.run(policy.arun(stream())) == expected
        assert len(list(rest)) == len(list(async_rest)) == len(pairs) - used
        if policy.selector.stop_score:
            assert all(policy.step(scores[:t], outputs[:t]) is None for t in range(used))
            assert used == len(scores) or policy.step(scores[:used], outputs[:used]) == expected


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=60)
@given(data=st.data(), gamma=GAMMAS, require=st.sampled_from(REQUIREMENTS[:-1]))
def test_leave_one_out_admissibility_reaches_gamma(name, data, gamma, require):
    rule, examples = data.draw(rules(name, require)), data.draw(datasets(name, fewest=2))
    total = 0
    for k, example in enumerate(examples):
        others = samples(examples[:k] + examples[k + 1 :])
        at = threshold_or_none(others, gamma, select=selector(rule), require=require)
        assert at == reference.threshold(rule, require, examples[:k] + examples[k + 1 :], gamma)
        total += 1 if at is None else reference.outcome(rule, require, example, at)
    assert total >= gamma * len(examples)


@settings(max_examples=150)
@given(
    data=st.data(), gamma=GAMMAS, name=st.sampled_from(NAMES), require=st.sampled_from(REQUIREMENTS)
)
def test_a_result_with_missing_labels_holds_whatever_they_are(data, gamma, name, require):
    rule, examples = data.draw(rules(name, require)), data.draw(datasets(name, fewest=3))
    places = [(k, t) for k, (scores, _, _) in enumerate(examples) for t in range(len(scores))]
    holes = data.draw(st.lists(st.sampled_from(places), min_size=1, max_size=2, unique=True))

    def filled(values):
        copies = [(scores, list(labels), outputs) for scores, labels, outputs in examples]
        for (k, t), value in zip(holes, values, strict=True):
            copies[k][1][t] = value
        return copies

    fillings = product([Fraction(0), Fraction(1, 2), Fraction(1)], repeat=len(holes))
    possible = {reference.threshold(rule, require, filled(values), gamma) for values in fillings}
    try:
        data = samples(filled([None] * len(holes)))
        assert possible == {threshold_or_none(data, gamma, select=selector(rule), require=require)}
    except confgen.Error as error:
        message = str(error)
    else:
        return
    assert "labels that are missing" in message
    if require != "recall" and not require.startswith("recall") and possible != {None}:
        assert len(possible) > 1


@settings(max_examples=100)
@given(data=st.data(), gamma=GAMMAS, name=st.sampled_from(NAMES))
def test_the_open_doors_match_the_built_ins(data, gamma, name):
    rule, examples = data.draw(rules(name)), data.draw(datasets(name))
    rule["distinct"] = False
    expected = reference.threshold(rule, "precision", examples, gamma)
    data = samples(examples)

    def precision(labels):
        return sum(labels) / len(labels) if labels else 1

    assert threshold_or_none(data, gamma, select=selector(rule), require=precision) == expected
    unchanged = replace(selector(rule), post=lambda picked, scores, outputs: picked)
    assert threshold_or_none(data, gamma, select=unchanged, require="precision") == expected
    if rule.get("accumulate") == "sum":
        own = replace(selector(rule), accumulate=sum)
        assert threshold_or_none(data, gamma, select=own, require="precision") == expected
    points = [float(at) for at in reference.candidates(rule, examples)]
    if rule.get("exhausted") != "abstain":

        def picked(scores, at):
            return reference.select(rule, scores, None, at)[0]

        for own in (confgen.Custom(picked, grid=points), confgen.Custom(picked, lambda _: points)):
            assert threshold_or_none(data, gamma, select=own, require="precision") == expected
    if expected is not None:
        rows = [
            (k, at, reference.outcome(rule, "precision", example, at))
            for at in points
            for k, example in enumerate(examples)
        ]
        assert threshold_or_none(confgen.Measured(rows), gamma) == expected


@settings(max_examples=100)
@given(data=st.data(), gamma=GAMMAS, floor=st.sampled_from([Fraction(-1), Fraction(1, 20)]))
def test_floor_moves_the_bar(data, gamma, floor):
    rule = data.draw(rules("prefix"))
    examples = [
        (s, [max(a, Fraction(1, 10)) for a in labels], o)
        for s, labels, o in data.draw(datasets("prefix"))
    ]
    found = threshold_or_none(samples(examples), gamma, select=selector(rule), floor=float(floor))
    assert found == reference.threshold(rule, "any", examples, gamma, floor=floor)


def ladder(n, label=1):
    """Example k becomes admissible at λ = k."""
    return confgen.Samples([[k, n + 1] for k in range(1, n + 1)], [[0, label]] * n)


def test_gamma_is_the_decimal_that_was_typed():
    assert confgen.calibrate(ladder(99), 0.55).threshold == 55
    assert confgen.calibrate(ladder(99), np.float32(0.55)).threshold == 55
    assert confgen.calibrate(ladder(99), 0.550000000001).threshold == 56


@pytest.mark.parametrize(
    ("label", "gamma", "expected"), [(0.1, 0.05, 500), (1 / 3, 0.1, 300), (0.7, 0.35, 500)]
)
def test_sums_of_fractions_do_not_drift(label, gamma, expected):
    data = ladder(999, label)
    shuffled = data.take(np.random.default_rng(0).permutation(999))
    assert threshold_or_none(data, gamma) == threshold_or_none(shuffled, gamma) == expected


def test_ten_tenths_are_one():
    data = confgen.Samples([range(10)] * 9, [[0.1] * 10] * 9)
    assert confgen.calibrate(data, 0.9, require="at-least:1").threshold == 8


@pytest.mark.parametrize("accumulate", ["sum", "mean", "mean:3", "ema:0.3"])
def test_a_tie_in_calibration_is_a_tie_in_production(accumulate):
    rng = np.random.default_rng(0)
    scores, labels = rng.choice([0.1, 0.2, 0.3, 0.7], (400, 6)), rng.random((400, 6)) < 0.4
    policy = confgen.calibrate(
        confgen.Samples(scores, labels), 0.8, select=confgen.Prefix(accumulate)
    )
    assert cases.achieved(policy, scores, labels).sum() >= 401 * 0.8
    assert [policy.run(enumerate(row)).used for row in scores] == policy.apply(scores).used.tolist()


def test_a_million_examples_of_twenty_items():
    rng = np.random.default_rng(0)
    scores, labels = rng.random((10**6, 20), np.float32), rng.random((10**6, 20), np.float32) < 0.3
    first = labels.argmax(axis=1)
    needed = np.where(np.arange(20) < first[:, None], scores, -np.inf).max(axis=1)
    needed[~labels.any(axis=1)] = np.inf
    assert (
        confgen.calibrate(confgen.Samples(scores, labels), 0.9).threshold
        == np.sort(needed)[900_000]
    )


def test_one_long_example_does_not_pad_the_others():
    import tracemalloc

    rng = np.random.default_rng(0)
    scores = [rng.random(10_000), *rng.random((100_000, 5))]
    data = confgen.Samples(scores, [row > 0.3 for row in scores])
    confgen.calibrate(ladder(9), 0.5)
    tracemalloc.start()
    confgen.calibrate(data, 0.9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * data.scores.nbytes


def test_threshold_on_real_data(public):
    data = confgen.read(public("nq_gpt35"), score="logprob")
    assert confgen.calibrate(data, 0.55).threshold == -1.92349585


@pytest.mark.parametrize("name", ["prefix", "first", "prefix-top"])
@settings(max_examples=60)
@given(data=st.data(), gamma=GAMMAS, require=st.sampled_from(REQUIREMENTS))
def test_a_short_sequence_goes_on_in_the_worst_way(name, data, gamma, require):
    rule, examples = data.draw(rules(name, require)), data.draw(datasets(name, fewest=3, most=5))
    budget, points = max(len(one[0]) for one in examples), reference.candidates(rule, examples)
    further = list(product((0, 9000), (0, 1)))

    def worst(example, at):
        continued = (
            (
                example[0] + [s for s, _ in more],
                example[1] + [a for _, a in more],
                [*example[2], *"xyz"],
            )
            for more in product(further, repeat=budget - len(example[0]))
        )
        return min(reference.outcome(rule, require, one, at) for one in continued)

    rows = [[worst(example, at) for at in points] for example in examples]
    totals = [sum(min(row[k:]) for row in rows) for k in range(len(points))]
    expected = next(
        (at for at, t in zip(points, totals, strict=True) if t >= (len(rows) + 1) * gamma), None
    )
    options = {"select": selector(rule), "require": require, "trust_lengths": False}
    found = threshold_or_none(samples(examples), gamma, **options)
    if expected is None or not any(
        reference.select(rule, s, o, expected)[0] for s, _, o in examples
    ):
        assert found is None
    elif require == "any" and name != "prefix-top" and rule["accumulate"] == "max":
        assert found == expected
    else:
        assert found is None or found >= expected
