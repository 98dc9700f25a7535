"""`auto`: cheaper than the simple rules, lazy, and unable to leak into the promise."""

from dataclasses import replace

import numpy as np
import pytest
from cases import achieved, questions
from scipy.special import expit

import confgen
from confgen import Auto, Prefix, Samples, calibrate
from confgen.core.data import blocks
from confgen.core.fitting.auto import _Fit
from confgen.core.fitting.model import Fitted
from confgen.core.fitting.setting_aside import fitting_part
from confgen.core.rules import RuleSpec
from confgen.core.rules.stop_scores import Seen

AUTO = Prefix("auto")
SCORES, LABELS = questions(np.random.default_rng(0), 600, items=8)
DATA = Samples(SCORES, LABELS)


def calls(data, gamma, splits=30, **selectors):
    table = confgen.evaluate(data, gamma, select=selectors, splits=splits).table
    return dict(zip(table["rule"], table["calls"], strict=True))


@pytest.mark.slow
def test_fitting_cannot_leak_into_the_promise():
    """Ten columns of noise invite overfitting; the truth is measured on fresh examples."""
    rng, names = np.random.default_rng(0), [f"noise {k}" for k in range(10)]

    def simulate(n):
        columns = {name: rng.random((n, 4)) for name in names}
        labels = rng.random((n, 4)) < 0.4
        return Samples(rng.random((n, 4)), labels, columns=columns), labels

    true, leaked = [], []
    for seed in range(400):
        (data, own), (fresh, labels) = simulate(200), simulate(600)
        policy = calibrate(data, 0.7, select=Prefix(Auto(names)), seed=seed)
        aside = fitting_part(data.ranks, 200, after_draws(seed, 200))
        true.append(
            (policy.apply(fresh, keys=rng.random(600)).picked.reshape(-1, 4) & labels).any(1).mean()
        )
        leaked.append(
            (policy.apply(data, keys=rng.random(200)).picked.reshape(-1, 4) & own)
            .any(1)[aside]
            .mean()
        )
    assert policy.n == 159
    assert np.mean(true) == pytest.approx(0.7, abs=0.007)
    assert np.mean(leaked) > 0.73


def after_draws(seed, n):
    rng = np.random.default_rng(seed)
    rng.random(n)
    return rng


def test_the_fit_ignores_the_calibration_examples():
    aside = fitting_part(DATA.ranks, 600, after_draws(0, 600))
    scores, labels = questions(np.random.default_rng(1), 600, items=8)
    scores[aside], labels[aside] = SCORES[aside], LABELS[aside]
    select = Prefix(Auto(prune=True))
    one, other = (calibrate(data, 0.8, select=select) for data in (DATA, Samples(scores, labels)))
    assert one.selector == other.selector
    assert one.threshold != other.threshold
    assert one.n == 600 - aside.sum()


def test_it_is_seeded_lazy_and_the_same_one_at_a_time():
    policy = calibrate(DATA, 0.85, select=AUTO)
    assert (
        policy == calibrate(DATA, 0.85, select=AUTO) != calibrate(DATA, 0.85, select=AUTO, seed=1)
    )
    for key, (scores, batch) in enumerate(
        zip(SCORES[:150], policy.apply(DATA, keys=range(600)), strict=False)
    ):
        pairs = enumerate(scores)
        assert (
            policy.run(pairs, key=key).indices
            == policy.select(scores, key=key).indices
            == batch.indices
        )
        assert len(list(pairs)) == 8 - batch.used


def test_ties_are_broken_by_a_fresh_draw_for_each_example():
    rng, true = np.random.default_rng(0), []
    for seed in range(150):
        policy = calibrate(
            Samples(np.ones((200, 4)), rng.random((200, 4)) < 0.5), 0.65, select=AUTO, seed=seed
        )
        true.append(1 - np.mean(0.5 ** policy.apply(np.ones((2000, 4))).used))
    assert np.mean(true) == pytest.approx(0.65, abs=0.01)
    assert {policy.select([1] * 4).used for _ in range(200)} == {1, 2}
    assert len({policy.select([1] * 4, key="same").used for _ in range(20)}) == 1
    with pytest.raises(confgen.Error, match="needs a `key`"):
        policy.step([1])


def test_few_examples_fall_back_to_a_simple_rule():
    policy = calibrate(DATA.take(slice(100)), 0.8, select=AUTO)
    assert (policy.selector.stop_score.name, policy.n) == ("max-mix", 100)


def simulated(kind, rng, n=750):
    chance = rng.beta(0.8, 0.8, (n, 1))
    labels = rng.random((n, 10)) < chance
    noise = rng.normal(size=labels.shape)
    scores = {
        "useless": noise,
        "sharp verifier": expit(8 * labels - 4 + noise),
        "weak verifier": expit(labels + noise),
        "difficulty only": expit(4 * chance + 0.5 * noise),
        "tied": np.round(expit(2 * labels + noise + 1), 1),
        "backwards": -(2.0 * labels + noise),
    }[kind]
    return Samples(scores, labels)


@pytest.mark.parametrize(
    "kind", ["useless", "sharp verifier", "weak verifier", "difficulty only", "tied", "backwards"]
)
@pytest.mark.parametrize("gamma", [0.65, 0.8])
def test_it_is_never_much_dearer_than_the_best_simple_rule(kind, gamma):
    found = calls(
        simulated(kind, np.random.default_rng(0)),
        gamma,
        60,
        auto=AUTO,
        max=Prefix(),
        sum=Prefix("sum"),
    )
    assert found["auto"] <= 1.03 * min(found["max"], found["sum"], found["fixed k"])


def test_further_columns_and_answers_save_calls():
    rng = np.random.default_rng(0)
    outputs = np.where(LABELS, 0, rng.integers(1, 99, LABELS.shape))
    data = Samples(
        rng.random(LABELS.shape), LABELS, outputs=outputs, columns={"verifier": 4 * LABELS + SCORES}
    )
    rules = {"one": AUTO, "more": Prefix(Auto(["verifier"])), "answers": Prefix(Auto(answers=True))}
    found = calls(data, 0.9, **rules)
    assert found["more"] < 0.6 * found["one"]
    assert found["answers"] < 0.95 * found["one"]
    policy = calibrate(data, 0.9, select=rules["more"])
    assert policy.run((k, {"score": 0.5, "verifier": 9}) for k in range(8)).used == 1
    with pytest.raises(confgen.Error, match="no column 'verifier'"):
        policy.select([0.5] * 8)


def test_a_cost_column_is_what_gets_minimised():
    rng = np.random.default_rng(0)
    scores, labels = questions(rng, 1500, items=8, signal=0.5)
    data = Samples(
        scores, labels, columns={"tokens": np.exp(rng.normal(4, 1.2, (1500, 1))) + 0 * scores}
    )
    rules = {"calls": AUTO, "tokens": Prefix(Auto(cost="tokens"))}
    table = confgen.evaluate(data, 0.8, select=rules, cost="tokens", splits=20).table
    assert table["cost"][1] < 0.85 * table["cost"][0]
    assert table["admissibility"][1] == pytest.approx(0.8, abs=0.015)


def test_pruning_shrinks_the_sets_and_keeps_the_promise():
    rng = np.random.default_rng(0)
    data, (scores, labels) = (
        Samples(*questions(rng, 3000, signal=3)),
        questions(rng, 20_000, signal=3),
    )
    whole, pruned = (
        calibrate(data, 0.85, select=Prefix(Auto(prune=prune))) for prune in (False, True)
    )
    assert pruned.apply(scores).sizes.mean() < 0.75 * whole.apply(scores).sizes.mean()
    assert achieved(pruned, scores, labels).mean() == pytest.approx(0.85, abs=0.02)


def test_auto_serves_first_and_other_requirements():
    for options in (
        {"select": confgen.First("auto", "abstain")},
        {"select": AUTO, "require": "at-least:2"},
    ):
        row = confgen.evaluate(DATA, 0.75, splits=30, **options).table.row(0, named=True)
        assert row["admissibility"] > 0.75 - 3 * row["error"]
        assert row["calls"] < 6


def test_the_fitting_part_needs_its_labels():
    with pytest.raises(confgen.Error, match="needs every label"):
        calibrate(Samples(SCORES, np.where(np.arange(8) == 7, np.nan, LABELS)), 0.7, select=AUTO)


@pytest.mark.parametrize("kind", ["gain", "item", "max", "sum", "count"])
def test_the_newest_item_alone_gives_the_stop_score_of_the_whole_sequence(kind):
    rng = np.random.default_rng(0)
    columns = {"other": rng.integers(0, 3, SCORES.shape), "cost": rng.random(SCORES.shape) + 0.1}
    outputs = rng.choice(["a", "b", "c", None], SCORES.shape)
    part = Samples(SCORES, DATA.labels.reshape(SCORES.shape), outputs=outputs, columns=columns)
    request = Auto(["other"], answers=True, cost="cost")
    fitting = _Fit(part, RuleSpec(accumulate=request).build(), request, 8, rng.random(len(part)))
    gain = fitting._gain_model(Fitted("count", 8, fitting.features))
    fitted = replace(gain, kind=kind, item=fitting.item_weights)
    (block,) = blocks(part.take(slice(20)), fitting.draws)
    for example, expected in enumerate(fitted.along(block).T):
        seen = Seen(fitting.draws[example], columns={"other": [], "cost": []})
        for step in range(8):
            seen.scores.append(SCORES[example, step])
            seen.votes.append(block.votes[step, example])
            for name, values in columns.items():
                seen.columns[name].append(values[example, step])
            assert fitted.latest(seen) == expected[step]
